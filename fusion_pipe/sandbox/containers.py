"""A Docker or Podman image as the sandbox for tests. The image holds the toolchain and the dependencies."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fusion_pipe.util import files
from fusion_pipe.workspace import copies

TOP = Path("/repo")
_CANARY = """
[ ! -e "$1" ] || { echo it lets a program read the home folder; exit 1; }
! (: > /canary) 2>/dev/null || { echo it lets a program write outside; exit 1; }
while read -r route _; do
  [ "$route" = Iface ] || { echo it lets a program use the network; exit 1; }
done < /proc/net/route
"""


class Limits(NamedTuple):
    memory: int
    processes: int
    file_size: int


def engine() -> str | None:
    return next(filter(shutil.which, ("docker", "podman")), None)


@cache
def problem(image: str) -> str | None:
    if not engine():
        return "neither docker nor podman was found"
    with copies.scratch() as home:
        copy = files.private_dir(home / "repo")
        argv = command(image, ["sh", "-c", _CANARY, "sh", str(copy)], {}, copy, "", Limits(1 << 28, 16, 1 << 20))
        ran = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return ((ran.stdout + ran.stderr).strip()[-300:] or f"{argv[0]} failed") if ran.returncode else None


def command(image: str, argv: list[str], env: dict[str, str], copy: Path, folder: str, limits: Limits) -> list[str]:
    run = [engine() or "docker", "run", "--rm", "--pull=never", f"--name={_name(copy)}", "--entrypoint="]
    run += ["--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    run += [f"--pids-limit={limits.processes}", f"--memory={limits.memory}", f"--ulimit=fsize={limits.file_size}"]
    if engine() == "docker":  # in Podman the user is the container's root already
        run.append(f"--user={os.getuid()}:{os.getgid()}")
    run += [
        f"--volume={copy}:{TOP}",
        f"--volume={files.private_dir(copy.with_name('tmp'))}:/tmp",
        f"--workdir={TOP / folder}",
    ]
    if (copy / "package.json").exists():
        run.append(f"--volume={TOP}/node_modules")  # so that the copy does not cover the image's
    return [*run, *(f"--env={name}={value}" for name, value in (env | {"HOME": "/tmp"}).items()), image, *argv]


def remove(copy: Path) -> None:
    """A container outlives its client."""
    subprocess.run([engine() or "docker", "rm", "--force", "--volumes", _name(copy)], capture_output=True)


def _name(copy: Path) -> str:
    return f"fusion-pipe-{copy.parent.name}"
