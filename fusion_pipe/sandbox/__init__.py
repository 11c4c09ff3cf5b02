"""The one builder of sandboxes: bubblewrap on Linux, and Seatbelt on macOS. Nothing is readable but what is named."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec import Struct

from fusion_pipe.util import files

# "overlay" is writable, but what is written is thrown away. Only some versions of bubblewrap have it.
Access = Literal["read", "write", "hide", "overlay"]

_SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix", "/snap", "/sys"]
_MACOS_SYSTEM = ["/System/Library", "/System/Cryptexes", "/Library", "/Applications", "/private/var/db", "/var/select"]
_HOME_TOOLS = (".local/lib", ".local/pipx", ".local/share/pipx", ".local/share/uv", ".rustup", "go/pkg/mod")
_BUBBLEWRAP_OPTIONS = {"read": "--ro-bind-try", "write": "--bind-try"}
# A rule for a path also takes back what a rule for a folder around it gave.
_SEATBELT_RULES = {
    "read": ["(allow file-read* {})", "(deny file-write* {})"],
    "write": [
        "(allow file-read* file-write* {})",
        "(allow network-bind network-inbound (local unix-socket {}))",
        "(allow network-outbound (remote unix-socket {}))",
    ],
    "hide": ["(deny file-read* file-write* {})"],
}
_CANARY = """
import socket, sys
secret, port = sys.argv[1:]
for name, attempt in [
    ("read the home folder", lambda: open(secret).read()),
    ("write outside", lambda: open(secret, "a").write("x")),
    ("use the network", lambda: socket.create_connection(("127.0.0.1", int(port)), 2)),
]:
    try:
        attempt()
        sys.exit(f"it lets a program {name}")
    except OSError:
        pass
print("confined")
"""


class Mount(Struct, frozen=True):
    path: Path
    access: Access
    sources: tuple[Path, ...] = ()  # what appears at `path`, if not itself; only bubblewrap can do that
    upper: Path | None = None  # for an overlay, where what is written is kept after all


class Policy(Struct, frozen=True):
    mounts: list[Mount]  # where one path lies in another, the inner one's rule holds there
    cwd: Path | None = None
    network: bool = False
    nests: bool = False  # what runs inside starts a sandbox of its own
    is_nested: bool = False  # in such a one, whose processes and /proc it must share


def mounts(access: Access, paths: Iterable[Path]) -> list[Mount]:
    return [Mount(path, access) for path in paths]


def kind() -> str:
    return "seatbelt" if shutil.which("sandbox-exec") else "bubblewrap"


def command(policy: Policy) -> list[str]:
    """What to put before a command line."""
    return _seatbelt(policy) if kind() == "seatbelt" else _bubblewrap(policy)


def _outer_first(unsorted: Iterable[Mount]) -> list[Mount]:
    return sorted(unsorted, key=lambda mount: len(mount.path.parts))


def _bubblewrap(policy: Policy) -> list[str]:
    by_path = {mount.path: mount for mount in policy.mounts}
    argv = ["bwrap", "--unshare-user", "--unshare-ipc", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    if not policy.network:
        argv.append("--unshare-net")
    if policy.nests and os.geteuid() == 0:
        argv += ["--cap-add", "CAP_SETFCAP"]
    for mount in _outer_first(_past_links(mount, by_path) for mount in policy.mounts):
        argv += _options(mount)
    argv += ["--bind", "/proc", "/proc"] if policy.is_nested else ["--unshare-pid", "--proc", "/proc"]
    argv += ["--dev", "/dev"]
    if Path("/") not in by_path:
        argv += ["--remount-ro", "/"]
    return [*argv, *(["--chdir", str(policy.cwd)] if policy.cwd else []), "--"]


def _past_links(mount: Mount, by_path: dict[Path, Mount]) -> Mount:
    """Bubblewrap cannot mount on a link. Where an outer mount shows the link, the rule goes to the link's target."""
    outer = next((by_path[folder] for folder in mount.path.parents if folder in by_path), None)
    if not outer or outer.access == "hide" or outer.sources or mount.sources:
        return mount
    if not any(path.is_symlink() for path in (mount.path, *mount.path.parents) if outer.path in path.parents):
        return mount
    return Mount(mount.path.resolve(), mount.access)


def _options(mount: Mount) -> list[str]:
    path = str(mount.path)
    if mount.access == "overlay":
        return _overlay(mount)
    if mount.access == "hide":
        return ["--ro-bind", os.devnull, path] if mount.path.is_file() else ["--tmpfs", path]
    return [_BUBBLEWRAP_OPTIONS[mount.access], str(mount.sources[0]) if mount.sources else path, path]


def _overlay(mount: Mount) -> list[str]:
    argv = [word for source in mount.sources for word in ("--overlay-src", str(source))]
    if not mount.upper:
        return [*argv, "--tmp-overlay", str(mount.path)]
    return [
        *argv,
        "--overlay",
        str(mount.upper),
        str(files.private_dir(mount.upper.with_name("work"))),
        str(mount.path),
    ]


