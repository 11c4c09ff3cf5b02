"""`--detach` and `--wait`: the same command in a fresh interpreter and session. A bare fork is unsafe on macOS."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from fusion_pipe.errors import INTERRUPTED, RUNNING, FusionError
from fusion_pipe.run import Run, report

_PARENT = "FUSION_DETACHED"  # the pipe on which the child tells its parent that the work has begun


def in_background(argv: list[str], wait: float, as_json: bool) -> int:
    """Returns the command's own exit code if it ends before its first call or within `wait` seconds of that."""
    hear, tell = os.pipe()
    with tempfile.TemporaryFile() as stdout, open(hear) as news:
        command = [sys.executable, "-P", "-m", "fusion_pipe", *argv]
        env = os.environ | {_PARENT: str(tell)}
        child = subprocess.Popen(command, env=env, stdout=stdout, pass_fds=[tell], start_new_session=True)
        os.close(tell)
        try:
            begun = news.read()
        except KeyboardInterrupt:
            child.terminate()
            raise
        if begun:
            path, log_start = json.loads(begun)
            if not _ends_within(child, wait, path):
                report.show(Run(Path(path)), as_json)
                return RUNNING
            sys.stderr.buffer.write(Path(path, ".log").read_bytes()[log_start:])
        code = child.wait()
        stdout.seek(0)
        sys.stdout.buffer.write(stdout.read())
        return code


def _ends_within(child: subprocess.Popen[bytes], seconds: float, run: str) -> bool:
    try:
        with suppress(subprocess.TimeoutExpired):
            child.wait(seconds)
    except KeyboardInterrupt:
        raise FusionError(report.left_waiting(run), INTERRUPTED) from None
    return seconds > 0 and child.returncode is not None


def is_child() -> bool:
    return _PARENT in os.environ


def leave_parent(run: Run) -> None:
    """In the child: let go of the parent's streams, and tell it where the run is."""
    if parent := os.environ.pop(_PARENT, None):
        log = os.open(run.path / ".log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 2)
        with suppress(OSError), open(int(parent), "w") as pipe:
            json.dump([str(run.path), os.fstat(log).st_size], pipe)
