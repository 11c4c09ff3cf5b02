"""A run's folder: finding it, reading and writing its status, and the files that it has sealed."""

import importlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from types import ModuleType

import msgspec

from fusion_pipe import prompts
from fusion_pipe.errors import FAILED, RUNNING, FusionError
from fusion_pipe.run.status import FORMAT, Brief, CallRecord, Snapshot, Status
from fusion_pipe.util import files, redact

RECEIPT = "receipt.json"
# The files that `collect` writes, by the key of their hash in the status.
REPORTS = {
    "aggregate": "aggregate.md",
    "html": "report.html",
    "sarif": "findings.sarif",
    "github": "github-review.json",
}
_EARLIER_FORMATS = {1: "fusion_pipe.run.format1"}
_ORDER = "order"  # in a registry: the ids of its runs, oldest first. A clock can be set back.


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def migration(number: int) -> ModuleType:
    return importlib.import_module(_EARLIER_FORMATS[number])


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _as_first_read(self) -> Status:
        return self._read()

    @property
    def id(self) -> str:
        return self._as_first_read.id

    @property
    def repo(self) -> Path:
        return Path(self._as_first_read.repo)

    @cached_property
    def work(self) -> Path:
        """For calls in flight. It is outside the run, so that an answer outlives a full disk there."""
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
    def days_old(self) -> float:
        return (time.time_ns() - int(self.id.partition("-")[0])) / 86400e9

    def require_own(self) -> None:
        if not self.is_own:
            raise FusionError(f"{self.path} was not made here by you, so it can only be read. Start a new run.")

    def require_idle(self) -> None:
        if self.load().running:
            raise FusionError("the run is still going. Wait with `status --wait`, or `cancel` it.", RUNNING)

    def load(self) -> Status:
        """The status as it is now: calls whose runner has died are not running."""
        status = self._read()
        if dead := [key for key in status.running if not files.is_locked(self.runner_folder(key))]:
            status = self._read()  # the runner may have finished properly in between
            for key in dead:
                folder = self.runner_folder(key)
                abandon(status, folder.name, "runner_died", ended=folder.stat().st_mtime if folder.exists() else 0)
            status.summarise()
        return status

    @contextmanager
    def edit(self) -> Iterator[Status]:
        with files.locked(self.path):
            status = self.load()
            yield status
            self._write(status)

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.load().running and time.monotonic() < deadline:
            time.sleep(0.1)

    def runner_folder(self, key: str) -> Path:
        """The folder that a command keeps locked while it lives, from its token or its key in `running`."""
        return self.path / ".runners" / key.partition(".")[0]

    def objects(self, layer: str) -> Path:
        """The git objects of a frozen layer that its commit does not have."""
        return self.path / ".snapshot" / files.sha256(layer)[:8]

    @cached_property
    def snapshot(self) -> Snapshot:
        frozen = self.load().snapshot
        return frozen if frozen.layers else migration(1).snapshot(self, frozen)

    def masked(self) -> frozenset[str] | None:
        """Digests of the credentials that were masked in this run, or None if nothing was."""
        path = self.path / ".snapshot/masked"
        return frozenset(path.read_text().split()) if path.is_file() else None

    def note_masked(self, digests: frozenset[str]) -> None:
        files.write(self.path / ".snapshot/masked", "\n".join(sorted(digests.union(self.masked() or ()))))

    def without_secrets(self, text: str) -> str:
        """For what the host wrote."""
        return redact.without_known(text, redact.known_secrets(digests=self.masked() or frozenset()))

    def brief(self, status: Status) -> str:
        return self.sealed(status.brief.file, status.brief.sha256).decode()

    def text(self, call: CallRecord) -> str:
        """Its answer, or whatever came before it failed."""
        if call.answer:
            return self.sealed(call.answer, call.answer_sha256).decode()
        path = self.path / (call.partial or "")
        # A run that came with a repo could name, or link to, any file of the user's.
        is_inside = path.is_file() and path.resolve().is_relative_to(self.path)
        return path.read_text("utf-8", "replace") if is_inside else ""

    def unsigned(self, status: Status, call: CallRecord) -> str:
        """The same, without what would tell a reader who wrote it."""
        return prompts.anonymous(self.text(call), [*status.roster, call.author])

    def sealed(self, name: str, sha256: str | None) -> bytes:
        path = self.path / name
        if not path.is_file() or files.sha256(content := path.read_bytes()) != sha256:
            raise FusionError(f"{path} was changed or deleted after it was sealed. Restore it, or start anew.", FAILED)
        return content

    def _read(self) -> Status:
        path = self.path / "status.json"
        if not path.is_file():
            raise FusionError(f"{self.path} is not a run. Start one with: fusion-pipe brief TASK")
        try:
            stored = json.loads(path.read_text("utf-8-sig"))
            if stored["format"] > FORMAT:
                raise FusionError(f"{self.path} has format {stored['format']}. Upgrade fusion-pipe to read it.")
            if stored["format"] < FORMAT:
                migrated: Status = migration(stored["format"]).open_status(self.path, stored)
                return migrated
            status = msgspec.convert(stored, Status)
            for round_ in status.rounds.values():
                round_.latest_calls()  # fails if a seat has no call
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise FusionError(f"{path} is damaged ({error!r}). Restore it, or start a new run.", FAILED) from error
        return status

    def _write(self, status: Status) -> None:
        status.summarise()
        # A line for each key: indenting further takes json's slow path, and this is written as each call ends.
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in msgspec.to_builtins(status).items())
        files.write(self.path / "status.json", "{\n" + ",\n".join(lines) + "\n}\n")


