"""Building a copy of a snapshot: from nothing, or from a copy of an earlier one."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from fusion_pipe.errors import FusionError
from fusion_pipe.run import Run
from fusion_pipe.run.status import Layer, Snapshot
from fusion_pipe.util import files, redact
from fusion_pipe.util.git import LINK, SUBMODULE, Entries, Git, GitError, private_git
from fusion_pipe.workspace import MAX_FILE, history

DISARMED = "fusion-pipe: this was a link that leads outside the repo.\n"


def build(run: Run, snapshot: Snapshot, copy: Path, for_tests: bool = False, there: Entries | None = None) -> Entries:
    """Participants get masked files and no credential file. Tests get the committed files as they are.

    Returns an entry for each file, or None for one that a later build must write again. `there` is such a result,
    for a copy of one repo that is in place already.
    """
    listing: Entries = {}
    for prefix, layer in sorted(snapshot.layers.items()):
        folder = copy / prefix
        if folder.resolve() != folder or folder.is_file():  # at a base, a submodule's place may hold something else
            continue
        try:
            built = _build_layer(run, prefix, layer, files.private_dir(folder), for_tests, there or {})
        except GitError as error:
            raise FusionError(
                f"the run's commit cannot be read from {layer.objects} ({error.stderr}). Start a new run."
            ) from error
        listing |= {prefix + path: entry for path, entry in built.items()}
    for path in snapshot.carry:
        _carry(run.repo / path, copy / path)
    return listing


def _build_layer(run: Run, prefix: str, layer: Layer, folder: Path, for_tests: bool, there: Entries) -> Entries:
    git = private_git(folder).borrowing(layer.objects, run.objects(prefix) if run.objects(prefix).exists() else None)
    _new_repo(git, layer)
    in_history = history.install(layer, folder / ".git")
    wanted, left_out, written = _write_files(git, layer, for_tests, there)
    git("read-tree", *(["--reset", layer.head] if layer.head else ["--empty"]))
    committed = git.index()
    masked = set()
    if for_tests:
        git.for_paths(committed.keys() & layer.withheld, "checkout-index", "--force")
    else:
        # The history's scan has covered every committed file, so only these can hold a credential.
        suspects = [p for p in written if wanted[p] != committed.get(p) or wanted[p][7:] in in_history.replaced]
        masked = _mask(run, folder, suspects, in_history)
    # Or `git status` would show these as deleted or edited.
    unlike_commit = left_out | {path for path in masked if wanted[path] == committed.get(path)}
    git.for_paths(unlike_commit & committed.keys(), "update-index", "--skip-worktree")
    if not layer.objects:
        files.remove(folder / ".git")
    again = left_out | masked | {path for path, entry in wanted.items() if entry.startswith((LINK, SUBMODULE))}
    return {**wanted, **dict.fromkeys(again)}


def _write_files(git: Git, layer: Layer, for_tests: bool, there: Entries) -> tuple[dict[str, str], set[str], list[str]]:
    """Returns the entries that the copy holds, the paths that it lacks, and those that had to be written."""
    git.for_paths([path for path, entry in there.items() if not entry], "update-index", "--force-remove")
    git("read-tree", "--reset", layer.tree)
    frozen = git.index()
    left_out = _left_out(frozen, layer, for_tests)
    wanted = {path: entry for path, entry in frozen.items() if path not in left_out}
    for path, entry in there.items():
        if entry is None or entry != wanted.get(path):
            _delete(git.folder, path)
    written = [path for path, entry in wanted.items() if there.get(path) != entry]
    git.for_paths(written, "checkout-index", "--force", "-u")
    return wanted, left_out, written


def _new_repo(git: Git, layer: Layer) -> None:
    """An index that is there stays, since it spares git from reading every file again."""
    for part in (git.folder / ".git").glob("*"):
        if part.is_dir():
            files.remove(part)
        elif part.name != "index":
            part.unlink()
    git("init", "--template=", f"--object-format={layer.object_format}")
    files.write(git.folder / ".git/info/attributes", "* -filter\n")


def _left_out(frozen: dict[str, str], layer: Layer, for_tests: bool) -> set[str]:
    folders = [path for path in layer.absent if path.endswith("/")]
    paths = {*layer.withheld, *layer.absent}
    if not for_tests:
        statuses = (path for path in frozen if path.endswith("/status.json"))
        earlier_runs = (path.removesuffix("status.json") for path in statuses)
        folders += [folder for folder in earlier_runs if f"{folder}brief.md" in frozen and "/runs/" in f"/{folder}"]
        paths.update(filter(redact.CREDENTIAL_FILE.search, frozen))
    prefixes = tuple(folders)
    return {path for path in frozen if path in paths or path.startswith(prefixes)}


def _mask(run: Run, folder: Path, paths: list[str], in_history: history.Pack) -> set[str]:
    """Returns those of the files that held a credential."""
    found, digests = set(), set(in_history.digests)
    for path in paths:
        file = folder / path
        if file.is_symlink() or not file.is_file():
            continue
        with open(file, "rb") as opened:
            is_large_binary = file.stat().st_size > MAX_FILE and b"\0" in opened.read(8000)
        content = b"" if is_large_binary else file.read_bytes()
        if masked := redact.masked_file(content):
            file.write_bytes(masked.content)
            found.add(path)
            digests |= masked.digests
    if found or digests:
        run.note_masked(frozenset(digests))
    return found


def _delete(folder: Path, path: str) -> None:
    """The file or empty folder, and the folders that this leaves empty."""
    with suppress(OSError):
        (folder / path).unlink()
    with suppress(OSError):
        (folder / path).rmdir()
    with suppress(OSError):
        os.removedirs((folder / path).parent)


def disarm_links(copy: Path, links: list[str]) -> bool:
    """Replace those that lead outside. Returns whether there were any."""
    outward = [copy / link for link in links if not Path(os.path.realpath(copy / link)).is_relative_to(copy)]
    for link in outward:
        link.unlink()
        link.write_text(DISARMED)
    return bool(outward)


def _carry(source: Path, target: Path) -> None:
    if not os.path.lexists(source) or os.path.lexists(target) or target.parent.resolve() != target.parent:
        return
    files.private_dir(target.parent)
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    else:
        shutil.copy2(source, target, follow_symlinks=False)
