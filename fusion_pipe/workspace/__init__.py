"""Freezing the user's work as git trees, and telling what has changed since.

Git touches an object whenever it is asked to write one that it has already. So nothing here writes an object that the
user's repo holds while that repo can be read from.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct, field

from fusion_pipe.errors import FusionError
from fusion_pipe.run import Run, no_repo
from fusion_pipe.run.status import Layer, Snapshot
from fusion_pipe.util import files
from fusion_pipe.util.git import SUBMODULE, Difference, Entries, Git, GitError, scratch_git, user_git
from fusion_pipe.util.redact import CREDENTIAL_FILE
from fusion_pipe.util.text import note

MAX_FILE, MAX_TOTAL = 10_000_000, 1_000_000_000  # bytes of uncommitted content that are stored
STAGED = ":staged"  # stands for the index where a commit is named; no commit can have this name
_MAX_HASHED = 200_000_000  # a larger uncommitted file is known by its size and time
_IGNORED_DEPENDENCIES = re.compile(r"(^|/)(node_modules|bower_components|vendor|target|Pods|deps)/$")
_OWN_INDEX = dict.fromkeys(("splitIndex", "sparseCheckout", "untrackedCache", "ignoreStat", "safecrlf"), "false")


class Worktree(Struct):
    """One repo as it is now."""

    git: Git
    object_format: str = "sha1"
    objects: str | None = None
    head: str | None = None
    staged: dict[str, Difference] = field(default_factory=dict)  # where the index differs from HEAD
    work: dict[str, Difference] = field(default_factory=dict)  # where `git add -A` would make it differ from HEAD
    index: str = ""  # as `ls-files -v --stage` lists it, with a NUL before each entry
    nested: list[str] = field(default_factory=list)  # the folders of the repos inside it
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def base(self) -> str:
        return self.head or hashlib.new(self.object_format, b"tree 0\0").hexdigest()

    def listed(self, flag: str, mode: str = r"\d+") -> dict[str, str]:
        """The index's entries that have this flag and mode, both given as patterns."""
        return {path: entry for entry, path in re.findall(rf"\0{flag} ({mode} \w+) \d\t([^\0]*)", self.index)}


class Source(Struct, frozen=True):
    """What is frozen."""

    end: str | None = None  # a commit's name, or STAGED; None is the working tree
    store: str | None = None  # the pipe's own repo that holds that commit, if it was fetched from a stranger


def freeze(run: Run, carry: list[str], source: Source) -> Snapshot:
    snapshot = Snapshot(end=source.end, is_fetched=bool(source.store))
    for prefix, worktree in worktrees(run.repo, index=_index_to_commit(source.end)):
        if source.end:
            worktree = _in_place_of(worktree, source.end, source.store)
        else:
            _add_left_out(worktree)
        snapshot.layers[prefix] = _store(worktree, run.objects(prefix))
        snapshot.left_out |= {prefix + path: why for path, why in worktree.left_out.items()}
        if source.end:
            break
    snapshot.head, snapshot.tree = snapshot.layers[""].head, snapshot.layers[""].tree
    snapshot.carry = sorted({path for pattern in carry if not source.store for path in _carried(run.repo, pattern)})
    snapshot.left_out = {path: why for path, why in snapshot.left_out.items() if path.rstrip("/") not in snapshot.carry}
    return snapshot


def _in_place_of(worktree: Worktree, end: str, store: str | None) -> Worktree:
    """The repo as if that commit, or the index, were checked out."""
    git, objects = worktree.git, worktree.objects
    if store:
        objects = f"{store}/objects"
        git = git.borrowing(objects)
    other = Worktree(git, worktree.object_format, objects, worktree.head if end == STAGED else commit(git, end))
    other.left_out = worktree.left_out
    other.index = worktree.index if end == STAGED else ""
    _add_left_out(other)
    if end == STAGED:
        other.work = other.staged = worktree.staged
    return other