def abandon(status: Status, token: str, reason: str, detail: str | None = None, ended: float | None = None) -> None:
    """Take a runner off the status, and end the calls that it left unfinished."""
    if len(status.spans.get(token, ())) == 1:
        status.spans[token].append(time.time() if ended is None else ended)
    for key in [key for key in status.running if key.partition(".")[0] == token]:
        for call in status.rounds[status.running.pop(key)].calls:
            if call.status == "running":
                call.status, call.reason, call.detail = "error" if detail else "cancelled", reason, detail


def no_repo() -> Path:
    """The empty folder that stands for a repo where there is none."""
    return files.state_dir().resolve() / "no-repo"


def registry(repo: Path) -> Path:
    """The folder with a file for each run that this user made in the repo. Each file holds its run's path."""
    return files.state_dir() / "runs" / files.sha256(str(repo))[:32]


def own_runs(repo: Path) -> Iterator[Run]:
    """The runs that this user made in this repo, newest first."""
    order = registry(repo) / _ORDER
    places = {name: place for place, name in enumerate(order.read_text().split())} if order.exists() else {}
    for entry in sorted(registry(repo).glob("[0-9]*"), key=lambda e: (places.get(e.name, -1), e.name), reverse=True):
        with suppress(FusionError, FileNotFoundError):
            run = Run(Path(os.fsdecode(entry.read_bytes())))
            if run.id == entry.name and run.load().brief.file:
                yield run


def run_at(folder: str) -> Run:
    run = Run(Path(folder).resolve())
    if not run.load().brief.file:
        raise FusionError(f"{run.path} has no brief: it is starting, or was stopped then. Use another folder.")
    return run


def is_run(folder: str | None) -> bool:
    return folder is not None and Path(folder, "status.json").exists()


@contextmanager
def new_run(folder: str | None, repo: Path, is_listed: bool = True) -> Iterator[Run]:
    """A run for the caller to freeze and brief. If that fails, nothing is left behind."""
    run = Run(Path(folder).resolve() if folder else _new_folder(repo))
    if run.path == repo or (run.path.exists() and (not run.path.is_dir() or any(run.path.iterdir()))):
        raise FusionError(f"{run.path} is neither a run nor empty. Give --run a new folder.")
    name, seed = f"{time.time_ns()}-{os.urandom(8).hex()}", int.from_bytes(os.urandom(4))
    try:
        files.private_dir(run.path).chmod(0o700)
        files.write(run.path / ".gitignore", "*\n")
        if is_listed:
            files.write(registry(repo) / name, os.fsencode(run.path))
            with open(registry(repo) / _ORDER, "a") as order:
                order.write(f"{name}\n")
        run._write(Status(id=name, created=now(), repo=str(repo), seed=seed, brief=Brief("", "", "")))
        yield run
    except BaseException:
        files.remove(run.path)
        raise


def _new_folder(repo: Path) -> Path:
    root = repo / "runs"
    if chosen := os.environ.get("FUSION_RUN_ROOT"):
        root = Path(chosen).expanduser().resolve()
    elif root.is_symlink() or root.is_file():
        raise FusionError(f"{root} is not a plain folder. Set FUSION_RUN_ROOT to where runs should go.")
    root.mkdir(parents=True, exist_ok=True)
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    for number in count(1):
        path = root / (stamp if number == 1 else f"{stamp}-{number}")
        with suppress(FileExistsError):
            path.mkdir(mode=0o700)
            break
    return path
