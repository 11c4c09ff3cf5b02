"""Freezing the user's tree: what it takes to build a copy of it later.

A snapshot has a layer for the repo and one for each repo inside it. A layer is a commit, whose objects stay in
the user's repo, and the files that differ from it, which are stored with the run.
"""

import hashlib
import os
import re
import stat
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.git import private_git, records, user_git
from fusion_pipe.base.redact import CREDENTIAL_FILE

MAX_FILE, MAX_TOTAL = 10_000_000, 1_000_000_000  # bytes of uncommitted content
LINK, SUBMODULE = "120000", "160000"
_DEPENDENCIES = re.compile(r"(?:.*?/)??(?:node_modules|\.venv|venv|\.tox|bower_components)/", re.S)
_IGNORED_DEPENDENCIES = re.compile(r"(^|/)(vendor|target|Pods|deps)/$")
_EARLIER_RUN = re.compile(r"(^|/)runs/\d{8}-\d{6}(-\d+)?/")


@dataclass
class _Scan:
    root: Path
    store: zipfile.ZipFile | None
    layers: dict[str, Json] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # path: why
    stored: set[str] = field(default_factory=set)
    size: int = 0


def freeze(root: Path, store: Path, carry: list[str], commit: str | None = None) -> Json:
    """The tree as it is, or as it is in `commit`."""
    with zipfile.ZipFile(store, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        scan = _Scan(root, archive)
        _add_layer(scan, "")
    if commit:
        scan.layers = {"": scan.layers[""] | {"head": commit, "changed": {}, "absent": []}}
        scan.left_out = {path: why for path, why in scan.left_out.items() if why in ("credentials", "dependencies")}
    carried = sorted({path for pattern in carry for path in _carried(root, pattern)})
    kept_out = {path: why for path, why in scan.left_out.items() if path.rstrip("/") not in carried}
    return {"layers": scan.layers, "left_out": kept_out, "carry": carried}


def layers(root: Path) -> dict[str, Json]:
    """The tree as it is now, with nothing stored."""
    scan = _Scan(root, None)
    _add_layer(scan, "")
    return scan.layers


def raw_diff(output: str) -> list[tuple[str, str | None, str | None]]:
    """(path, before, after), each side as "mode blob" or None."""
    parts, changes = records(output), []
    for header, path in zip(parts[::2], parts[1::2], strict=True):
        old_mode, new_mode, old, new, _ = header[1:].split()
        sides = [f"{mode} {blob}" if int(mode) else None for mode, blob in ((old_mode, old), (new_mode, new))]
        changes.append((path, sides[0], sides[1]))
    return changes


def _add_layer(scan: _Scan, prefix: str) -> None:
    folder = scan.root / prefix
    layer: Json = {"objects": None, "head": None, "format": "sha1", "shallow": "", "changed": {}, "absent": []}
    if (folder / ".git").exists():
        with ThreadPoolExecutor() as pool:
            others, index = (
                pool.submit(_others, scan, folder),
                pool.submit(user_git, folder, "ls-files", "-z", "-t", "--stage"),
            )
            layer |= _history(folder)
            differing = _differing(folder, layer["head"]) if layer["head"] else []
            candidates = _tracked(scan, prefix, layer, index.result(), differing)
        untracked, ignored = others.result()
    else:
        with tempfile.TemporaryDirectory() as empty:  # lends git's reading of .gitignore to a plain folder
            private_git(Path(empty), "init", "--bare", "--template=")
            (untracked, ignored), candidates = _others(scan, folder, f"--git-dir={empty}"), {}
    scan.layers[prefix] = layer
    for path in ignored:
        if CREDENTIAL_FILE.search(path):
            scan.left_out[prefix + path] = "credentials"
        elif _DEPENDENCIES.fullmatch(path) or _IGNORED_DEPENDENCIES.search(path):
            scan.left_out[prefix + path] = "dependencies"
    for path in untracked:
        if dependencies := _DEPENDENCIES.match(path):
            scan.left_out[prefix + dependencies[0]] = "dependencies"
        elif path.endswith("/"):
            _add_inner_repo(scan, prefix + path)
        elif not _kept_out(scan, prefix + path):
            candidates.setdefault(path, None)
    for path, committed in candidates.items():
        entry = _entry(scan, prefix + path, layer["format"], committed)
        if entry != committed:
            layer["changed"][path] = entry


def _others(scan: _Scan, folder: Path, *options: str) -> tuple[list[str], list[str]]:
    """The untracked paths and, for a snapshot that is stored, the ignored ones."""
    command = (*options, "ls-files", "-z", "--others", "--exclude-standard")
    ignored = user_git(folder, *command, "--ignored", "--directory") if scan.store else ""
    return records(user_git(folder, *command)), records(ignored)


def _history(folder: Path) -> Json:
    facts = user_git(folder, "rev-parse", "--show-object-format", "--git-common-dir").removesuffix("\n")
    algorithm, _, common = facts.partition("\n")
    shallow = folder / common / "shallow"
    return {
        "objects": str((folder / common / "objects").resolve()),
        "head": user_git(folder, "rev-parse", "--quiet", "--verify", "HEAD", check=False).strip() or None,
        "format": algorithm,
        "shallow": shallow.read_text() if shallow.exists() else "",
    }


def _differing(folder: Path, head: str) -> list[tuple[str, str | None, str | None]]:
    # Comparing would run the clean filters that the repo names.
    filters = records(user_git(folder, "config", "-z", "--name-only", "--get-regexp", r"^filter\.", check=False))
    command = ("diff-index", "-z", "--ignore-submodules", head, "--")
    return raw_diff(user_git(folder, *command, config=dict.fromkeys(filters, "")))


def _tracked(
    scan: _Scan, prefix: str, layer: Json, index: str, differing: list[tuple[str, str | None, str | None]]
) -> dict[str, str | None]:
    """The tracked files that may differ from the commit, each with its committed entry."""
    folder, index = scan.root / prefix, f"\0{index}"

    def paths(header: str) -> list[str]:
        return re.findall(rf"\0{header}[^\t]*\t([^\0]*)", index)

    for path in (submodules := paths(f". {SUBMODULE}")):
        _add_inner_repo(scan, f"{prefix}{path}/")
    # To tell what has drifted, only the files that differ matter.
    named = {*(paths("") if scan.store or not layer["head"] else (path for path, _, _ in differing))} - {*submodules}
    absent = {path for path in named if is_private(prefix + path) and _kept_out(scan, prefix + path)}
    absent.update(path for path in paths("S") if path not in submodules and not os.path.lexists(folder / path))
    layer["absent"] = sorted(absent)
    candidates: dict[str, str | None] = {} if layer["head"] else dict.fromkeys(sorted(named - absent))
    for path, committed, now in differing:
        if now is None or path in absent:
            layer["changed"][path] = None
        else:
            candidates[path] = committed
    return candidates


def _add_inner_repo(scan: _Scan, prefix: str) -> None:
    folder = scan.root / prefix
    if folder.resolve() == folder and (folder / ".git").exists() and not _kept_out(scan, prefix):
        if user_git(folder, "rev-parse", "--git-dir", check=False):
            _add_layer(scan, prefix)
        else:
            scan.left_out[prefix] = "unreadable"


def is_private(path: str) -> bool:
    return bool(CREDENTIAL_FILE.search(path) or ("runs/" in path and _EARLIER_RUN.search(path)))


def _kept_out(scan: _Scan, path: str) -> bool:
    if CREDENTIAL_FILE.search(path):
        scan.left_out[path] = "credentials"
    return is_private(path)


def _entry(scan: _Scan, path: str, algorithm: str, committed: str | None) -> str | None:
    """The file as git would list it, "mode blob". It is stored if it is not the committed one."""
    file = scan.root / path
    try:
        info = file.lstat()
        if stat.S_ISLNK(info.st_mode):
            mode, content = LINK, os.readlink(os.fsencode(file))
        elif not stat.S_ISREG(info.st_mode):
            return None
        elif info.st_size > MAX_FILE:
            if committed and committed.endswith(user_git(scan.root, "hash-object", "--no-filters", "--", path).strip()):
                return committed
            scan.left_out[path] = "large"
            return None
        else:
            mode, content = "100755" if info.st_mode & stat.S_IXUSR else "100644", file.read_bytes()
    except OSError:
        scan.left_out[path] = "unreadable"
        return None
    blob = hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content)).hexdigest()
    if scan.store and f"{mode} {blob}" != committed and blob not in scan.stored:
        scan.size += len(content)
        if scan.size > MAX_TOTAL:
            raise FusionError(f"{scan.root} has over {MAX_TOTAL:,} uncommitted bytes. Ignore some, or check --dir.")
        scan.store.writestr(blob, content)
        scan.stored.add(blob)
    return f"{mode} {blob}"


def _carried(root: Path, pattern: str) -> list[str]:
    """A credential file is carried only by its exact name."""
    pattern = pattern.rstrip("/")
    matches = [match for match in root.glob(pattern) if match.parent.resolve() == match.parent]
    paths = [str(match.relative_to(root)) for match in matches]
    allowed = [path for path in paths if not re.search(r"(^|/)\.git(/|$)|^runs(/|$)|^\.$", path)]
    return [path for path in allowed if path == pattern or not CREDENTIAL_FILE.search(path)]