def _index_to_commit(end: str | None) -> str | None:
    """During `git commit -a` or `git commit PATH`, git names a temporary index to its hooks."""
    named = os.environ.get("GIT_INDEX_FILE")
    return os.path.abspath(named) if end == STAGED and named and os.path.isfile(named) else None


def commit(git: Git, name: str) -> str:
    found = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", check=False)
    if not found:
        raise FusionError(
            f"'{name}' is no commit in {git.folder}. Check the name, or fetch it; a task goes before --diff."
        )
    return found


def worktrees(root: Path, prefix: str = "", index: str | None = None) -> Iterator[tuple[str, Worktree]]:
    """The repo, and then each repo inside it. `index` is a file to read in place of the repo's own index."""
    with _opened(root / prefix) as worktree:
        if index:
            worktree.git = worktree.git.with_env(GIT_INDEX_FILE=index)
        _scan(worktree)
        yield prefix, worktree
    for folder in worktree.nested:
        yield from worktrees(root, prefix + folder)


@contextmanager
def _opened(folder: Path) -> Iterator[Worktree]:
    git = user_git(folder)
    # Comparing and hashing would run the clean filters that the repo names.
    filters = git.records("config", "-z", "--name-only", "--get-regexp", r"^filter\.", check=False)
    git = Git(folder, git.env, dict.fromkeys(filters, ""))
    if (folder / ".git").exists():
        object_format, _, common = git("rev-parse", "--show-object-format", "--git-common-dir").partition("\n")
        head = git("rev-parse", "--quiet", "--verify", "HEAD", check=False) or None
        yield Worktree(git, object_format, str((folder / common / "objects").resolve()), head)
    else:
        with scratch_git("sha1") as empty:  # lends git's reading of .gitignore to a plain folder
            yield Worktree(git.with_env(GIT_DIR=str(empty.folder)))


def _scan(worktree: Worktree) -> None:
    git = worktree.git
    with ThreadPoolExecutor() as pool:
        untracked = pool.submit(git.records, "ls-files", "-z", "--others", "--exclude-standard")
        unstaged = pool.submit(git.differences, "diff-files", "--ignore-submodules")
        index = pool.submit(git, "ls-files", "-z", "-v", "--stage")
        every_change = ("--cached", "--ita-invisible-in-index", "--ignore-submodules=none")
        staged = git.differences("diff-index", *every_change, worktree.base, "--")
    worktree.index = "\0" + index.result()
    worktree.staged = {path: change for path, change in staged.items() if change.letter != "U"}
    in_index, on_disk = _unlike_index(worktree, unstaged.result(), untracked.result())
    for path in staged.keys() | on_disk.keys():
        old = staged[path].old if path in staged else in_index.get(path)
        new = on_disk[path] if path in on_disk else staged[path].new
        if old != new:
            worktree.work[path] = Difference(old, new, "M")


def _unlike_index(worktree: Worktree, unstaged: dict[str, Difference], untracked: list[str]) -> tuple[Entries, Entries]:
    """Wherever the disk may differ from the index: what the index has, and what `git add` would give it."""
    in_index: Entries = {path: change.old for path, change in unstaged.items()}
    on_disk: Entries = {path: None for path, change in unstaged.items() if change.letter == "D"}
    others = _without_dependencies(worktree, untracked)
    to_hash = [*(in_index.keys() - on_disk.keys()), *(path for path in others if not path.endswith("/"))]
    on_disk |= _hashed(worktree, to_hash, in_index)
    submodules = worktree.listed(".", SUBMODULE) if f" {SUBMODULE} " in worktree.index else {}
    for path in (*submodules, *(path[:-1] for path in others if path.endswith("/"))):
        on_disk |= _nested_repo(worktree, path)
    return {**in_index, **submodules}, on_disk


