"""The copies that participants work in: guarding them, reusing them, and keeping their number down."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fusion_pipe.errors import FusionError
from fusion_pipe.model import Workspace
from fusion_pipe.run import Run
from fusion_pipe.run.status import Snapshot
from fusion_pipe.util import files
from fusion_pipe.util.git import Entries
from fusion_pipe.workspace import checkout, fingerprint

KEPT = 4  # idle copies in the cache
REUSED_FROM = 2000  # files; a smaller copy is quicker to build than to take over
_MOST_HIDDEN_FILES = 100  # they go into one argument
# These lie beside a copy.
_SEAL = "fingerprint"  # what the copy was like when it was built
_TAKEN = "taken"  # another run has taken it
_IN_USE = "in-use"  # participants have had the copy since it was last checked; this file names the run


def copies_dir() -> Path:
    return files.cache_dir() / "copies"


def _entries_name(run: Run) -> str:
    """The file beside a copy with what `checkout.build` returned, if a later run in that repo may take it over."""
    return f"entries-{files.digest(run.snapshot.layers[''].objects)[:16]}.json"


@contextmanager
def frozen(run: Run, shared: bool = True) -> Iterator[Path]:
    """The run's one copy. Any change to it, before use or while it is `shared`, is recorded as a write leak."""
    home = copies_dir() / run.id
    with files.locked(home):
        # One that passed its last check needs none before a round, since the check after it would find the same.
        is_trusted = shared and (home / _SEAL).exists() and (home / "repo").is_dir() and not (home / _IN_USE).exists()
        if not is_trusted and not _is_intact(run, home):
            _build(run, home)
        if shared:
            files.write(home / _IN_USE, os.fsencode(run.path))
        os.utime(home)
        evict(KEPT)
        try:
            yield home / "repo"
        finally:
            if shared:
                _is_intact(run, home)


@contextmanager
def scratch(owner: str | None = None) -> Iterator[Path]:
    """A private folder. If a kill leaves it behind, the next eviction deletes it."""
    home = copies_dir() / f"{owner or '0-call'}.{os.urandom(8).hex()}"
    with files.locked(home):
        try:
            yield home
        finally:
            files.remove(home)


@contextmanager
def throwaway(run: Run, snapshot: Snapshot | None = None, for_tests: bool = False) -> Iterator[Path]:
    with scratch(run.id) as home:
        copy = home / "repo"
        checkout.build(run, snapshot or run.snapshot, copy, for_tests)
        checkout.disarm_links(copy, [path for path, entry in files.walk(copy) if entry.is_symlink()])
        yield copy


def workspace(run: Run, copy: Path) -> Workspace:
    def left_out(reason: str) -> list[Path]:
        return [run.repo / path for path, why in run.snapshot.left_out.items() if why == reason]

    def plain(paths: list[Path]) -> set[Path]:
        """Without links, through which a repo could aim a rule anywhere."""
        return {path for path in paths if path.exists() and path.resolve() == path and str(path).isprintable()}

    answers = [run.path, run.repo / "runs", files.private_dir(run.work.parent)]
    hidden = plain([*answers, *left_out("credentials")[:_MOST_HIDDEN_FILES]])
    git_dirs = [Path(layer.objects).parent for layer in run.snapshot.layers.values() if layer.objects]
    return Workspace(
        copy,
        dependencies=tuple(sorted(path for path in plain(left_out("dependencies")) if path.name != "target")),
        hidden=tuple(sorted(path for path in hidden if hidden.isdisjoint(path.parents))),
        protected=(run.repo, *git_dirs, files.cache_dir(), files.state_dir().resolve()),
        masked=run.masked(),
    )


def check(run: Run) -> None:
    """Look for a write leak that no round saw, because its runner was killed."""
    home = copies_dir() / run.id
    if home.exists():
        with files.locked(home):
            _is_intact(run, home)


