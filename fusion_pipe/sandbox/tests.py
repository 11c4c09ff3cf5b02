"""Running the repo's tests, a reviewer's proof or a model's code: with no network, no home, and bounded resources."""

import os
import re
import shutil
import subprocess
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import anyio
import psutil
from msgspec import Struct, field

from fusion_pipe import sandbox
from fusion_pipe.config import Config
from fusion_pipe.providers import MAX_OUTPUT, process
from fusion_pipe.sandbox import Mount, Policy, containers, mounts
from fusion_pipe.util import files
from fusion_pipe.util.redact import CREDENTIAL_VARIABLE

MAX_PROCESSES, MAX_FILE = 512, 1 << 30
_PASSED = re.compile(
    r"PATH|LANG|LC_\w+|TZ|VIRTUAL_ENV|CONDA_PREFIX|JAVA_HOME|PYENV_\w+|GO(ROOT|PATH|MODCACHE)|(CARGO|RUSTUP)_\w+"
)
_TOOL_HOMES = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv", "GOPATH": "go"}
# Toolchains and downloaded packages that a variable has moved from their usual place in the home folder.
_MOVED_TOOLS = [("GOMODCACHE", ""), ("GOPATH", "pkg/mod"), ("RUSTUP_HOME", "")]
_MOVED_TOOLS += [("CARGO_HOME", "registry"), ("CARGO_HOME", "git")]
_ORIGINALS = Path("/run/repo")  # where bubblewrap shows the dependencies whose own place the copy has taken
_CACHE = Path("/run/cache")


class Cache(Struct, frozen=True):
    """A build cache. Only a job that `fills` it can write to `own`, and none can write to the user's."""

    variable: str
    own: Path
    users: Path | None
    fills: bool = False


class Job(Struct, frozen=True):
    """In `argv` and `env`, {top} is the top of the copy, {tmp} is `tmp_of(copy)`, and {report} is a file in that."""

    argv: list[str]
    copy: Path
    repo: Path
    timeout: float
    folder: str = ""
    env: dict[str, str] = field(default_factory=dict)
    dependencies: tuple[Path, ...] = ()  # in the user's repo
    cache: Cache | None = None


class Ended(Struct, frozen=True):
    exit: int
    stopped: str | None  # why, if it did not end by itself
    stdout: str
    stderr: str
    report: str


def kind(config: Config) -> str | None:
    if why_none(config):
        return None
    return containers.engine(config.sandbox.image) if config.sandbox.image else sandbox.kind()


def why_none(config: Config) -> str | None:
    if config.sandbox.image:
        cause = containers.problem(config.sandbox.image)
        return cause and f"there is no sandbox ({cause}). Fix that, or take `sandbox.image` out of the configuration"
    remedy = "Run this outside any other sandbox" if sandbox.kind() == "seatbelt" else "Install bubblewrap"
    cause = sandbox.problem()
    return cause and f"there is no sandbox ({cause}). {remedy}, or set `sandbox.image` to an image's digest"


def tmp_of(copy: Path) -> Path:
    return files.private_dir(copy.with_name("tmp"))


async def execute(job: Job, config: Config) -> Ended:
    """With no sandbox, the job runs unconfined. Whether that is allowed is for the caller to say."""
    which, work = kind(config), job.copy.with_name("work")
    top = {"bubblewrap": job.repo, "seatbelt": job.copy, None: job.copy}.get(which, containers.TOP)
    tmp = tmp_of(job.copy) if which in ("seatbelt", None) else Path("/tmp")
    argv, env = await anyio.to_thread.run_sync(_command, job, config, top, tmp)
    files.write(work / "stdin", "")
    streams = process.Streams(work)
    try:
        async with process.started(argv, env, job.copy / job.folder, work) as keeper:
            stopped = await _watch(keeper, streams, job.timeout, config)
    finally:
        if config.sandbox.image and which:
            containers.remove(config.sandbox.image, job.copy)
    streams.refresh()
    output = streams.output
    texts = (output.stdout.decode(errors="replace"), output.errors, _report(tmp_of(job.copy) / "report"))
    stdout, stderr, report = (text.replace(f"{top}/", "") for text in texts)
    return Ended(
        output.exit or 0, stopped or ("it was killed" if output.exit is None else None), stdout, stderr, report
    )


