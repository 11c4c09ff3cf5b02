"""The copies that participants work in: building them, guarding them, and keeping their number down."""

import hashlib
import json
import os
import shutil
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fusion_pipe import files
from fusion_pipe.errors import FusionError
from fusion_pipe.files import Json
from fusion_pipe.git import private_git, records
from fusion_pipe.runs import Run
from fusion_pipe.snapshot import LINK, is_private

KEPT = 4  # idle copies in the cache
ALTERNATES = ".git/objects/info/alternates"
DISARMED = "fusion-pipe: this was a link that leads outside the repo.\n"


def copies_dir() -> Path:
    return files.cache_dir() / "copies"


@contextmanager
def frozen(run: Run, shared: bool = True) -> Iterator[Path]:
    """The run's one copy. Any change to it, before use or while it is `shared`, is recorded as a write leak."""
    home = copies_dir() / run.id
    with files.locked(home):
        if not _intact(run, home):
            files.remove(home / "repo")
            _build(run, run.snapshot(), home / "repo")
            files.write_json(home / "seal.json", _fingerprint(home / "repo"))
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
        _build(run, snapshot or run.snapshot(), home / "repo")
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
    shared = sorted((home for home in ages if not home.suffix), key=ages.__getitem__, reverse=True)
    removed = 0
    for home in ages.keys() - shared[:keep]:
        with files.locked(home, wait=False) as idle:
            if idle:
                (home / "seal.json").unlink(missing_ok=True)  # first, so that half a copy never looks like a leak
                files.remove(home)
                removed += 1
    return removed


def walk(top: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything under `top`, by relative path. Links are not followed."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(f"{top}/{prefix}") as entries:
            for entry in entries:
                yield prefix + entry.name, entry
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")


def _intact(run: Run, home: Path) -> bool:
    seal = home / "seal.json"
    if not seal.exists():
        return False
    sealed = json.loads(seal.read_text())
    if _fingerprint(home / "repo")["digest"] == sealed["digest"]:
        return True
    newer = [path for path, e in walk(home / "repo") if e.stat(follow_symlinks=False).st_ctime_ns > sealed["newest"]]
    with run.edit() as status:
        status["write_leak"] = True
        status["leaked"] = sorted({*status["leaked"], *newer})[:100]
    seal.unlink()
    return False


def _fingerprint(copy: Path) -> Json:
    """A write moves the file's ctime, which no process can set back."""
    lines, newest = [], 0
    for path, entry in walk(copy):
        info = entry.stat(follow_symlinks=False)
        newest = max(newest, info.st_ctime_ns)
        if stat.S_ISDIR(info.st_mode):
            lines.append(f"{path}\0{info.st_mode}")
        elif entry.name == "index" and entry.path.endswith("/.git/index"):  # even `git diff` rewrites it
            lines.append(private_git((copy / path).parents[1], "ls-files", "-z", "-v", "--stage", check=False))
        else:
            lines.append(f"{path}\0{info.st_mode} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}")
    return {"digest": hashlib.sha256(os.fsencode("\n".join(sorted(lines)))).hexdigest(), "newest": newest}


def _build(run: Run, snapshot: Json, copy: Path) -> None:
    files.private_dir(copy)
    with zipfile.ZipFile(run.stored_files) as stored:
        # Stored files go first: git never writes through a link, but we would, had it made one already.
        for prefix, layer in snapshot["layers"].items():
            for path, entry in layer["changed"].items():
                if entry:
                    _restore(copy / prefix / path, entry.split()[0], stored.read(entry.split()[1]))
    for prefix in sorted(snapshot["layers"], reverse=True):
        if snapshot["layers"][prefix]["objects"]:
            _check_out(files.private_dir(copy / prefix), snapshot["layers"][prefix])
    for path in snapshot["carry"]:
        _carry(run.repo / path, copy / path)
    links = [copy / path for path, entry in walk(copy) if entry.is_symlink()]
    for link in [link for link in links if not Path(os.path.realpath(link)).is_relative_to(copy)]:
        link.unlink()
        link.write_text(DISARMED)


def _restore(file: Path, mode: str, content: bytes) -> None:
    files.private_dir(file.parent)
    if mode == LINK:
        file.symlink_to(os.fsdecode(content))
    else:
        file.write_bytes(content)
        file.chmod(int(mode[-3:], 8))


def _check_out(folder: Path, layer: Json) -> None:
    """A new repo that reads the user's objects. Git never writes to or deletes from such an alternate."""
    private_git(folder, "init", "--template=", f"--object-format={layer['format']}")
    borrow_objects(folder, layer["objects"])
    files.write(folder / ".git/info/attributes", "* -filter\n")
    if layer["shallow"]:
        files.write(folder / ".git/shallow", layer["shallow"])
    if not layer["head"]:
        return
    try:
        private_git(folder, "update-ref", "--no-deref", "HEAD", layer["head"])
    except FusionError as error:
        raise FusionError(f"the run's commit is no longer in {layer['objects']}. Start a new run.") from error
    private_git(folder, "read-tree", "HEAD")
    committed, absent = records(private_git(folder, "ls-files", "-z")), set(layer["absent"])
    absent.update(filter(is_private, committed))  # the commit may not be the one that was checked out
    wanted = [path for path in committed if path not in absent and path not in layer["changed"]]
    private_git(folder, "checkout-index", "--force", "-u", "-z", "--stdin", paths=_not_folders(folder, wanted))
    if absent:  # so that `git status` does not show them as deleted
        private_git(folder, "update-index", "--skip-worktree", "-z", "--stdin", paths=absent.intersection(committed))


def borrow_objects(repo: Path, objects: str) -> None:
    path = os.fsencode(objects)
    if b"\n" in path:  # quoted only then: git reads that form, and other tools do not
        path = b'"%s"' % b"".join(b"\\%03o" % byte for byte in path)
    files.write(repo / ALTERNATES, path + b"\n")


def _not_folders(folder: Path, paths: list[str]) -> list[str]:
    """Without the submodules, which are there already."""
    built = {path for path, entry in walk(folder) if entry.is_dir(follow_symlinks=False)}
    return [path for path in paths if path not in built]


def _carry(source: Path, target: Path) -> None:
    if not os.path.lexists(source) or os.path.lexists(target) or target.parent.resolve() != target.parent:
        return
    files.private_dir(target.parent)
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    else:
        shutil.copy2(source, target, follow_symlinks=False)
