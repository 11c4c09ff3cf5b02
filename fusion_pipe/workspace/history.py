"""The history that a copy gets: what its commit reaches and nothing else, with credentials masked.

A masked object is left out, and a replace ref shows its masked twin in its place. So every commit keeps its id. The
result is cached as packs, each with what one commit reaches beyond the cached packs of its ancestors.
"""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct, field

from fusion_pipe.run.status import Layer
from fusion_pipe.util import files, redact
from fusion_pipe.util.git import Git, scratch_git
from fusion_pipe.workspace import MAX_FILE

MAX_OLD_BYTES = 256_000_000  # of the versions before a pack's commit; the oldest beyond that are left out
_BATCH_BYTES = 32_000_000
_MOST_PACKS, _MOST_REPOS = 32, 8
_SETTLED = 20  # commits; an ancestor this far back is likely to outlive amends and rebases
_LEFT_OUT = b"fusion-pipe left this version out: it is a credential file, very large or very old.\n"


class Pack(Struct):
    needs: list[str]  # the commits of the packs that hold the rest
    replaced: dict[str, str] = field(default_factory=dict)  # by object, its twin
    digests: set[str] = field(default_factory=set)  # of the credentials that were masked


def cache_dir() -> Path:
    return files.cache_dir() / "history"


def install(layer: Layer, git_dir: Path) -> Pack:
    """Give a new repo the history of the layer's commit. Returns what was masked in all of it."""
    whole = Pack([])
    if not (layer.head and layer.objects):
        return whole
    shallow_file = Path(layer.objects).with_name("shallow")
    shallow = shallow_file.read_bytes() if shallow_file.exists() else b""
    # A release that finds more credentials must not trust what an earlier one scanned.
    folder = (
        cache_dir() / files.digest([layer.objects, files.sha256(shallow + Path(redact.__file__).read_bytes())])[:32]
    )
    with files.locked(folder):
        os.utime(folder)
        if not (folder / layer.head / "pack.json").exists():
            _add_packs(layer, shallow, folder)
        for tip in (layer.head, *_read(folder / layer.head).needs):
            pack = _read(folder / tip)
            whole.replaced |= pack.replaced
            whole.digests |= pack.digests
            for file in (folder / tip).glob("pack-*"):
                shutil.copy(file, git_dir / "objects/pack")  # no hard link, through which a copy could write
    refs = (f"{twin} refs/replace/{name}\n" for name, twin in sorted(whole.replaced.items()))
    files.write(git_dir / "packed-refs", "".join(refs))
    files.write(git_dir / "HEAD", f"{layer.head}\n")
    if shallow:
        files.write(git_dir / "shallow", shallow)
    return whole


def _read(folder: Path) -> Pack:
    return msgspec.convert(json.loads((folder / "pack.json").read_text()), Pack)


def _add_packs(layer: Layer, shallow: bytes, folder: Path) -> None:
    assert layer.head
    files.evict(cache_dir(), _MOST_REPOS)
    if len(os.listdir(folder)) >= _MOST_PACKS:
        for old in folder.iterdir():
            files.remove(old)
    with scratch_git(layer.object_format) as scratch:
        files.write(scratch.folder / "shallow", shallow)
        git = scratch.borrowing(layer.objects)
        ancestors = git("rev-list", layer.head).split()
        needs = sorted({file.parent.name for file in folder.glob("*/pack.json")}.intersection(ancestors))
        if not needs and len(ancestors) > 5 * _SETTLED:
            _pack(git, ancestors[_SETTLED], [], folder / ancestors[_SETTLED])
            needs = [ancestors[_SETTLED]]
        _pack(git, layer.head, needs, folder / layer.head)


def _reached(git: Git, tip: str, needs: list[str]) -> tuple[list[str], dict[str, int], list[str]]:
    """All the objects for a pack; the size of each that must be scanned; and those that are left out unread."""
    listing = git.raw("rev-list", "--objects", "--missing=allow-any", tip, *(f"^{name}" for name in needs))
    form = "--batch-check=%(objectname) %(objecttype) %(objectsize) %(rest)"
    described = os.fsdecode(git.raw("cat-file", "--buffer", form, stdin=listing))
    current = set(git("ls-tree", "-r", "-z", tip).replace("\t", " ").split(" "))
    names, sizes, left_out, old_bytes = [], {}, [], 0
    for line in described.split("\n")[:-1]:  # newest first
        name, kind, size, path = line.split(" ", 3)
        names.append(name)
        is_old = kind == "blob" and name not in current
        old_bytes += min(int(size), MAX_FILE) if is_old else 0
        is_unfit = int(size) > MAX_FILE or (is_old and old_bytes > MAX_OLD_BYTES) or redact.CREDENTIAL_FILE.search(path)
        if kind == "blob" and is_unfit and int(size):
            left_out.append(name)
        elif kind != "tree":
            sizes[name] = int(size)
    return names, sizes, left_out


def _pack(git: Git, tip: str, needs: list[str], folder: Path) -> None:
    pack = Pack(needs)
    names, sizes, left_out = _reached(git, tip, needs)
    twins = dict.fromkeys(left_out, _stage(git, "blob", _LEFT_OUT)) if left_out else {}
    for name, kind, content in contents(git, sizes):
        if found := redact.masked_file(content):
            twins[name] = _stage(git, kind, found.content)
            pack.digests |= found.digests
    written = _write_objects(git, set(twins.values()))
    pack.replaced = {name: written[file] for name, file in twins.items()}
    files.remove(folder)
    kept = [*(name for name in names if name not in pack.replaced), *set(pack.replaced.values())]
    git("pack-objects", "--window=0", "--compression=1", f"{files.private_dir(folder)}/pack", stdin=kept)
    files.write_json(folder / "pack.json", pack)


def _stage(git: Git, kind: str, content: bytes) -> Path:
    """A file for `_write_objects`, since starting git for each object would take seconds in all."""
    files.write(file := git.folder / "twins" / kind / files.sha256(content), content)
    return file


def _write_objects(git: Git, staged: set[Path]) -> dict[Path, str]:
    ids: dict[Path, str] = {}
    for kind in {file.parent.name for file in staged}:
        same_kind = [file for file in staged if file.parent.name == kind]
        paths = (str(file.relative_to(git.folder)) for file in same_kind)
        written = git.borrowing()(
            "hash-object", "-w", "--no-filters", "--literally", "-t", kind, "--stdin-paths", stdin=paths
        )
        ids |= dict(zip(same_kind, written.split(), strict=True))
    return ids


def contents(git: Git, sizes: dict[str, int]) -> Iterator[tuple[str, str, bytes]]:
    """Each object's name, type and content, read in batches of bounded size."""
    batches: list[list[str]] = []
    room = 0
    for name, size in sizes.items():
        if size >= room:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(name)
        room -= size
    for batch in batches:
        output, position = git.raw("cat-file", "--batch", "--buffer", stdin="\n".join(batch).encode()), 0
        for name in batch:
            start = output.index(b"\n", position) + 1
            yield name, output[position:start].split()[1].decode(), output[start : start + sizes[name]]
            position = start + sizes[name] + 1
