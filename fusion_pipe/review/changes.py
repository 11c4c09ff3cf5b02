"""What changed between a base and the frozen tree, file by file."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from fusion_pipe import workspace
from fusion_pipe.run import Run
from fusion_pipe.run.status import Layer
from fusion_pipe.util import redact
from fusion_pipe.util.git import SUBMODULE, Git, GitError, scratch_git, user_git
from fusion_pipe.workspace import MAX_FILE, history

_KINDS = {"A": "added", "D": "deleted", "M": "modified", "T": "changed in type", "R": "renamed"}
_WITHHELD = {"credentials": "a credential file", "large": "large", "unreadable": "unreadable"}
BINARY = "binary"
_EXECUTABLE = "100755"
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_WIDE_CONTEXT = 12  # lines


class Change(Struct):
    path: str
    kind: str
    old_path: str
    patch: str = ""
    wide_patch: str = ""  # the same, with more context
    is_since: bool = False  # it starts from an earlier review's work, and not from the base
    summary: str = ""  # shown in place of the patch
    submodule_was: str | None = None  # if it is a submodule now: the commit that it had, or ""
    not_shown: str | None = None  # why; with a patch, that shows only a part of the change


class Row(NamedTuple):
    """A line of a patch, with the numbers that the old and the new version have reached there."""

    old: int
    new: int
    text: str


def rows(patch: str) -> Iterator[Row]:
    old, new, is_in_hunk = 0, 0, False
    for text in patch.split("\n"):
        if header := _HUNK.match(text):
            old, new, is_in_hunk = int(header[1]), int(header[2]), True
        is_in_hunk = is_in_hunk and not text.startswith("diff --git ")
        if is_in_hunk and text:
            yield Row(old, new, text)
            old += text.startswith((" ", "-"))
            new += text.startswith((" ", "+"))


def bases(run: Run, base: str | None) -> dict[str, str | None]:
    """For each layer, the commit to compare with. A nested repo's is the one that the base around it points to."""
    layers = run.snapshot.layers
    found = {"": layers[""].head if base is None else base or None}
    for prefix in sorted(layers.keys() - {""}):
        outer = max((other for other in found if prefix.startswith(other)), key=len)
        name = f"{found[outer]}:{prefix.removeprefix(outer)[:-1]}"
        pinned = user_git(run.repo / outer)("rev-parse", "-q", "--verify", name, check=False) if found[outer] else ""
        is_there = pinned and user_git(run.repo / prefix)("cat-file", "-t", pinned, check=False) == "commit"
        # A repo that the base does not have is new as a whole, and is named by its commit like any added submodule.
        found[prefix] = pinned if is_there else layers[prefix].head
    return found


def of_work(run: Run, commits: dict[str, str | None]) -> list[Change]:
    layers = sorted(run.snapshot.layers.items())
    found = [change for prefix, layer in layers for change in _between(run, prefix, layer, commits[prefix], layer.tree)]
    for change in found:
        # A submodule's own changes are shown only where its old commit is at hand.
        if change.submodule_was is not None and commits.get(f"{change.path}/") != change.submodule_was:
            change.not_shown = "what is inside this repo"
    return found


def of_index(run: Run) -> list[Change]:
    """From the work to what is staged, where that is neither committed nor on disk."""
    layers = [(prefix, layer) for prefix, layer in sorted(run.snapshot.layers.items()) if layer.staged]
    return [
        change for prefix, layer in layers for change in _between(run, prefix, layer, layer.tree, layer.staged or "")
    ]


def since(earlier: Run, run: Run) -> list[Change]:
    """From the work that the earlier run froze to this run's."""
    before, found = earlier.snapshot.layers, []
    for prefix in sorted(run.snapshot.layers.keys() & before.keys()):
        layer, stores = run.snapshot.layers[prefix], (before[prefix].objects, earlier.objects(prefix))
        try:
            found += _between(run, prefix, layer, before[prefix].tree, layer.tree, stores)
        except GitError:  # the earlier commit was amended and pruned, so what has changed is not known
            return []
    return found


def _between(
    run: Run, prefix: str, layer: Layer, old: str | None, new: str, more_objects: Iterable[str | Path | None] = ()
) -> list[Change]:
    """In a scratch repo, where no attribute or setting of the user's repo can pass a change off as binary."""
    with scratch_git(layer.object_format) as scratch:
        stores = (layer.objects, run.objects(prefix), *more_objects)
        git = scratch.borrowing(*(store for store in stores if store and Path(store).exists()))
        old = old or workspace.Worktree(git, layer.object_format).base
        differences = git.differences("diff-tree", "-r", old, new)
        sides = {path: (change.old, change.new) for path, change in differences.items()}
        withheld = _withheld(run, prefix, layer, sides)
        why_not, secrets = _inspect(git, {path: pair for path, pair in sides.items() if path not in withheld})
        hidden = withheld | why_not
        shown = {path: pair[1] for path, pair in sides.items() if path not in hidden}
        found = _patches(git, old, workspace.write_tree(git, old, shown), prefix, secrets) if shown else []
    for change in found:
        change.submodule_was = _old_commit(*sides[change.path.removeprefix(prefix)])
    found += [Change(prefix + p, _KINDS[differences[p].letter], prefix + p, not_shown=why) for p, why in hidden.items()]
    return sorted(found, key=lambda change: change.path)


