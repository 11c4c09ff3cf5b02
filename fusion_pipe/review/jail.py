"""Where the repo's tests and reviewers' proofs run: bubblewrap, or a Docker image. No network, and no home."""

import os
import re
import shutil
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.files import Json
from fusion_pipe.base.redact import CREDENTIAL_VARIABLE
from fusion_pipe.frozen import checkout
from fusion_pipe.providers import sandbox
from fusion_pipe.settings.config import Config

MAX_PROCESSES, MAX_FILE = 512, 1 << 30
NO_REPO: Json = {"left_out": {}, "layers": {"": {"objects": None}}}  # the snapshot of a plain folder
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix", "/snap", "/sys")
_HOME_TOOLS = (".local/lib", ".local/pipx", ".local/share/pipx", ".local/share/uv", ".rustup", "go/pkg/mod")
_PASSED = re.compile(
    r"PATH|LANG|LC_\w+|TZ|VIRTUAL_ENV|CONDA_PREFIX|JAVA_HOME|PYENV_\w+|GO(ROOT|PATH)|(CARGO|RUSTUP)_HOME"
)


def kind(config: Config) -> str | None:
    if config.sandbox.get("image"):
        return "docker" if shutil.which("docker") else None
    return None if sandbox.problem() or not shutil.which("prlimit") else "bubblewrap"


def why_none(config: Config) -> str:
    cause = "docker was not found" if config.sandbox.get("image") else sandbox.problem() or "prlimit was not found"
    return f"there is no sandbox ({cause}). Install bubblewrap, or set `sandbox.image` to a Docker image's digest"


def memory(config: Config) -> int:
    return int(config.sandbox.get("memory_mb", 4096)) << 20


def command(
    argv: list[str], copy: Path, repo: Path, snapshot: Json, config: Config
) -> tuple[list[str], dict[str, str]]:
    """The command line and environment that run `argv` on this throwaway copy, in whichever sandbox there is."""
    scratch, which = files.private_dir(copy.with_name("tmp")), kind(config)
    top = {"docker": Path("/repo"), "bubblewrap": repo, None: copy}[which]
    own = {"PYTHONPATH": os.pathsep.join(str(top / root) for root in _import_roots(copy)), "NO_COLOR": "1", "CI": "1"}
    if which is None:
        kept = {
            name: value
            for name, value in os.environ.items()
            if not CREDENTIAL_VARIABLE.search(name) and name[:4] != "GIT_"
        }
        return argv, kept | own | {"TMPDIR": str(scratch)}
    if which == "docker":
        run = ["docker", "run", "--rm", "--init", "--pull=never", "--network=none", "--read-only", "--cap-drop=ALL"]
        run += ["--security-opt=no-new-privileges", f"--pids-limit={MAX_PROCESSES}", f"--memory={memory(config)}"]
        run += [f"--ulimit=fsize={MAX_FILE}", f"--user={os.getuid()}:{os.getgid()}", f"--name={container(copy)}"]
        run += [f"--volume={copy}:{top}", f"--volume={scratch}:/tmp", f"--workdir={top}", "--env=HOME=/tmp"]
        run += [f"--env={name}={value}" for name, value in own.items()]
        return [*run, config.sandbox["image"], *argv], dict(os.environ)
    env = {name: value for name, value in os.environ.items() if _PASSED.fullmatch(name)} | own
    env["HOME"] = str(Path.home())
    env["PATH"] += f"{os.pathsep}{repo}/.venv/bin"
    return [*_bubblewrap(argv[0], copy, repo, snapshot, config), *argv], env


def container(copy: Path) -> str:
    return f"fusion-pipe-{copy.parent.name}"


