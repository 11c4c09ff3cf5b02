"""Running git so that it neither writes to the user's repo nor runs anything that a repo names."""

import os
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec import Struct

from fusion_pipe.errors import FusionError

LINK, SUBMODULE = "120000", "160000"  # modes in a tree
Entries = dict[str, str | None]  # by path: "MODE ID" as in a tree, or None where there is no file

_SAFE_CONFIG = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.useReplaceRefs": "false",
    "safe.bareRepository": "all",
}
_SAFE_ENV = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
}
_INHERITED = ("GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class GitError(FusionError):
    def __init__(self, folder: Path, stderr: str) -> None:
        super().__init__(f"git failed in {folder}: {stderr}")
        self.stderr = stderr


class Difference(NamedTuple):
    old: str | None
    new: str | None
    letter: str  # git's, such as M for modified


class Git(Struct, frozen=True):
    folder: Path
    env: dict[str, str]
    config: dict[str, str]

    def raw(self, *args: str, stdin: bytes = b"", check: bool = True) -> bytes:
        settings = _SAFE_CONFIG | self.config
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or name in _INHERITED}
        env |= {"GIT_CEILING_DIRECTORIES": str(self.folder.parent), "GIT_CONFIG_COUNT": str(len(settings))}
        for number, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        argv = ["git", "-C", str(self.folder), *args]
        try:
            ran = subprocess.run(argv, input=stdin, capture_output=True, env=env | _SAFE_ENV | self.env, umask=0o077)
        except FileNotFoundError as error:
            raise FusionError("git was not found. Install git 2.32 or newer.") from error
        if check and ran.returncode:
            raise GitError(self.folder, os.fsdecode(ran.stderr).strip()[-600:])
        return ran.stdout

    def __call__(self, *args: str, stdin: Iterable[str] = (), check: bool = True) -> str:
        """The output less its last newline. Items of `stdin` end in NUL if there is a `-z`, and else in a newline."""
        end = "\0" if "-z" in args else "\n"
        given = os.fsencode("".join(item + end for item in stdin))
        return os.fsdecode(self.raw(*args, stdin=given, check=check)).removesuffix("\n")

    def for_paths(self, paths: Collection[str], *args: str) -> None:
        """With no paths git is not started, since it would read and write the whole index for nothing."""
        if paths:
            self(*args, "-z", "--stdin", stdin=paths)

    def records(self, *args: str, check: bool = True) -> list[str]:
        """The parts of `-z` output."""
        return self(*args, check=check).split("\0")[:-1]

    def differences(self, command: str, *args: str) -> dict[str, Difference]:
        """The output of `diff-tree`, `diff-index` or `diff-files`, by path."""
        parts, found = self.records(command, "-z", "--raw", *args), {}
        for header, path in zip(parts[::2], parts[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, letter = header[1:].split()
            old = f"{old_mode} {old_id}" if int(old_mode) else None
            new = f"{new_mode} {new_id}" if int(new_mode) else None
            found[path] = Difference(old, new, letter)
        return found

    def index(self) -> dict[str, str]:
        listing = (record.partition("\t") for record in self.records("ls-files", "-z", "--stage"))
        return {path: header.rpartition(" ")[0] for header, _, path in listing}

    def with_env(self, **env: str) -> Git:
        return Git(self.folder, self.env | env, self.config)

    def borrowing(self, *stores: str | Path | None) -> Git:
        """The same repo, which also reads these folders of objects."""
        # Quoted as in C, since a path may hold a colon or a newline.
        quoted = ("".join(f"\\{byte:03o}" for byte in os.fsencode(store)) for store in stores if store)
        return self.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=":".join(f'"{path}"' for path in quoted))


def user_git(folder: Path) -> Git:
    """For reading the user's repo, with the user's configuration, since that says what is ignored."""
    return Git(folder, {"GIT_WORK_TREE": "."}, {})


def private_git(folder: Path) -> Git:
    """For a repo of ours, with no configuration but its own."""
    return Git(folder, {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}, {"checkout.workers": "0"})


@contextmanager
def scratch_git(object_format: str) -> Iterator[Git]:
    """An empty, bare repo that is deleted afterwards."""
    with TemporaryDirectory() as folder:
        git = private_git(Path(folder))
        git("init", "--bare", "--template=", f"--object-format={object_format}")
        yield git


def repo_root(folder: Path) -> Path:
    """The top of the repo that `folder` is in, or `folder` itself if no repo tracks it."""
    if not folder.is_dir():
        raise FusionError(f"{folder} is not a folder. Check --dir.")
    root = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)
    if root != folder and user_git(root)("check-ignore", "--", f"./{folder.relative_to(root)}", check=False):
        return folder
    return root
