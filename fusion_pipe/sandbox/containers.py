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
# Both engines hand these on unasked, and a proxy's address may hold a password.
_PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "all") for case in (str.lower, str.upper)]
_CANARY = """
[ ! -e "$1" ] || { echo it lets a program read the home folder; exit 1; }
! (: > /canary) 2>/dev/null || { echo it lets a program write outside; exit 1; }
while read -r route _; do
  [ "$route" = Iface ] || { echo it lets a program use the network; exit 1; }
done < /proc/net/route
echo confined
"""


class Limits(NamedTuple):
    memory: int
    processes: int
    file_size: int


@cache
def engine(image: str) -> str | None:
    """The one that has the image. Podman is asked first, since `docker` may be another name for it."""
    for name in filter(shutil.which, ("podman", "docker")):
        if not subprocess.run([name, "image", "inspect", image], cwd="/", capture_output=True).returncode:
            return name
    return None


@cache
def problem(image: str) -> str | None:
    if not engine(image):
        return f"neither Podman nor Docker is running with the image {image}; pull or build it first"
    with copies.scratch() as home:
        copy = files.private_dir(home / "repo")
        argv = command(image, ["sh", "-c", _CANARY, "sh", str(copy)], {}, copy, "", Limits(1 << 28, 16, 1 << 20))
        ran = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return None if ran.stdout == "confined\n" else (ran.stdout + ran.stderr).strip()[-300:] or f"{argv[0]} failed"


def command(image: str, argv: list[str], env: dict[str, str], copy: Path, folder: str, limits: Limits) -> list[str]:
    run = [str(engine(image)), "run", "--rm", "--pull=never", f"--name={_name(copy)}", "--entrypoint="]
    run += ["--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    run += [f"--pids-limit={limits.processes}", f"--memory={limits.memory}", f"--ulimit=fsize={limits.file_size}"]
    # In Podman, the container's root is the user. Either way the tests own the copy, whoever the image names.
    run.append(f"--user={os.getuid()}:{os.getgid()}" if engine(image) == "docker" else "--user=0:0")
    tmp = files.private_dir(copy.with_name("tmp"))
    run += [f"--volume={copy}:{TOP}:Z", f"--volume={tmp}:/tmp:Z", f"--workdir={TOP / folder}"]
    if (copy / "package.json").exists():
        run.append(f"--volume={TOP}/node_modules")  # so that the copy does not cover the image's
    variables = env | {"HOME": "/tmp"} | dict.fromkeys(_PROXIES, "")
    with_path = ["sh", "-c", f'PATH="$PATH:{TOP}/node_modules/.bin:/node_modules/.bin" exec "$@"', "sh"]
    return [*run, *(f"--env={name}={value}" for name, value in variables.items()), image, *with_path, *argv]


def remove(image: str, copy: Path) -> None:
    """A container outlives its client."""
    subprocess.run([str(engine(image)), "rm", "--force", "--volumes", _name(copy)], capture_output=True)


def _name(copy: Path) -> str:
    return f"fusion-pipe-{copy.parent.name}"