def _report(path: Path) -> str:
    """The tests could have put a link or a pipe in its place."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > 10 * MAX_OUTPUT:
        return ""
    return path.read_text("utf-8", "replace")


def _memory(config: Config) -> int:
    return (config.sandbox.memory_mb or 4096) << 20


def _command(job: Job, config: Config, top: Path, tmp: Path) -> tuple[list[str], dict[str, str]]:
    def filled(text: str) -> str:
        return text.replace("{top}", str(top)).replace("{tmp}", str(tmp)).replace("{report}", f"{tmp}/report")

    argv, which = [filled(word) for word in job.argv], kind(config)
    env = {name: filled(value) for name, value in job.env.items()} | {"NO_COLOR": "1", "CI": "1", "TMPDIR": str(tmp)}
    env["PYTHONPATH"] = os.pathsep.join(str(top / root) for root in _import_roots(job))
    if which and config.sandbox.image:
        limits = containers.Limits(_memory(config), MAX_PROCESSES, MAX_FILE)
        return containers.command(config.sandbox.image, argv, env, job.copy, job.folder, limits), dict(os.environ)
    allowed = _dependencies(job, moves=which == "bubblewrap") + _cache(job, env, moves=which == "bubblewrap")
    if which is None:
        kept = (name for name in os.environ if not CREDENTIAL_VARIABLE.search(name) and not name.startswith("GIT_"))
        return argv, {name: os.environ[name] for name in kept} | env
    env |= {name: value for name, value in os.environ.items() if _is_passed(name) and name not in env}
    env["PATH"] = os.pathsep.join([env["PATH"], f"{top}/.venv/bin", f"{top}/node_modules/.bin"])
    allowed += _own_folders(job, env, top, tmp) + mounts("read", _readable(job, config))
    limits_script = (
        f'ulimit -c 0; ulimit -f {MAX_FILE // 512}; ulimit -d {_memory(config) >> 10} 2>/dev/null; exec "$@"'
    )
    return [*sandbox.command(Policy(allowed, top / job.folder)), "/bin/sh", "-c", limits_script, "sh", *argv], env


def _is_passed(name: str) -> bool:
    return bool(_PASSED.fullmatch(name)) and not CREDENTIAL_VARIABLE.search(name)


def _own_folders(job: Job, env: dict[str, str], top: Path, tmp: Path) -> list[Mount]:
    """Bubblewrap shows the copy at the repo's own path, so that any path to the repo leads to the copy."""
    home = files.private_dir(job.copy.with_name("home"))
    if top == job.copy:
        env |= {name: str(Path.home() / usual) for name, usual in _TOOL_HOMES.items() if name not in env}
        env["HOME"] = str(home)
        return mounts("write", [job.copy, tmp, home])
    env["HOME"] = str(Path.home())
    places = {tmp: tmp_of(job.copy), Path.home(): home, top: job.copy}
    return [Mount(place, "write", (source,)) for place, source in places.items()]


def _readable(job: Job, config: Config) -> list[Path]:
    program = job.argv[0].replace("{top}", str(job.repo))
    programs = [
        str(job.repo / program) if "/" in program else program,
        *(f"{path}/bin/python" for path in job.dependencies),
    ]
    named = [Path(path).expanduser() for path in config.sandbox.read]
    modules = [Path(os.environ[name], inside) for name, inside in _MOVED_TOOLS if os.path.isabs(os.getenv(name, ""))]
    private = [job.repo, files.cache_dir(), files.state_dir()]
    return [
        *sandbox.tools(programs, private),
        *(path for path in (*named, *modules) if not path.is_relative_to(job.repo)),
    ]


def _dependencies(job: Job, moves: bool) -> list[Mount]:
    """Put the user's installed packages into the copy, read-only."""
    allowed = []
    for original in job.dependencies:
        inside = original.relative_to(job.repo)
        place, source = job.copy / inside, _ORIGINALS / inside if moves else original
        if place.resolve() != place or os.path.lexists(place):
            continue
        if original.name == "node_modules":  # runners write their own files here
            _link_packages(original, source, place)
            allowed.append(Mount(source, "read", (original,)))
        else:
            files.private_dir(place.parent)
            if not moves:
                place.symlink_to(original)
            allowed.append(Mount(original, "read"))
    return allowed


