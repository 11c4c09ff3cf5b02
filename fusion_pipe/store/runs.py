"""A run's folder and its status.json. runs/README.md is the format's reference."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FAILED, RUNNING, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.store import coverage

FORMAT = 1
RECEIPT = "receipt.json"


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.stored_files = path / ".snapshot/files.zip"
        self._validated = False

    @cached_property
    def _identity(self) -> tuple[str, Path]:
        status = self._read()
        return str(status["id"]), Path(status["repo"])

    @property
    def id(self) -> str:
        return self._identity[0]

    @property
    def repo(self) -> Path:
        return self._identity[1]

    @cached_property
    def work(self) -> Path:
        """For calls in flight. Outside the run, so that an answer outlives a full disk there."""
        return files.cache_dir() / "work" / self.id

    @property
    def is_own(self) -> bool:
        """Whether this user made it here. One that came with a repo could name any path and any participant."""
        entry = registry(self.repo) / self.id
        return "/" not in self.id and entry.is_file() and os.fsdecode(entry.read_bytes()) == str(self.path)

    @property
    def is_recorded(self) -> bool:
        return (self.path / RECEIPT).exists()

    @property
    def age(self) -> float:
        """In days, from its start."""
        return (time.time_ns() - int(self.id.partition("-")[0])) / 86400e9

    def require_own(self) -> None:
        if not self.is_own:
            raise FusionError(f"{self.path} was not made here by you, so it can only be read. Start a new run.")

    def require_idle(self) -> None:
        if self.load()["running"]:
            raise FusionError("the run is still going. Wait with `status --wait`, or `cancel` it.", RUNNING)

    def load(self) -> Json:
        """The status as it is now: calls whose runner has died are not running."""
        status = self._read()
        if dead := [token for token in status["running"] if not files.is_locked(self.runner(token))]:
            status = self._read()  # it may have finished properly in between
            for token in dead:
                last_alive = self.runner(token).stat().st_mtime if self.runner(token).exists() else 0
                abandon(status, token, "runner_died", ended=last_alive)
            coverage.summarise(status)
        return status

    @contextmanager
    def edit(self) -> Iterator[Json]:
        with files.locked(self.path):
            status = self.load()
            yield status
            coverage.summarise(status)
            # A line for each key: indenting further takes json's slow path, and this is written as each call ends.
            lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in status.items())
            files.write(self.path / "status.json", "{\n" + ",\n".join(lines) + "\n}\n")

    def wait(self, deadline: float) -> None:
        while self.load()["running"] and time.monotonic() < deadline:
            time.sleep(0.1)

    def runner(self, token: str) -> Path:
        """The folder that a runner keeps locked while it lives."""
        return self.path / ".runners" / token

    def snapshot(self) -> Json:
        return dict(json.loads(self.sealed(".snapshot/manifest.json", self._read()["snapshot"]["sha256"])))

    def brief(self, status: Json) -> str:
        return self.sealed(status["brief"]["file"], status["brief"]["sha256"]).decode()

    def answer(self, call: Json) -> str:
        return self.sealed(call["answer"], call["answer_sha256"]).decode()

    def sealed(self, name: str, sha256: str) -> bytes:
        path = self.path / name
        if not path.is_file() or files.sha256(content := path.read_bytes()) != sha256:
            raise FusionError(f"{path} was changed or deleted after it was sealed. Restore it, or start anew.", FAILED)
        return content

    def _read(self) -> Json:
        path = self.path / "status.json"
        if not path.is_file():
            raise FusionError(f"{self.path} is not a run. Start one with: fusion-pipe brief TASK")
        try:
            status: Json = json.loads(path.read_text("utf-8-sig"))
            if status["format"] > FORMAT:
                raise FusionError(f"{self.path} has format {status['format']}. Upgrade fusion-pipe to read it.")
            for key in _new_status("", self.path).keys() - status.keys():
                raise KeyError(key)
            if not self._validated:
                coverage.summarise(dict(status))
                self._validated = True
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise FusionError(f"{path} is damaged ({error!r}). Restore it, or start a new run.", FAILED) from error
        return status


def abandon(status: Json, token: str, reason: str, detail: str | None = None, ended: float | None = None) -> None:
    """Take a runner off the status, ending the calls that it left unfinished."""
    if name := status["running"].pop(token, None):
        if span := status.get("spans", {}).get(token):
            span.append(time.time() if ended is None else ended)
        for call in status["rounds"][name]["calls"]:
            if call["status"] == "running":
                call |= {"status": "error" if detail else "cancelled", "reason": reason, "detail": detail}


def task_in(brief: str) -> str:
    return brief.partition("\n## Files\n")[0].removeprefix("# Brief\n\n## Task")


def no_repo() -> Path:
    """The empty folder that stands for a repo where there is none."""
    return files.state_dir().resolve() / "no-repo"


def registry(repo: Path) -> Path:
    return files.state_dir() / "runs" / files.sha256(str(repo))[:32]


def own_runs(repo: Path) -> Iterator[Run]:
    """The runs that this user made in this repo, newest first."""
    for entry in sorted(registry(repo).glob("[0-9]*"), key=lambda entry: entry.name, reverse=True):
        with suppress(FusionError, FileNotFoundError):
            run = Run(Path(os.fsdecode(entry.read_bytes())))
            if run.id == entry.name and run.load()["brief"]:
                yield run


def at(folder: str) -> Run:
    run = Run(Path(folder).resolve())
    if not run.load()["brief"]:
        raise FusionError(f"{run.path} has no brief: it is starting, or was stopped then. Use another folder.")
    return run


def latest(repo: Path) -> Run:
    for run in own_runs(repo):
        return run
    raise FusionError(f"you have no run in {repo}. Start one with `fusion-pipe brief TASK`, or pass --run.")


def exists(folder: str | None) -> bool:
    return folder is not None and Path(folder, "status.json").exists()


@contextmanager
def create(folder: str | None, repo: Path) -> Iterator[Run]:
    """A new run, for the caller to freeze and brief. If that fails, nothing is left behind."""
    path = Path(folder).resolve() if folder else _claim(_default_root(repo))
    if path == repo or (path.exists() and (not path.is_dir() or any(path.iterdir()))):
        raise FusionError(f"{path} is neither a run nor empty. Give --run a new folder.")
    status = _new_status(f"{time.time_ns()}-{os.urandom(8).hex()}", repo)
    try:
        files.private_dir(path).chmod(0o700)
        files.write(path / ".gitignore", "*\n")
        files.write(registry(repo) / status["id"], os.fsencode(path))
        files.write_json(path / "status.json", status)
        yield Run(path)
    except BaseException:
        files.remove(path)
        raise


def _new_status(run_id: str, repo: Path) -> Json:
    return {
        "format": FORMAT,
        "id": run_id,
        "created": now(),
        "repo": str(repo),
        "seed": int.from_bytes(os.urandom(4)),
        "write_leak": False,
        "leaked": [],
        "drift": [],
        "participants": {},
        "coverage": {},
        "votes": {},
        "roster": {},
        "brief": None,
        "snapshot": None,
        "aggregate": None,
        "running": {},
        "latest": [],
        "rounds": {},
    }


def _default_root(repo: Path) -> Path:
    if chosen := os.environ.get("FUSION_RUN_ROOT"):
        return Path(chosen).expanduser().resolve()
    root = repo / "runs"
    if root.is_symlink() or root.is_file():
        raise FusionError(f"{root} is not a plain folder. Set FUSION_RUN_ROOT to where runs should go.")
    return root


def _claim(root: Path) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    for number in count(1):
        path = root / (stamp if number == 1 else f"{stamp}-{number}")
        with suppress(FileExistsError):
            path.mkdir(mode=0o700)
            break
    return path
