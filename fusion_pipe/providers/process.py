"""Running a program under a keeper, and following its output until that settles the call.

Its streams are files, because some CLIs drop what a pipe has not drained, and an answer in a file outlives the pipe.
"""

import json
import os
import re
import shutil
import signal
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import msgspec
import psutil
from anyio.abc import Process

from fusion_pipe.errors import PARTICIPANT_MARKER
from fusion_pipe.model import NOWHERE, Call, Reply
from fusion_pipe.providers import MAX_OUTPUT, Launch, Output, provider
from fusion_pipe.providers.failures import classify
from fusion_pipe.util import files
from fusion_pipe.util.redact import CREDENTIAL_VARIABLE, redact
from fusion_pipe.util.text import one_line

_KEEPER = Path(__file__).with_name("keeper.py")
_KEEPER_PATIENCE = 7  # seconds; by then a keeper has killed whatever it can
_RENEWAL = 30  # as in keeper.py, which is a script and is never imported
_POLL = 0.05
# The host's session and tokens, and what would point git at the user's repo.
_NEVER_INHERITED = re.compile(
    r"CLAUDECODE|AI_AGENT|CLAUDE_(PID|PROJECT_DIR|ENV_FILE|EFFORT)|"
    r"CLAUDE_CODE_(\w*SESSION\w*|ENTRYPOINT|EXECPATH|MESSAGING_\w+|SSE_PORT|OAUTH_\w+|\w+_FILE_DESCRIPTOR)|"
    r"CODEX_(THREAD_ID|SESSION_ID|VERSION|CI|SANDBOX\w*|API_KEY|ACCESS_TOKEN)|OPENCODE_SERVER_\w+|"
    r"FUSION_\w*KEY|GIT_(?!SSL_|EXEC_PATH)\w+|OLDPWD"
)
# The CLIs' events differ, but their tools' arguments have much the same names.
_TOOL_ARGUMENT = rb'"(?:file_path|filePath|target_file|pattern|command|query)": ?("(?:[^"\\]|\\.)*+")'


def environment(launch: Launch) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not _NEVER_INHERITED.fullmatch(name)
        and (not CREDENTIAL_VARIABLE.search(name) or re.fullmatch(launch.keys, name))
    }
    # Python's caches and git's index refresh would look like write leaks.
    own = {"PYTHONDONTWRITEBYTECODE": "1", "GIT_OPTIONAL_LOCKS": "0", "PATH": files.safe_path()}
    return inherited | own | launch.env


class Streams:
    """Follows the files of one program."""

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
        has_news = before != (len(output.stdout), len(output.stderr), output.exit)
        if has_news:
            self._changed = time.monotonic()
        output.quiet = time.monotonic() - self._changed
        return has_news


@asynccontextmanager
async def started(
    argv: list[str], env: dict[str, str], cwd: Path, work: Path, login: Path | None = None
) -> AsyncIterator[Process]:
    """The program's keeper. On leaving, the program and all that it started are gone.

    With `login`, the program is first left to renew that file.
    """
    site = Path(psutil.__file__).parents[1]
    with open(work / "stdout", "wb") as stdout, open(work / "stderr", "wb") as stderr, anyio.CancelScope(shield=True):
        keeper = await anyio.open_process(
            [sys.executable, "-I", "-S", str(_KEEPER), str(site), str(work), str(login or ""), *argv],
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env=env | {PARTICIPANT_MARKER: os.urandom(8).hex(), "PWD": str(cwd)},
            start_new_session=True,
        )
    try:
        yield keeper
    finally:
        with anyio.move_on_after(_KEEPER_PATIENCE + (_RENEWAL if login else 0), shield=True):
            await keeper.aclose()  # a keeper ends its program when its own stdin closes
        if keeper.returncode != 0 or sys.platform != "linux":  # only on Linux is a keeper sure to find every orphan
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(keeper.pid, signal.SIGKILL)


def is_below_a_participant() -> bool:
    """Whether this process descends from a participant, even one that cleared its environment."""
    for parent in psutil.Process().parents():
        with suppress(psutil.Error):
            if any(word.endswith("fusion_pipe/providers/keeper.py") for word in parent.cmdline()[3:4]):
                return True
    return PARTICIPANT_MARKER in os.environ


