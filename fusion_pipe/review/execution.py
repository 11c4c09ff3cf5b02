"""Running one sandboxed command to its end, within its limits."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from fusion_pipe.base import files
from fusion_pipe.calling import process
from fusion_pipe.review import jail
from fusion_pipe.settings.config import Config


async def execute(
    argv: list[str],
    env: dict[str, str],
    copy: Path,
    timeout: float,
    config: Config,
    cancelled: Callable[[], bool] = bool,
) -> tuple[int, str | None, str]:
    """Its exit code, why it was stopped if it was, and its output."""
    work, deadline, stopped = copy.with_name("work"), time.monotonic() + timeout, None
    files.write(work / "stdin", "")
    streams = process.Streams(work)
    try:
        async with process.started(argv, env, copy, work) as keeper:
            while keeper.returncode is None and not stopped and not cancelled():
                with anyio.move_on_after(0.2):
                    await keeper.wait()
                streams.refresh()
                stopped = "it printed too much" if streams.overflowed else _excess(keeper.pid, config)
                if keeper.returncode is None and time.monotonic() > deadline:
                    stopped = f"it did not end within {timeout:g} s"
    finally:
        if argv[0] == "docker":  # a container outlives its client
            subprocess.run(["docker", "rm", "--force", jail.container(copy)], capture_output=True)
    streams.refresh()
    output = streams.output
    printed = output.stdout.decode(errors="replace") + output.errors
    return output.exit or 0, stopped or ("it was killed" if output.exit is None else None), printed


def _excess(keeper: int, config: Config) -> str | None:
    """The kernel's limits hold for each process, so their sum is watched here."""
    with suppress(psutil.Error):
        family = psutil.Process(keeper).children(recursive=True)
        if len(family) > jail.MAX_PROCESSES:
            return f"it started over {jail.MAX_PROCESSES} processes"
        used = (member.as_dict(["memory_info"])["memory_info"] for member in family)
        if sum(info.rss - getattr(info, "shared", 0) for info in used if info) > jail.memory(config):
            return "it used too much memory"
    return None
