"""The entry point, and the one place where an error becomes a message and an exit code."""

import atexit
import errno
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from fusion_pipe.arguments import build_parser
from fusion_pipe.base import attestation, files
from fusion_pipe.base.errors import FAILED, INTERRUPTED, NESTED, FusionError


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(50_000)  # starting makes little garbage, and looking for it takes a tenth of a short command
    atexit.register(gc.freeze)  # as would looking again on the way out
    argv = sys.argv[1:] if argv is None else argv
    args = build_parser(next(iter(argv), None)).parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding must not lose an answer
        sys.stdout.reconfigure(errors="backslashreplace")
    attestation.take_key()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["PATH"] = files.safe_path()
    try:
        if "FUSION_PARTICIPANT" in os.environ:
            raise FusionError(NESTED)
        return int(importlib.import_module(f"fusion_pipe.commands.{args.command}").main(args))
    except FusionError as error:
        return _fail(str(error), error.code)
    except KeyboardInterrupt:
        return _fail("interrupted. Repeat the command to call only who is missing.", INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return _fail(f"{error}. {'Free some space' if full else 'Check that path'}, then repeat the command.", FAILED)


def _fail(message: str, code: int) -> int:
    from fusion_pipe.base.redact import redact
    from fusion_pipe.base.text import note

    note(f"fusion-pipe: {redact(message)[0]}")
    return code