def _without_dependencies(worktree: Worktree, untracked: list[str]) -> list[str]:
    """Installed packages are no part of the work, unless the user has added them to git."""
    folders = {path.removesuffix("pyvenv.cfg") for path in untracked if path.endswith("/pyvenv.cfg")}
    folders |= {found[0] for path in untracked if (found := re.match(r"(.*?/)??node_modules/", path, re.S))}
    worktree.left_out |= dict.fromkeys(folders, "dependencies")
    prefixes = tuple(folders)
    return [path for path in untracked if not path.startswith(prefixes)]


def _nested_repo(worktree: Worktree, path: str) -> Entries:
    """What the outer repo would record for it. One that is not initialised keeps the entry that it has."""
    folder = worktree.git.folder / path
    if not os.path.lexists(folder) and path not in worktree.listed("S", SUBMODULE):
        return {path: None}
    if folder.resolve() != folder or not (folder / ".git").exists():
        return {}
    if CREDENTIAL_FILE.search(f"{path}/"):
        worktree.left_out[f"{path}/"] = "credentials"
    elif user_git(folder)("rev-parse", "--git-dir", check=False):
        worktree.nested.append(f"{path}/")
    else:
        worktree.left_out[f"{path}/"] = "unreadable"
    head = user_git(folder)("rev-parse", "--quiet", "--verify", "HEAD", check=False)
    return {path: f"{SUBMODULE} {head}"} if head else {}


def _hashed(worktree: Worktree, paths: Iterable[str], in_index: Entries, write_to: Git | None = None) -> Entries:
    """The entries that `git add` would give these files."""
    entries, readable = Entries(), []
    for path in paths:
        entries[path], file = None, worktree.git.folder / path
        with suppress(FileNotFoundError, NotADirectoryError):
            info = file.lstat()
            is_file = stat.S_ISREG(info.st_mode)
            if is_file and (info.st_size > _MAX_HASHED or not os.access(file, os.R_OK)):
                stand_in = hashlib.new(worktree.object_format, f"{info.st_size} {info.st_mtime_ns}".encode())
                entries[path] = f"100644 {stand_in.hexdigest()}"
            elif is_file or stat.S_ISLNK(info.st_mode):
                readable.append(path)
    if not readable:
        return entries
    with TemporaryDirectory() as folder:
        config = worktree.git.config | {f"core.{key}": value for key, value in _OWN_INDEX.items()}
        git = Git(worktree.git.folder, worktree.git.env | {"GIT_INDEX_FILE": f"{folder}/index"}, config)
        if write_to:
            git = git.with_env(GIT_OBJECT_DIRECTORY=f"{write_to.folder}/objects").borrowing(worktree.objects)
        # Modes and line ends depend on the entry that is there already.
        git("update-index", "-z", "--index-info", stdin=[f"{in_index[p]}\t{p}" for p in readable if in_index.get(p)])
        options = ("--add", "--remove", "--replace", *([] if write_to else ["--info-only"]))
        git.for_paths(readable, "update-index", *options)
        return entries | git.index()


def _add_left_out(worktree: Worktree) -> None:
    git, left_out = worktree.git, worktree.left_out
    for path in git.records("ls-files", "-z", "--others", "--exclude-standard", "--ignored", "--directory"):
        if _IGNORED_DEPENDENCIES.search(path) or os.path.exists(git.folder / path / "pyvenv.cfg"):
            left_out[path] = "dependencies"
        elif CREDENTIAL_FILE.search(path):
            left_out[path] = "credentials"
    left_out |= dict.fromkeys(_overlooked_edits(worktree), "overlooked")
    for path, change in worktree.work.items():
        file = git.folder / path
        if change.new and file.is_file() and not file.is_symlink():
            if not os.access(file, os.R_OK):
                left_out[path] = "unreadable"
            elif file.stat().st_size > MAX_FILE:
                left_out[path] = "large"
    present = [*re.findall(r"\t([^\0]*)", worktree.index), *(path for path, c in worktree.work.items() if c.new)]
    left_out |= dict.fromkeys(filter(CREDENTIAL_FILE.search, present), "credentials")


