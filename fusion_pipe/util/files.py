"""Reading users' files, writing ours, and locks."""

import fcntl
import hashlib
import json
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from fusion_pipe.errors import FusionError

Json = dict[str, Any]  # other people's JSON; ours has typed records
MAX_INPUT = 8_000_000


def user_dir(variable: str, default: str) -> Path:
    chosen = os.environ.get(variable, "")
    return Path(chosen) if os.path.isabs(chosen) else Path.home() / default


def cache_dir() -> Path:
    return (user_dir("XDG_CACHE_HOME", ".cache") / "fusion-pipe").resolve()


def state_dir() -> Path:
    return user_dir("XDG_STATE_HOME", ".local/state") / "fusion-pipe"


def safe_path() -> str:
    """With `.` on PATH, a repo could supply its own `git` or `claude`."""
    return os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))


def sha256(data: bytes | str) -> str:
    return hashlib.sha256(data.encode(errors="surrogateescape") if isinstance(data, str) else data).hexdigest()


def digest(value: object) -> str:
    return sha256(json.dumps(msgspec.to_builtins(value), sort_keys=True))


def read_input(path: str | Path, limit: int = MAX_INPUT) -> bytes:
    """A file that the user named; `-` is stdin."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise FusionError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > limit:
        raise FusionError(f"{path} is over the limit of {limit:,} bytes. Shorten it.")
    return data


def decode(data: bytes, name: object) -> str:
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    raise FusionError(f"{name} is not UTF-8 text. Save it as UTF-8.")


def private_dir(path: Path) -> Path:
    """Make `path` and its missing parents, for their owner alone."""
    if not path.is_dir():
        private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def write(path: Path, data: bytes | str) -> None:
    """Readers see the old file or the new one, even after a kill or a full disk."""
    partial = f"{private_dir(path.parent)}/.{os.urandom(6).hex()}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data.encode(errors="replace") if isinstance(data, str) else data)
        os.replace(partial, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(partial)
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def write_json(path: Path, value: object) -> None:
    # Python's encoder, since msgspec's refuses the file names that are not UTF-8.
    write(path, json.dumps(msgspec.to_builtins(value), indent=1) + "\n")


def remove(folder: Path) -> None:
    """Delete a folder of ours, including what a participant made read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        folder.chmod(stat.S_IRWXU)
        for child in folder.iterdir():
            remove(child)
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Hold the lock on a folder, made if need be. The kernel frees it when its holders die."""
    while True:
        with suppress(FileNotFoundError):  # its last holder may be deleting it
            descriptor = os.open(private_dir(folder), os.O_RDONLY)
            held = _flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if not held or (folder.exists() and os.path.samestat(os.fstat(descriptor), folder.stat())):
                break
            os.close(descriptor)
    try:
        yield held
    finally:
        os.close(descriptor)


def evict(cache: Path, keep: int) -> None:
    """Delete the cache's idle folders beyond the `keep` that were used last."""
    for folder in sorted(cache.glob("*"), key=_last_used, reverse=True)[keep:]:
        with locked(folder, wait=False) as is_idle:
            if is_idle:
                remove(folder)


def _last_used(folder: Path) -> float:
    return folder.stat().st_mtime if folder.exists() else 0


def is_locked(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return False
    try:
        return not _flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    finally:
        os.close(descriptor)


def _flock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation)
    except BlockingIOError:
        return False
    return True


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
