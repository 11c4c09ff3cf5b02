"""A copy's fingerprint, in which any write shows: a write moves the file's ctime, which no process can set back."""

import hashlib
import marshal
import os
import stat
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from fusion_pipe.util.git import private_git

_FACTS = attrgetter("st_mode", "st_size", "st_ctime_ns")


class Folder(NamedTuple):
    digest: bytes
    files: list[str]  # links included
    links: list[str]
    folders: list[str]


Fingerprint = dict[str, Folder]  # by path, ending in a slash; the top's is empty


def take(copy: Path, unchanged: Fingerprint | None = None) -> Fingerprint:
    found, pending = Fingerprint(), [""]
    while pending:
        prefix = pending.pop()
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            found[prefix] = (unchanged or {}).get(prefix) or _folder(copy, prefix)
            pending += [f"{prefix}{name}/" for name in found[prefix].folders]
    return found


def digest(fingerprint: Fingerprint) -> str:
    return hashlib.sha256(b"".join(folder.digest for folder in fingerprint.values())).hexdigest()


def paths(fingerprint: Fingerprint) -> list[str]:
    """Without git's own."""
    return [
        prefix + name for prefix, folder in fingerprint.items() if "/.git/" not in f"/{prefix}" for name in folder.files
    ]


def links(fingerprint: Fingerprint) -> list[str]:
    return [prefix + name for prefix, folder in fingerprint.items() for name in folder.links]


def apart_from(fingerprint: Fingerprint, changed: set[str]) -> Fingerprint:
    """The folders that writing those paths, and running git, leaves as they were."""
    above = {path[: index + 1] for path in changed for index, sign in enumerate(f"{path}/") if sign == "/"}
    above |= {"", *(f"{path}/" for path in changed)}
    return {
        prefix: folder
        for prefix, folder in fingerprint.items()
        if prefix not in above and not prefix.startswith(".git/")
    }


def _folder(copy: Path, prefix: str) -> Folder:
    """This runs for every file after every round, so the loop over them is left to C."""
    descriptor = os.open(f"{copy}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)
    try:
        names = sorted(os.listdir(descriptor))
        facts: list[Any] = [*map(_FACTS, map(partial(os.lstat, dir_fd=descriptor), names))]
    finally:
        os.close(descriptor)
    folders, linked = list[str](), list[str]()
    for place in [place for place, fact in enumerate(facts) if not stat.S_ISREG(fact[0])]:
        if stat.S_ISDIR(mode := facts[place][0]):
            facts[place] = mode  # a folder's own times move with every passing lock file
            folders.append(names[place])
        elif stat.S_ISLNK(mode):
            linked.append(names[place])
    if f"/{prefix}".endswith("/.git/") and "index" in names:  # even `git diff` rewrites it
        facts[names.index("index")] = private_git((copy / prefix).parent)(
            "ls-files", "-z", "-v", "--stage", check=False
        )
    content = marshal.dumps((names, facts), 2)  # later versions depend on which objects are shared
    other_names = sorted({*names} - {*folders}) if folders else names
    return Folder(hashlib.sha256(content).digest(), other_names, linked, folders)