def _overlooked_edits(worktree: Worktree) -> list[str]:
    """Edits that the user told git to overlook are often local secrets, so they stay out as they would of a commit."""
    flagged = worktree.listed("[a-zS]")
    present: Entries = {path: entry for path, entry in flagged.items() if os.path.lexists(worktree.git.folder / path)}
    on_disk = _hashed(worktree, present, present)
    return [path for path, entry in present.items() if on_disk[path] not in (entry, None)]


def _store(worktree: Worktree, store: Path) -> Layer:
    """Write the trees, and keep in `store` the objects that the commit lacks."""
    work = {path: change.new for path, change in worktree.work.items()}
    # A commit without `git add` would hold these versions, which are neither in HEAD nor on disk.
    only_staged = {path: c.new for path, c in worktree.staged.items() if path not in work or work[path] != c.new}
    withheld = [path for path in work if work[path] and worktree.left_out.get(path) not in (None, "overlooked")]
    layer = Layer("", worktree.head, None, worktree.objects, withheld, _not_checked_out(worktree))
    if not work and not only_staged:
        layer.tree = worktree.git("rev-parse", f"{worktree.base}^{{tree}}")
        return layer
    with scratch_git(worktree.object_format) as scratch:
        reader = scratch.borrowing(worktree.objects)
        work |= _write_blobs(worktree, withheld, scratch)
        layer.tree = write_tree(reader, worktree.base, work)
        layer.staged = write_tree(reader, layer.tree, only_staged) if only_staged else None
        keep_objects(reader, worktree.base, layer, store)
    return layer


def _write_blobs(worktree: Worktree, withheld: list[str], scratch: Git) -> Entries:
    """Those of the work that the user's repo lacks. Returns their entries, as a file may have changed meanwhile."""
    blobs = {path: change.new for path, change in worktree.work.items() if change.new and path not in withheld}
    ids = {path: entry.split()[1] for path, entry in blobs.items() if not entry.startswith(SUBMODULE)}
    held = _held(scratch.borrowing(worktree.objects), ids.values())
    new = [path for path in ids if ids[path] not in held]
    folder = worktree.git.folder
    if sum(os.lstat(folder / path).st_size for path in new) > MAX_TOTAL:
        raise FusionError(f"{folder} has over {MAX_TOTAL:,} uncommitted bytes. Ignore some, or check --dir.")
    in_index = {path: worktree.staged[path].new if path in worktree.staged else worktree.work[path].old for path in new}
    return _hashed(worktree, new, in_index, write_to=scratch)


def write_tree(reader: Git, base: str, entries: Entries) -> str:
    """`base` with these entries, in a scratch repo. Nothing is borrowed while the tree is written."""
    reader("read-tree", base)
    scratch = reader.borrowing()
    no_file = "0 " + "0" * len(base)
    removals_first = sorted(entries.items(), key=lambda item: item[1] is not None)
    scratch(
        "update-index", "-z", "--index-info", stdin=[f"{entry or no_file}\t{path}" for path, entry in removals_first]
    )
    return scratch("write-tree", "--missing-ok")


def keep_objects(reader: Git, base: str, layer: Layer, store: Path) -> None:
    wanted = set()
    for tree in filter(None, (layer.tree, layer.staged)):
        wanted.add(tree)
        for path, change in reader.differences("diff-tree", "-r", "-t", "--diff-filter=d", base, tree).items():
            mode, name = (change.new or "").split()
            if mode == "040000" or not (mode == SUBMODULE or path in layer.withheld or CREDENTIAL_FILE.search(path)):
                wanted.add(name)
    reader(
        "pack-objects",
        "--window=0",
        "--compression=1",
        f"{files.private_dir(store / 'pack')}/pack",
        stdin=_held(reader, wanted),
    )


def _held(git: Git, names: Iterable[str]) -> set[str]:
    """Those of the objects that the repo has."""
    lines = git("cat-file", "--batch-check=%(objectname)", stdin=names).splitlines()
    return {line for line in lines if " " not in line}