def _bubblewrap(program: str, copy: Path, repo: Path, snapshot: Json, config: Config) -> list[str]:
    """The copy is mounted where the user's repo is, so an editable install, or any other path to it, finds the copy."""
    scratch, home = copy.with_name("tmp"), files.private_dir(copy.with_name("home"))
    borrowed = [
        path for path, why in snapshot["left_out"].items() if why == "dependencies" and _is_plain(repo, copy, path)
    ]
    tools = _toolchains([program, *(str(repo / path / "bin/python") for path in borrowed)], repo)
    shown = {*map(Path, _SYSTEM), *tools, *(Path(path).expanduser() for path in config.sandbox.get("read", ()))}
    mounts = [(path, "--ro-bind-try", path) for path in shown if not path.is_relative_to(repo)]
    mounts += [(Path("/tmp"), "--bind", scratch), (Path.home(), "--bind", home), (repo, "--bind", copy)]
    mounts += [(repo / path, "--ro-bind", repo / path) for path in borrowed]
    if objects := snapshot["layers"][""]["objects"]:  # the path that the copy borrows from is now the copy's own
        checkout.borrow_objects(copy, "/run/objects")
        mounts.append((Path("/run/objects"), "--ro-bind", Path(objects)))
    argv = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    argv += ["--proc", "/proc", "--dev", "/dev"]
    for target, option, source in sorted(mounts, key=lambda mount: len(mount[0].parts)):
        argv += [option, str(source), str(target)]
    for secret in (file for tool in tools for file in tool.glob("credentials*") if file.is_file()):
        argv += ["--ro-bind", os.devnull, str(secret)]
    limits = [f"--data={memory(config)}", f"--fsize={MAX_FILE}", "--core=0"]
    return [*argv, "--remount-ro", "/", "--chdir", str(repo), "--", shutil.which("prlimit") or "prlimit", *limits, "--"]


def _is_plain(repo: Path, copy: Path, path: str) -> bool:
    return all((top / path).resolve() == top / path for top in (repo, copy)) and (repo / path).is_dir()


def _toolchains(programs: list[str], repo: Path) -> set[Path]:
    """Interpreters often live in the home folder, which is hidden. Only their own folders are put back."""
    named = [
        Path(path) for program in programs if (path := shutil.which(repo / program if "/" in program else program))
    ]
    on_path = [Path(folder) for folder in os.get_exec_path() if os.path.isdir(folder)]
    reached = [*named, *(folder / "python3" for folder in on_path)]
    for script in named:
        with open(script, "rb") as file:
            reached += [Path(os.fsdecode(path)) for path in re.findall(rb"^#!(/[^\s\0]+)", file.read(300))]
    # A repo's link or #! line can name any path, so those count only if they lead to an installed program.
    folders = {path.parent for found in reached if os.access(found, os.X_OK) for path in (found, found.resolve())}
    shown = {*on_path, *(folder.parent for folder in {*folders, *on_path} if _is_prefix(folder))}
    home = Path.home()
    shown -= {home, home / ".local", home / ".config", *home.parents}
    shown |= {path for path in named if not any(folder in path.parents for folder in (repo, *shown))}
    return shown | {home / name for name in _HOME_TOOLS}


def _is_prefix(folder: Path) -> bool:
    """Whether this is the bin folder of an installation, and not just of some folder with other things in it."""
    signs = ("pyvenv.cfg", "lib", "libexec", "registry")
    return (
        folder.name in ("bin", "shims")
        and folder.parent.name != ".local"
        and folder.parent != Path.home()
        and any((folder.parent / sign).exists() for sign in signs)
    )


def _import_roots(copy: Path) -> list[Path]:
    """Put ahead of whatever is installed, be it a release or another checkout."""
    folders = (
        folder
        for depth in ("", "*/", "*/*/")
        for name in ("src", "lib", "python")
        for folder in copy.glob(depth + name)
    )
    roots = [
        f
        for f in folders
        if not any((near / "__init__.py").exists() for near in (f, f.parent)) and ".venv" not in f.parts
    ]
    return [*(root.relative_to(copy) for root in roots if any(root.glob("*.py")) or any(root.glob("*/*.py"))), Path()]
