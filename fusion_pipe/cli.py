"""The entry point, and the one place where an error becomes a message and an exit code."""

import atexit
import errno
import gc
import importlib
import io
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Sequence

import fusion_pipe
from fusion_pipe.errors import FAILED, INTERRUPTED, NESTED, PARTICIPANT_MARKER, FusionError
lazy from fusion_pipe.util import files, redact
lazy from fusion_pipe.util.text import note

# Each has a module in commands/, with `add_arguments(parser)` and `main(args)`. Here are its summary and an example.
COMMANDS = {
    "brief": ("Start a run: freeze the repo and write brief.md.", '"Add rate limits" --file api.py'),
    "review": ("Review your work: call the reviewers, run the tests and proofs, print the findings.", "--diff main"),
    "fan": ("Call everyone at once, blind.", 'claude codex --task "Add rate limits"'),
    "cross": ("Have each draft, or serious finding, checked by another.", "--all"),
    "vote": ("Everyone votes on that exact text.", "proposal.md"),
    "spike": ("Test one claim in a throwaway copy.", '"The cache survives a fork" --by codex'),
    "check": ("Run the repo's tests, and reviewers' proofs, on throwaway copies.", "unit F2"),
    "judge": ("Fuse the run's answers into one, or rank them.", "--by codex"),
    "collect": ("Gather the run's answers in aggregate.md, or in a report.", "--format html"),
    "record": ("Write the receipt, unless the files contradict it.", "consensus"),
    "verify": ("Check a run against its receipt.", "--require consensus"),
    "ask": ("Ask a panel, and stream one fused answer.", '"Why does this leak?" --file pool.py -v'),
    "serve": ("Serve the panels as OpenAI-compatible models.", "--port 8000"),
    "eval": ("Measure whether fusion beats one model.", "gsm8k --panel budget --limit 200"),
    "status": ("Show how a run stands.", "--wait 100"),
    "runs": ("List your runs in this repo, newest first.", "--limit 5"),
    "cancel": ("Stop a run's calls. Finished answers stay.", "--run runs/20270104-101500"),
    "cleanup": ("Delete idle copies and caches. Answers go only with --answers.", "--answers --older-than 30"),
    "selftest": ("Make one real call that must read a file.", "codex"),
    "doctor": ("Check the CLIs, the skill, the configuration and the repo's tests.", "--live"),
    "panels": ("List the panels: members, what is usable here, and cost.", "--json"),
    "install": ("Install the skill for Claude Code and Codex.", "--codex-rule"),
    "trust": ("Trust this repo, and its fusion.yaml as it is now.", "--revoke"),
    "completion": ("Print a script that completes commands and options.", "bash"),
}


def build_parser(in_full: Collection[str] = COMMANDS) -> ArgumentParser:
    """Only the commands that are wanted in full are imported."""
    parser = ArgumentParser(
        prog="fusion-pipe",
        description=fusion_pipe.__doc__,
        epilog="Exit codes: 0 done; 1 a call or check failed; 2 refused before any call; 3 write leak; "
        "4 still running; 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"fusion-pipe {fusion_pipe.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in in_full or COMMANDS:
        summary, example = COMMANDS[name]
        epilog = f"Example: fusion-pipe {name} {example}"
        command = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        if name in in_full:
            module = importlib.import_module(f"fusion_pipe.commands.{name}")
            module.add_arguments(command)
            command.add_argument("--json", action="store_true", help="print the result as JSON")
            command.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(50_000)  # starting makes little garbage, and looking for it takes a tenth of a short command
    atexit.register(gc.freeze)  # as would looking again on the way out
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    argv = list(sys.argv[1:] if argv is None else argv)
    try:
        return _dispatch(build_parser(COMMANDS.keys() & argv[:1]).parse_args(argv), argv)
    except FusionError as error:
        return _fail(str(error), error.code)
    except KeyboardInterrupt:
        return _fail("interrupted. Repeat the command to call only who is missing.", INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return _fail(
            f"{error}. {'Free some space' if is_full else 'Check that path'}, then repeat the command.", FAILED
        )


def _dispatch(args: Namespace, argv: list[str]) -> int:
    if PARTICIPANT_MARKER in os.environ:
        raise FusionError(NESTED)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal's encoding must not lose an answer
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ["PATH"] = files.safe_path()
    if key := os.environ.pop(redact.SIGNING_KEY, ""):
        redact.withheld_variables[redact.SIGNING_KEY] = key
    args.argv = argv
    return int(args.main(args))


def _fail(message: str, code: int) -> int:
    note(f"fusion-pipe: {redact.redact(message)}")
    return code