async def spawn(call: Call, launch: Launch, deadline: float) -> Reply:
    files.write(call.work / "stdin", launch.wrap(call.prompt))
    for name in ("exit", "stdout", "stderr"):
        (call.work / name).unlink(missing_ok=True)
    argv = [os.path.abspath(shutil.which(launch.argv[0]) or launch.argv[0]), *launch.argv[1:]]
    streams, login = Streams(call.work), provider(call.participant.kind).expiring_login(call.participant)
    async with started(argv, environment(launch), launch.cwd or call.workspace.copy, call.work, login) as keeper:
        with anyio.move_on_after(deadline - time.monotonic()):
            return await _follow(call, keeper, streams)
    streams.output.exit = -1  # lets the provider hand over whatever text came
    return timed_out(_read(call, streams) or Reply(), call)


async def _follow(call: Call, keeper: Process, streams: Streams) -> Reply:
    output, module = streams.output, provider(call.participant.kind)
    pause, last_read, told, scanned = _POLL, 0.0, "", 0
    while True:
        with anyio.move_on_after(pause):
            await keeper.wait()
        has_ended, began = keeper.returncode is not None, time.monotonic()
        if not (streams.refresh() or has_ended or began > last_read + 1):
            continue
        if has_ended and output.exit is None:
            output.exit = keeper.returncode or 1
        if reply := _read(call, streams):
            return reply
        if call.stream and (text := module.so_far(output, call) or "").startswith(told):
            call.stream.feed(text[len(told) :])
            told = text
        if module.cli:
            scanned = _report_step(call, output, scanned)
        # Each reading covers all the output, so a long one waits longer. That keeps them to a tenth of the time.
        last_read = time.monotonic()
        pause = max(_POLL, 10 * (last_read - began))


def _report_step(call: Call, output: Output, scanned: int) -> int:
    """Pass on the latest tool's path or command. Returns how far the output has been scanned."""
    end = output.stdout.rfind(b"\n") + 1
    if call.on_step and (found := re.compile(_TOOL_ARGUMENT).findall(output.stdout, scanned, end)):
        with suppress(ValueError):
            step = json.loads(found[-1]).replace(f"{call.workspace.copy}/", "")
            without_shell = re.sub(r"(?s)^\S*sh -l?c (['\"]?)(.*)\1$", r"\2", step)
            call.on_step(one_line(redact(without_shell), 120))
    return end


def timed_out(reply: Reply, call: Call) -> Reply:
    reply.exit, reply.retry_after = None, None
    return reply.failed("timeout", f"no answer within {round(call.timeout, 1):g} s")


def _read(call: Call, streams: Streams) -> Reply | None:
    """The outcome, as soon as the output settles it."""
    output = streams.output
    if streams.overflowed:
        start = output.stdout[:100_000].decode(errors="replace")
        return Reply(reason="output_limit", detail=f"over {MAX_OUTPUT:,} bytes of output", stdout=start)
    try:
        reply = provider(call.participant.kind).read(output, call.participant)
    except (LookupError, TypeError, AttributeError) as error:
        reply = Reply(reason="failed", detail=f"output of an unknown shape ({error!r})")
    if reply is None and output.exit is None:
        return None
    reply = reply or Reply(reason="failed")
    reply.stdout, reply.stderr = output.stdout.decode(errors="replace"), output.errors
    if reply.reason == "failed" and not reply.detail:
        _explain_failure(reply, output.exit)
    # A program that is stopped once its outcome is clear has no exit code of its own.
    reply.exit = output.exit if output.exit is not None else int(reply.reason is not None)
    return reply


def _explain_failure(reply: Reply, code: int | None) -> None:
    said = reply.stderr.strip() or reply.stdout.strip()
    telling = [line for line in said[-20_000:].splitlines() if classify(line) != "failed"]
    reply.reason = "not_installed" if code == 127 else classify(said[-20_000:])
    reply.detail = telling[0] if telling else said.rpartition("\n")[2] or f"exit {code} with no answer"


def set_aside(call: Call, reply: Reply) -> None:
    """Keep a reply that could not be stored, for a repeat of the call to find. A program's is in its files already."""
    with suppress(OSError):
        files.write_json(call.work / "reply.json", reply)


async def salvage(call: Call) -> Reply | None:
    """The answer, if this call finished before but the pipe could not store it."""
    if call.work == NOWHERE or not call.work.exists():
        return None
    while files.is_locked(call.work):  # by the keeper of the interrupted call
        await anyio.sleep(0.02)
    streams, kept, reply = Streams(call.work), call.work / "reply.json", None
    if streams.refresh():
        reply = _read(call, streams)
    elif kept.exists():
        reply = msgspec.convert(json.loads(kept.read_text()), Reply)
        reply.reason = None if reply.reason == "no_ending" else reply.reason
    if not reply or reply.reason:
        return None
    reply.called = False
    return reply
