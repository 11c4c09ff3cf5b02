"""Building a copy of a snapshot: from nothing, or from a copy of an earlier one."""

import os
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.git import private_git, records
from fusion_pipe.frozen.snapshot import LINK, is_private
from fusion_pipe.store.runs import Run

ALTERNATES = ".git/objects/info/alternates"
DISARMED = "fusion-pipe: this was a link that leads outside the repo.\n"


def build(run: Run, snapshot: Json, copy: Path, stale: set[str] | None = None) -> None:
    """With `stale`, the copy is there already, and only those paths need doing again."""
    files.private_dir(copy)
    for path in stale or ():
        (copy / path).unlink(missing_ok=True)
        with suppress(OSError):
            os.removedirs((copy / path).parent)
    with zipfile.ZipFile(run.stored_files) as stored:
        # Stored files go first: git never writes through a link, but we would, had it made one already.
        for prefix, layer in snapshot["layers"].items():
            for path, entry in layer["changed"].items():
                if entry:
                    _restore(copy / prefix / path, entry.split()[0], stored.read(entry.split()[1]))
    for prefix in sorted(snapshot["layers"], reverse=True):
        if snapshot["layers"][prefix]["objects"]:
            _check_out(files.private_dir(copy / prefix), snapshot["layers"][prefix], stale)
    for path in snapshot["carry"]:
        _carry(run.repo / path, copy / path)


def disarm(copy: Path, links: list[str]) -> bool:
    """Replace those that lead outside. Returns whether there were any."""
    outward = [copy / link for link in links if not Path(os.path.realpath(copy / link)).is_relative_to(copy)]
    for link in outward:
        link.unlink()
        link.write_text(DISARMED)
    return bool(outward)


def stale_paths(copy: Path, old: Json, new: Json, links: list[str]) -> set[str] | None:
    """What to do again so that a copy of `old` becomes one of `new`. None if that takes more than changing files."""
    before, after = old["layers"][""], new["layers"][""]
    plain = all(len(side["layers"]) == 1 and side["layers"][""]["head"] and not side["carry"] for side in (old, new))
    if not plain or any(before[key] != after[key] for key in ("objects", "format", "shallow")):
        return None
    try:
        committed = records(private_git(copy, "diff-tree", "-r", "-z", "--name-only", before["head"], after["head"]))
    except FusionError:
        return None
    # A link may now lead elsewhere, through another.
    stale = {*committed, *links, *(path for side in (before, after) for path in (*side["changed"], *side["absent"]))}
    above = {path[:index] for path in stale for index, sign in enumerate(path) if sign == "/"}
    # A file for a folder, or the other way round. Git may have been told not to notice.
    swapped = above and not above.isdisjoint([*stale, *records(private_git(copy, "ls-files", "-z"))])
    swapped = swapped or any(os.path.isdir(copy / path) for path in stale - {*links})
    return None if swapped or any(path.endswith((".gitattributes", ".gitmodules")) for path in stale) else stale


def _restore(file: Path, mode: str, content: bytes) -> None:
    files.private_dir(file.parent)
    if mode == LINK:
        file.symlink_to(os.fsdecode(content))
    else:
        file.write_bytes(content)
        file.chmod(int(mode[-3:], 8))


def _check_out(folder: Path, layer: Json, stale: set[str] | None) -> None:
    """A new repo that reads the user's objects. Git never writes to or deletes from such an alternate."""
    if stale is None:
        private_git(folder, "init", "--template=", f"--object-format={layer['format']}")
        borrow_objects(folder, layer["objects"])
        files.write(folder / ".git/info/attributes", "* -filter\n")
        if layer["shallow"]:
            files.write(folder / ".git/shallow", layer["shallow"])
    else:
        files.remove(folder / ".git/logs")
        private_git(folder, "update-index", "--force-remove", "-z", "--stdin", paths=stale)
    if not layer["head"]:
        return
    try:
        private_git(folder, "update-ref", "--no-deref", "HEAD", layer["head"])
    except FusionError as error:
        raise FusionError(f"the run's commit is no longer in {layer['objects']}. Start a new run.") from error
    private_git(folder, "read-tree", "--reset", "HEAD")
    committed, absent = records(private_git(folder, "ls-files", "-z")), set(layer["absent"])
    committed = committed if stale is None else [path for path in committed if path in stale]
    absent.update(filter(is_private, committed))  # the commit may not be the one that was checked out
    if wanted := [path for path in committed if path not in absent and path not in layer["changed"]]:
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
    built = {path for path, entry in files.walk(folder) if entry.is_dir(follow_symlinks=False)}
    return [path for path in paths if path not in built]


def _carry(source: Path, target: Path) -> None:
    if not os.path.lexists(source) or os.path.lexists(target) or target.parent.resolve() != target.parent:
        return
    files.private_dir(target.parent)
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    else:
        shutil.copy2(source, target, follow_symlinks=False)
