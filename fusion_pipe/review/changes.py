"""What changed between a base and the frozen tree, file by file."""

import re
import tempfile
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.git import private_git, records, user_git
from fusion_pipe.frozen import checkout

_KINDS = {"A": "added", "D": "deleted", "M": "modified", "T": "changed in type", "R": "renamed"}


@dataclass(frozen=True)
class Change:
    path: str
    kind: str
    old_path: str
    patch: str

    @property
    def is_binary(self) -> bool:
        return bool(re.search(r"(?m)^Binary files ", self.patch))


def commit(repo: Path, name: str) -> str:
    found = user_git(repo, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", check=False)
    if not found:
        raise FusionError(f"'{name}' is no commit in {repo}. Check the name, or fetch it; a task goes before --diff.")
    return found.strip()


def resolve(repo: Path, spec: str) -> tuple[str | None, str | None]:
    """The base, or None for the current commit; and for a range, the name of its end."""
    if not spec:
        return None, None
    start, dots, end = re.fullmatch(r"(.*?)(?:(\.\.\.?)(.*))?", spec, re.S).groups()  # type: ignore[union-attr]
    ends = commit(repo, start or "HEAD"), commit(repo, end or "HEAD")
    if not (base := user_git(repo, "merge-base", *ends, check=False).strip()):
        raise FusionError(f"'{spec}' has no merge base here. In a shallow clone, run: git fetch --unshallow")
    return base, (end or "HEAD") if dots else None


def bases(copy: Path, snapshot: Json, base: str | None) -> dict[str, str | None]:
    """For each layer, the commit to compare with. A submodule's is the one that the outer base points to."""
    layers = snapshot["layers"]
    found = {"": base or layers[""]["head"]}
    for prefix in layers.keys() - {""}:
        pinned = found[""] and private_git(
            copy, "rev-parse", "-q", "--verify", f"{found['']}:{prefix[:-1]}", check=False
        )
        there = pinned and private_git(copy / prefix, "cat-file", "-t", pinned.strip(), check=False) == "commit\n"
        found[prefix] = pinned.strip() if pinned and there else layers[prefix]["head"]
    return found


def between(copy: Path, snapshot: Json, commits: dict[str, str | None]) -> list[Change]:
    layers = sorted(snapshot["layers"].items())
    return [change for prefix, layer in layers for change in _of_layer(copy, prefix, layer, commits[prefix])]


def _of_layer(copy: Path, prefix: str, layer: Json, base: str | None) -> list[Change]:
    """Staged in a scratch repo, so that the frozen copy stays as it is."""
    with tempfile.TemporaryDirectory() as folder:
        scratch, tree = Path(folder), f"--work-tree={copy / prefix}"
        private_git(scratch, "init", "--template=", f"--object-format={layer['format']}")
        # A repo's own attributes could pass a change off as binary.
        files.write(scratch / ".git/info/attributes", "* !diff -filter\n")
        if layer["head"]:
            checkout.borrow_objects(scratch, layer["objects"])
            private_git(scratch, "read-tree", layer["head"])
            (scratch / checkout.ALTERNATES).unlink()  # or git would touch the user's object for a file that it has
        gone = [path for path, entry in layer["changed"].items() if not entry]
        private_git(scratch, "update-index", "--force-remove", "-z", "--stdin", paths=gone)
        stage = ("-C", str(copy / prefix), f"--git-dir={scratch}/.git", tree, "update-index", "--add", "--replace")
        private_git(scratch, *stage, "-z", "--stdin", paths=layer["changed"].keys() - gone)
        if layer["objects"]:
            checkout.borrow_objects(scratch, layer["objects"])
        diff = ("-c", "core.quotePath=false", "diff", "--cached", "--find-renames", *([base] if base else []))
        listing = iter(records(private_git(scratch, *diff, "--name-status", "-z")))
        text = private_git(scratch, *diff, f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
    pieces = re.split(r"(?m)^(?=diff --git )", text)[1:]
    # A change of type comes as two patches under one header.
    patches = ["".join(same) for _, same in groupby(pieces, key=lambda piece: piece.partition("\n")[0])]
    found = []
    for letters, patch in zip(listing, patches, strict=True):
        old = next(listing)
        new = next(listing) if letters[0] == "R" else old
        found.append(Change(prefix + new, _KINDS[letters[0]], prefix + old, patch))
    return found