def _not_checked_out(worktree: Worktree) -> list[str]:
    """Each file that a sparse checkout lacks, or the highest folder above it that is missing too."""
    absent: list[str] = []
    for path in worktree.listed("[Ss]"):
        if absent and absent[-1].endswith("/") and path.startswith(absent[-1]):
            continue
        places = [*(path[: slash.end()] for slash in re.finditer("/", path)), path]
        absent += [place for place in places if not os.path.lexists(worktree.git.folder / place)][:1]
    return absent


def _carried(root: Path, pattern: str) -> list[str]:
    """A credential file is carried only by its exact name."""
    pattern = pattern.rstrip("/")
    matches = [match for match in root.glob(pattern) if match.parent.resolve() == match.parent]
    paths = [str(match.relative_to(root)) for match in matches]
    allowed = [path for path in paths if not re.search(r"(^|/)\.git(/|$)|^runs(/|$)|^\.$", path)]
    return [path for path in allowed if path == pattern or not CREDENTIAL_FILE.search(path)]


def refresh_drift(run: Run) -> list[str]:
    try:
        drift = changed_since(run, run.repo)
    except FusionError as error:
        note(f"Cannot tell what has changed since the freeze: {error}")
        return ["./"]
    if drift != run.load().drift:
        with run.edit() as status:
            status.drift = drift
    return drift


def changed_since(run: Run, root: Path) -> list[str]:
    """The paths at which `root` holds anything that the run did not freeze. Committing the work changes none."""
    snapshot = run.snapshot
    if snapshot.is_fetched or root == no_repo():  # only a remote can tell of the first, and the second stays empty
        return []
    if snapshot.end == STAGED:
        _, worktree = next(worktrees(root, index=_index_to_commit(STAGED)))
        return sorted(_unlike(worktree, run.objects(""), snapshot.layers[""].tree, worktree.staged))
    if snapshot.end:
        git = user_git(root).borrowing(run.objects(""))
        return sorted(git.differences("diff-tree", "-r", snapshot.layers[""].tree, commit(git, snapshot.end)))
    changed, missing = set(), dict(snapshot.layers)
    for prefix, worktree in worktrees(root):
        layer = missing.pop(prefix, None)
        paths = _differing(worktree, layer, run.objects(prefix)) if layer else {*worktree.work, *worktree.staged}
        changed |= {prefix + path for path in paths}
    # The outer tree names a submodule's commit, so only uncommitted work goes missing with a submodule.
    changed |= {prefix for prefix in missing if run.objects(prefix).exists()}
    own_folder = f"{run.path.relative_to(root)}/" if run.path.is_relative_to(root) else "/"
    return sorted(path for path in changed if not path.startswith(own_folder))


def _unlike(worktree: Worktree, store: Path, tree: str, changes: dict[str, Difference]) -> set[str]:
    """Where HEAD with these changes is not that tree."""
    git = worktree.git.borrowing(store if store.exists() else None)
    try:
        in_tree = git.differences("diff-tree", "-r", "--ignore-submodules=none", tree, worktree.base)
    except GitError as error:
        raise FusionError(f"{git.folder} does not hold the tree that was frozen ({tree[:12]}).") from error
    same = {path for path in in_tree.keys() & changes.keys() if in_tree[path].old == changes[path].new}
    return (in_tree.keys() | changes.keys()) - same


def _differing(worktree: Worktree, layer: Layer, store: Path) -> set[str]:
    differing = partial(_unlike, worktree, store)
    paths = differing(layer.tree, worktree.work)
    # The index and HEAD may still hold what they held at the freeze, but nothing else that differs from the work.
    for changes in (worktree.staged, {}) if worktree.staged or worktree.head != layer.head else ():
        unseen = differing(layer.tree, changes) - paths
        if layer.staged and unseen:
            unseen &= differing(layer.staged, changes)
        if unseen:
            unseen &= differing(layer.head or Worktree(worktree.git, layer.object_format).base, changes)
        paths |= unseen
    return paths
