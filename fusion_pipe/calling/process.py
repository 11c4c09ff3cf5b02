"""Running a participant's program under a keeper, with its streams in files.

Files, because some CLIs drop what a pipe has not drained, and because an answer in a file outlives the pipe.
"""

import importlib.util
import os
import re
import signal
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process

from fusion_pipe.base import files
from fusion_pipe.base.files import safe_path
from fusion_pipe.base.redact import CREDENTIAL_VARIABLE
from fusion_pipe.calling import keeper
from fusion_pipe.calling.calls import MAX_OUTPUT, Launch, Output

# The host's session and tokens, and what would point git at the user's repo.
_NEVER_INHERITED = re.compile(
    r"CLAUDECODE|AI_AGENT|CLAUDE_(PID|PROJECT_DIR|ENV_FILE|EFFORT)|"
    r"CLAUDE_CODE_(\w*SESSION\w*|ENTRYPOINT|EXECPATH|MESSAGING_\w+|SSE_PORT|OAUTH_\w+|\w+_FILE_DESCRIPTOR)|"
    r"CODEX_(THREAD_ID|SESSION_ID|VERSION|CI|SANDBOX\w*|API_KEY|ACCESS_TOKEN)|OPENCODE_SERVER_\w+|"
    r"FUSION_\w*KEY|GIT_(?!SSL_|EXEC_PATH)\w+|OLDPWD"
)


def environment(launch: Launch) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not _NEVER_INHERITED.fullmatch(name)
        and (not CREDENTIAL_VARIABLE.search(name) or re.fullmatch(launch.keys, name))
    }
    # Python's caches and git's index refresh would look like write leaks.
    return {**inherited, "PYTHONDONTWRITEBYTECODE": "1", "GIT_OPTIONAL_LOCKS": "0", "PATH": safe_path(), **launch.env}


class Streams:
    """Follows the files of one call."""

    def __init__(self, work: Path) -> None:
        self.work, self.output = work, Output()
        self._changed = time.monotonic()

    @property
    def overflowed(self) -> bool:
        return len(self.output.stdout) + len(self.output.stderr) > MAX_OUTPUT

    def refresh(self) -> bool:
        """Whether there is news. The exit code is read first, so the output that goes with it is whole."""
        output = self.output
        before = (len(output.stdout), len(output.stderr), output.exit)
        with suppress(FileNotFoundError, ValueError):
            output.exit = int((self.work / "exit").read_text())
        for name, buffer in (("stdout", output.stdout), ("stderr", output.stderr)):
            with suppress(FileNotFoundError), open(self.work / name, "rb") as file:
                file.seek(len(buffer))
                buffer += file.read(min(os.fstat(file.fileno()).st_size, MAX_OUTPUT + 1) - len(buffer))
        changed = before != (len(output.stdout), len(output.stderr), output.exit)
        if changed:
            self._changed = time.monotonic()
        output.quiet = time.monotonic() - self._changed
        return changed


async def released(work: Path) -> None:
    """Wait for the keeper of an interrupted call to finish."""
    while files.is_locked(work):
        await anyio.sleep(0.02)


@asynccontextmanager
async def started(argv: list[str], env: dict[str, str], cwd: Path, work: Path) -> AsyncIterator[Process]:
    """On leaving, the program and all that it started are gone."""
    psutil = importlib.util.find_spec("psutil")
    site = Path(psutil.origin).parents[1] if psutil and psutil.origin else ""
    with open(work / "stdout", "wb") as stdout, open(work / "stderr", "wb") as stderr, anyio.CancelScope(shield=True):
        process = await anyio.open_process(
            [sys.executable, "-I", "-S", keeper.__file__, str(site), str(work), *argv],
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env={**env, keeper.MARKER: os.urandom(8).hex(), "PWD": str(cwd)},
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with anyio.move_on_after(keeper.GRACE + 6, shield=True):
            await process.aclose()  # closing its stdin lets go of the lifeline
        if process.returncode != 0:  # the keeper itself was killed
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def below_a_keeper() -> bool:
    """Whether this process descends from a participant, even one that cleared its environment."""
    import psutil

    for parent in psutil.Process().parents():
        with suppress(psutil.Error):
            if any(word.endswith("fusion_pipe/calling/keeper.py") for word in parent.cmdline()[3:4]):
                return True
    return False