def evict(keep: int, only: str = "") -> int:
    """Delete idle copies beyond the `keep` most recent. Returns how many went."""
    last_used = {}
    for home in copies_dir().glob(f"{only or '[0-9]*-'}*"):
        with suppress(FileNotFoundError):
            last_used[home] = home.stat().st_mtime
    recent = sorted((home for home in last_used if not home.suffix), key=last_used.__getitem__, reverse=True)
    # A copy that was taken over leaves only a note, which must not push out a real one.
    notes = [home for home in recent if (home / _TAKEN).exists()]
    real = [home for home in recent if home not in notes]
    return sum(_delete_if_idle(home) for home in last_used.keys() - {*real[:keep], *notes[:keep]})


def _delete_if_idle(home: Path) -> bool:
    with files.locked(home, wait=False) as is_idle:
        if not is_idle:
            return False
        with suppress(OSError, FusionError):  # the copy may be the only evidence of a leak
            run = Run(Path(os.fsdecode((home / _IN_USE).read_bytes())))
            if run.id == home.name:
                _is_intact(run, home)
        (home / _SEAL).unlink(missing_ok=True)  # first, so that half a copy never looks like a leak
        had_copy = (home / "repo").exists()
        files.remove(home)
        return had_copy


def paths(copy: Path) -> list[str]:
    """The files of a run's one copy, without git's own."""
    return os.fsdecode(copy.with_name("paths").read_bytes()).split("\0")[:-1]


def _build(run: Run, home: Path) -> None:
    snapshot, copy = run.snapshot, home / "repo"
    files.remove(copy)
    is_reusable = len(snapshot.layers) == 1 and bool(snapshot.head) and not snapshot.carry
    there, before = (is_reusable and _take_over(home, _entries_name(run))) or ({}, {})
    (home / _TAKEN).unlink(missing_ok=True)
    entries = checkout.build(run, snapshot, copy, there=there)
    written = _written(there, entries)
    if there and any(path.endswith(".gitattributes") for path in written):  # it can change any file's line ends
        files.remove(copy)
        entries, before = checkout.build(run, snapshot, copy), {}
    found = fingerprint.take(copy, fingerprint.apart_from(before, written) if before else None)
    if checkout.disarm_links(copy, links := fingerprint.links(found)):
        found = fingerprint.take(copy, fingerprint.apart_from(found, set(links)))
    files.write(home / "paths", os.fsencode("".join(f"{path}\0" for path in fingerprint.paths(found))))
    if is_reusable and len(entries) > REUSED_FROM:
        files.write(home / _entries_name(run), json.dumps(entries))
    (home / _IN_USE).unlink(missing_ok=True)
    files.write(home / _SEAL, fingerprint.digest(found))


def _written(before: Entries, after: Entries) -> set[str]:
    return {path for path in before.keys() | after.keys() if not before.get(path) or before[path] != after.get(path)}


def _take_over(home: Path, entries: str) -> tuple[Entries, fingerprint.Fingerprint] | None:
    """Move another run's large and idle copy here. That run can build its own again."""
    if (home / _TAKEN).exists():  # or two runs that take turns would pass one copy back and forth
        return None
    for other in (file.parent for file in copies_dir().glob(f"*/{entries}") if file.parent != home):
        with files.locked(other, wait=False) as is_idle:
            # A killed run's participants may not be gone yet, and a copy that was written to stays for its run to find.
            if not is_idle or (other / _IN_USE).exists() or not (other / _SEAL).exists():
                continue
            found = fingerprint.take(other / "repo")
            if fingerprint.digest(found) == (other / _SEAL).read_text():
                (other / _SEAL).rename(other / _TAKEN)
                (other / "repo").rename(home / "repo")
                (other / entries).rename(home / entries)
                return json.loads((home / entries).read_text()), found
    return None


def _is_intact(run: Run, home: Path) -> bool:
    seal = home / _SEAL
    if not seal.exists():
        return False
    if fingerprint.digest(fingerprint.take(home / "repo")) == seal.read_text():
        (home / _IN_USE).unlink(missing_ok=True)
        return True
    sealed = seal.stat().st_ctime_ns
    newer = [
        path for path, entry in files.walk(home / "repo") if entry.stat(follow_symlinks=False).st_ctime_ns > sealed
    ]
    with run.edit() as status:
        status.write_leak = True
        status.leaked = sorted({*status.leaked, *newer})[:100]
    seal.unlink()
    return False
