"""The copies that participants work in: guarding them, reusing them, and keeping their number down."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.git import records
from fusion_pipe.frozen import checkout, survey
from fusion_pipe.store.runs import Run

KEPT = 4  # idle copies in the cache
REUSED_FROM = 2000  # files; a smaller copy is quicker to build than to take over
_SEAL = "sealed.json"
_TAKEN = "taken"  # another run has this one's copy
_IN_USE = "in-use"  # participants have had the copy since it was last checked; it names the run


def copies_dir() -> Path:
    return files.cache_dir() / "copies"


@contextmanager
def frozen(run: Run, shared: bool = True) -> Iterator[Path]:
    """The run's one copy. Any change to it, before use or while it is `shared`, is recorded as a write leak."""
    home = copies_dir() / run.id
    with files.locked(home):
        # One that passed its last check needs none before a round, since the check after it would find the same.
        trusted = shared and (home / _SEAL).exists() and (home / "repo").is_dir() and not (home / _IN_USE).exists()
        if not trusted and not _intact(run, home):
            _build(run, home)
        if shared:
            files.write(home / _IN_USE, os.fsencode(run.path))
        os.utime(home)
        evict(KEPT)
        try:
            yield home / "repo"
        finally:
            if shared:
                _intact(run, home)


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
def throwaway(run: Run, snapshot: Json | None = None) -> Iterator[Path]:
    with scratch(run.id) as home:
        checkout.build(run, snapshot or run.snapshot(), copy := home / "repo")
        checkout.disarm(copy, [path for path, entry in files.walk(copy) if entry.is_symlink()])
        yield home / "repo"


def check(run: Run) -> None:
    """Look for a write leak that no round saw, because its runner was killed."""
    home = copies_dir() / run.id
    if home.exists():
        with files.locked(home):
            _intact(run, home)


def evict(keep: int, only: str = "") -> int:
    """Delete idle copies beyond the `keep` most recent. Returns how many went."""
    ages = {}
    for home in copies_dir().glob(f"{only or '[0-9]*-'}*"):
        with suppress(FileNotFoundError):
            ages[home] = home.stat().st_mtime
    recent = sorted((home for home in ages if not home.suffix), key=ages.__getitem__, reverse=True)
    # A copy that was taken over leaves only a note, which must not push out a real one.
    kept = [[home for home in recent if (home / _TAKEN).exists() == note][:keep] for note in (False, True)]
    removed = 0
    for home in ages.keys() - {*kept[0], *kept[1]}:
        with files.locked(home, wait=False) as idle:
            if idle:
                with suppress(OSError, FusionError):  # it may be the only evidence of a leak
                    if (run := Run(Path(os.fsdecode((home / _IN_USE).read_bytes())))).id == home.name:
                        _intact(run, home)
                (home / _SEAL).unlink(missing_ok=True)  # first, so that half a copy never looks like a leak
                removed += (home / "repo").exists()
                files.remove(home)
    return removed


def paths(copy: Path) -> list[str]:
    """The files of a run's one copy, without git's own."""
    return records(os.fsdecode(copy.with_name("paths").read_bytes()))


def _build(run: Run, home: Path) -> None:
    snapshot, copy = run.snapshot(), home / "repo"
    files.remove(copy)
    stale, before = _take_over(snapshot, home) or (None, {})
    (home / _TAKEN).unlink(missing_ok=True)
    checkout.build(run, snapshot, copy, stale)
    found = survey.take(copy, survey.apart_from(before, stale or set()))
    if checkout.disarm(copy, links := survey.links(found)):
        found = survey.take(copy, survey.apart_from(found, {*links}))
    files.write(home / "paths", os.fsencode("\0".join([*(listed := survey.paths(found)), ""])))
    (home / _IN_USE).unlink(missing_ok=True)
    reusable = {"snapshot": snapshot, "links": links} if len(listed) > REUSED_FROM else {}
    files.write_json(home / _SEAL, {"digest": survey.digest(found), **reusable})


def _take_over(snapshot: Json, home: Path) -> tuple[set[str], survey.Survey] | None:
    """Move another run's large and idle copy here, with what is stale in it. That run can rebuild its own."""
    if (home / _TAKEN).exists():  # or two runs that take turns would pass one copy back and forth
        return None
    for seal in copies_dir().glob(f"*/{_SEAL}"):
        other = seal.with_name("repo")
        with files.locked(seal.parent, wait=False) as idle:
            unchecked = seal.with_name(_IN_USE).exists()  # a killed run's participants may not be gone yet
            if unchecked or not (idle and seal.exists() and "links" in (sealed := json.loads(seal.read_text()))):
                continue
            stale = checkout.stale_paths(other, sealed["snapshot"], snapshot, sealed["links"])
            # One that was written to stays, for its own run to find.
            if stale is not None and survey.digest(found := survey.take(other)) == sealed["digest"]:
                seal.rename(seal.with_name(_TAKEN))
                other.rename(home / "repo")
                return stale, found
    return None


def _intact(run: Run, home: Path) -> bool:
    seal = home / _SEAL
    if not seal.exists():
        return False
    if survey.digest(survey.take(home / "repo")) == json.loads(seal.read_text())["digest"]:
        (home / _IN_USE).unlink(missing_ok=True)
        return True
    sealed = seal.stat().st_ctime_ns
    newer = [path for path, e in files.walk(home / "repo") if e.stat(follow_symlinks=False).st_ctime_ns > sealed]
    with run.edit() as status:
        status["write_leak"] = True
        status["leaked"] = sorted({*status["leaked"], *newer})[:100]
    seal.unlink()
    return False