def _old_commit(old: str | None, new: str | None) -> str | None:
    return (old or "")[7:] if (new or "").startswith(SUBMODULE) else None


def _withheld(run: Run, prefix: str, layer: Layer, paths: Collection[str]) -> dict[str, str]:
    """By path, why its content was never stored."""
    left_out = run.snapshot.left_out  # it lacks what `carry:` brings into the copy all the same
    found = {path: _WITHHELD[left_out.get(prefix + path, "large")] for path in layer.withheld if path in paths}
    return found | {path: _WITHHELD["credentials"] for path in paths if redact.CREDENTIAL_FILE.search(path)}


def _inspect(git: Git, sides: dict[str, tuple[str | None, str | None]]) -> tuple[dict[str, str], redact.Secrets]:
    """By path, why a file cannot be shown. And the credentials in the rest, which a hunk alone may not give away."""
    blobs = {entry[7:] for pair in sides.values() for entry in pair if entry and not entry.startswith(SUBMODULE)}
    unfit, secrets = _read_blobs(git, blobs)
    reasons = {path: _why_not_shown(old, new, unfit) for path, (old, new) in sides.items()}
    return {path: why for path, why in reasons.items() if why}, secrets


def _why_not_shown(old: str | None, new: str | None, unfit: dict[str, str]) -> str | None:
    of_old, of_new = unfit.get((old or "")[7:]), unfit.get((new or "")[7:])
    if of_new == BINARY and ((old and not of_old) or (new or "").startswith(_EXECUTABLE)):
        return "binary, but executable or text until now"  # a script runs even with stray bytes at its end
    if new and of_old == BINARY:  # text that replaces a binary file is still shown
        return of_new
    return of_new or of_old


def _read_blobs(git: Git, blobs: set[str]) -> tuple[dict[str, str], redact.Secrets]:
    described = (line.split() for line in git("cat-file", "--batch-check", stdin=blobs).splitlines())
    sizes = {words[0]: int(words[2]) for words in described if len(words) == 3}
    unfit = dict.fromkeys(blobs - sizes.keys(), "unreadable")
    unfit |= {name: "large" for name, size in sizes.items() if size > MAX_FILE}
    values = set()
    for name, _, content in history.contents(git, {name: size for name, size in sizes.items() if name not in unfit}):
        if _is_binary(content):
            unfit[name] = BINARY
        else:
            text = content.decode("latin-1")
            values |= {text[start:end] for start, end, _ in redact.find(text) if end - start >= 16}
    return unfit, redact.Secrets(tuple(sorted(values, key=len, reverse=True)))


def _is_binary(content: bytes) -> bool:
    """Not text in any encoding. A source file can hold a stray NUL, but not control bytes all through."""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" not in content:
        return False
    if min(content[0::2].count(0), content[1::2].count(0)) == 0 and content.count(0) > len(content) / 4:
        return False  # UTF-16 with no mark
    try:
        content.decode()
    except UnicodeDecodeError:
        controls = len(content) - len(content.translate(None, bytes([*range(9), *range(14, 27), *range(28, 32)])))
        return controls > len(content) / 20
    return False


def _patches(git: Git, old: str, new: str, prefix: str, secrets: redact.Secrets) -> list[Change]:
    diff = ("-c", "core.quotePath=false", "diff-tree", "-r", "--find-renames", old, new)
    listing = iter(git.records(*diff, "--name-status", "-z"))
    as_text = (*diff, "--text", "--full-index", f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
    usual, wide = (_by_file(git.raw(*as_text, f"--unified={context}")) for context in (3, _WIDE_CONTEXT))
    found = []
    for letters, patch, wide_patch in zip(listing, usual, wide, strict=True):
        old_path = next(listing)
        path = next(listing) if letters[0] == "R" else old_path
        change = Change(prefix + path, _KINDS[letters[0]], prefix + old_path)
        change.patch, change.wide_patch = _readable(patch, secrets), _readable(wide_patch, secrets)
        added = b"".join(re.findall(rb"(?m)^\+.*", patch.partition(b"\n@@")[2]))
        if added.count(0) > max(4, len(added) / 4):  # as in UTF-16
            change.patch, change.not_shown = "", "it is not UTF-8"
        elif added.decode(errors="replace") != added.decode(errors="ignore"):
            change.not_shown = "its bytes that are not UTF-8"
        found.append(change)
    return found


def _by_file(output: bytes) -> list[bytes]:
    pieces = re.split(rb"(?m)^(?=diff --git )", output)[1:]
    # A change of type comes as two patches under one header.
    return [b"".join(same) for _, same in groupby(pieces, key=lambda piece: piece.partition(b"\n")[0])]


def _readable(patch: bytes, secrets: redact.Secrets) -> str:
    text = re.sub(r"(?m)^index \w+\.\.\w+.*\n", "", patch.decode(errors="backslashreplace"), count=1)
    return redact.without_known(text, secrets).replace("\0", "\u2400")