def _link_packages(original: Path, source: Path, place: Path) -> None:
    """A folder of links to the packages. A workspace's own links are kept as they are, and so lead into the copy."""
    files.private_dir(place)
    for entry in os.scandir(original):
        if entry.is_symlink():
            (place / entry.name).symlink_to(os.readlink(entry))
        elif entry.is_dir() and (entry.name.startswith("@") or entry.name == ".bin"):
            _link_packages(original / entry.name, source / entry.name, place / entry.name)
        elif not entry.name.startswith((".vite", ".cache", ".tmp")):
            (place / entry.name).symlink_to(source / entry.name)


@cache
def _has_overlays() -> bool:
    lower = files.private_dir(files.cache_dir())
    policy = Policy([*mounts("read", sandbox.tools([])), Mount(_CACHE, "overlay", (lower,))], Path("/"))
    return not subprocess.run([*sandbox.command(policy), "true"], capture_output=True).returncode


def _cache(job: Job, env: dict[str, str], moves: bool) -> list[Mount]:
    if not job.cache:
        return []
    own, users = files.private_dir(job.cache.own / "files"), job.cache.users
    place = _CACHE if moves else own if job.cache.fills else job.copy.with_name("cache")
    env[job.cache.variable] = str(place)
    if moves and _has_overlays() and not (job.cache.fills and not users):
        lower = (users,) if users else ()
        return [
            Mount(place, "overlay", lower, upper=own) if job.cache.fills else Mount(place, "overlay", (*lower, own))
        ]
    source = own if job.cache.fills else Path(shutil.copytree(own, job.copy.with_name("cache"), symlinks=True))
    return [Mount(place, "write", (source,))]


def _import_roots(job: Job) -> list[Path]:
    """Python's, which are put ahead of whatever is installed, be it a release or another checkout."""
    patterns = [depth + name for depth in ("", "*/", "*/*/") for name in ("src", "lib", "python")]
    folders = [folder for pattern in patterns for folder in job.copy.glob(pattern)]
    outside_packages = (f for f in folders if not any((near / "__init__.py").exists() for near in (f, f.parent)))
    roots = [
        root.relative_to(job.copy) for root in outside_packages if any(root.glob("*.py")) or any(root.glob("*/*.py"))
    ]
    return list(dict.fromkeys([*roots, *_editable_roots(job), Path(job.folder)]))


def _editable_roots(job: Job) -> list[Path]:
    """An editable install names the user's own folders, which only bubblewrap can turn into the copy's."""
    listings = [file for venv in job.dependencies for file in venv.glob("lib/*/site-packages/*.pth") if file.is_file()]
    named = (Path(line) for file in listings for line in file.read_text("utf-8", "replace").splitlines())
    return [path.relative_to(job.repo) for path in named if path.is_relative_to(job.repo)]


async def _watch(keeper: anyio.abc.Process, streams: process.Streams, timeout: float, config: Config) -> str | None:
    """Wait for the job to end. Returns why it must be stopped instead."""
    deadline = time.monotonic() + timeout
    while True:
        with anyio.move_on_after(0.2):
            await keeper.wait()
        streams.refresh()
        if streams.overflowed:
            return "it printed too much"
        if keeper.returncode is not None:
            return None
        if time.monotonic() > deadline:
            return f"it did not end within {timeout:g} s"
        if excess := _excess(keeper.pid, config):
            return excess


def _excess(keeper: int, config: Config) -> str | None:
    """The kernel's limits hold for each process, so their sum is watched here."""
    with suppress(psutil.Error):
        family = psutil.Process(keeper).children(recursive=True)
        if len(family) > MAX_PROCESSES:
            return f"it started over {MAX_PROCESSES} processes"
        used = (member.as_dict(["memory_info"])["memory_info"] for member in family)
        if sum(info.rss - getattr(info, "shared", 0) for info in used if info) > _memory(config):
            return "it used too much memory"
    return None