def _seatbelt(policy: Policy) -> list[str]:
    """The last rule that matches wins. Paths go in as parameters, so that none is read as a rule."""
    rules, argv = [Path(__file__).with_name("seatbelt.sb").read_text()], ["sandbox-exec"]
    if policy.network:
        rules.append("(allow network* mach-lookup system-socket sysctl-read)")
    real = _outer_first(Mount(mount.path.resolve(), mount.access) for mount in policy.mounts)
    for number, mount in enumerate(real):
        rules += [rule.format(f'(subpath (param "P{number}"))') for rule in _SEATBELT_RULES[mount.access]]
        argv += ["-D", f"P{number}={mount.path}"]
    for number, folder in enumerate(_around_guarded_paths(real)):
        rules.append(f'(deny file-write-unlink (literal (param "F{number}")))')
        argv += ["-D", f"F{number}={folder}"]
    return [*argv, "-p", "\n".join(rules), "--"]


def _around_guarded_paths(real: list[Mount]) -> list[Path]:
    """Seatbelt goes by paths, so renaming one of these writable folders would free what is guarded in it."""
    writable = [mount.path for mount in real if mount.access == "write"]
    around = {folder for mount in real if mount.access != "write" for folder in mount.path.parents}
    return sorted(folder for folder in around if any(map(folder.is_relative_to, writable)))


@cache
def problem() -> str | None:
    """Why there is no sandbox here. One counts only if a canary in it fails to read, write and connect."""
    if kind() == "bubblewrap" and not shutil.which("bwrap"):
        return "bwrap was not found" if sys.platform == "linux" else "sandbox-exec was not found"
    with (
        tempfile.NamedTemporaryFile("w", dir=files.private_dir(files.cache_dir())) as secret,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        print("canary", file=secret, flush=True)
        python = os.path.realpath(sys.executable)
        policy = Policy(mounts("read", [*tools([python]), Path(sys.base_prefix)]), cwd=Path("/"))
        argv = [*command(policy), python, "-I", "-S", "-c", _CANARY, secret.name, str(listener.getsockname()[1])]
        ran = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return None if ran.stdout == "confined\n" else ran.stderr.strip() or f"{argv[0]} failed"


def tools(programs: Iterable[str], private: Iterable[Path] = ()) -> list[Path]:
    """The system's folders, and those of the tools on PATH and of these programs. None holds a private path."""
    home, private = Path.home(), list(private)
    system = map(Path, _SYSTEM + (_MACOS_SYSTEM if sys.platform == "darwin" else []))
    wanted = {*system, *_installations(programs), *(home / name for name in _HOME_TOOLS)}
    wanted -= {home, home / ".local", home / ".config", *home.parents}
    allowed = {path for path in wanted if path.exists() and not any(map(path.is_relative_to, private))}
    highest = (path for path in allowed if allowed.isdisjoint(path.parents))
    return sorted(part for path in highest for part in _around(path, [home, *private]))


def _installations(programs: Iterable[str]) -> set[Path]:
    named = [Path(found) for found in map(shutil.which, programs) if found]
    on_path = [Path(folder) for folder in os.get_exec_path() if os.path.isdir(folder)]
    reached = [*named, *(folder / name for folder in on_path for name in ("python3", "node", "go", "rg"))]
    reached += [interpreter for script in named for interpreter in _interpreter(script)]
    # A repo's link or #! line can name any path, so those count only if they lead to an installed program.
    installed = {path.parent for found in reached if os.access(found, os.X_OK) for path in _steps(found)}
    return {*on_path, *named, *(folder.parent for folder in (*on_path, *installed) if _is_prefix(folder))}


def _steps(program: Path) -> list[Path]:
    """Each path on the way to a program, as from a virtual environment through a version manager's alias."""
    steps = [program]
    while steps[-1].is_symlink():
        steps.append(steps[-1].parent.resolve() / steps[-1].readlink())
    return [*(Path(os.path.normpath(step)) for step in steps), program.resolve()]


def _interpreter(script: Path) -> list[Path]:
    with open(script, "rb") as file:
        return [Path(os.fsdecode(path)) for path in re.findall(rb"^#!(/[^\s\0]+)", file.read(300))]


def _is_prefix(folder: Path) -> bool:
    """Whether this is the bin folder of an installation, and not just of some folder with other things in it."""
    signs = ("pyvenv.cfg", "lib", "libexec", "registry", "toolchains")
    return folder.name in ("bin", "shims") and any((folder.parent / sign).exists() for sign in signs)


def _around(path: Path, private: list[Path]) -> list[Path]:
    """The path itself; or, if it holds a private path or an installation's login, all else in it."""
    if path in private or path.name in ("credentials", "credentials.toml"):
        return []
    if any(path in other.parents for other in private) or any(path.glob("credentials*")):
        inside = (child for child in path.iterdir() if not child.is_symlink())  # mounting a link would follow it
        return [part for child in inside for part in _around(child, private)]
    return [path]
