"""Running git so that it neither writes to the user's repo nor runs anything that a repo names."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from fusion_pipe.base.errors import FusionError

_SAFE_CONFIG = {"core.fsmonitor": "false", "core.hooksPath": os.devnull, "safe.bareRepository": "all"}
_SAFE_ENV = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_REPLACE_OBJECTS": "1",
}
_INHERITED = ("GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


def user_git(folder: Path, *args: str, config: Mapping[str, str] = {}, check: bool = True) -> str:
    """For reading the user's repo, with the user's configuration, since that says what is ignored."""
    return _git(folder, ("--work-tree=.", *args), config, {}, (), check)


def private_git(folder: Path, *args: str, paths: Iterable[str] = (), check: bool = True) -> str:
    """For a repo of ours, with no configuration but its own. `paths` go to stdin."""
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return _git(folder, args, {"checkout.workers": "0"}, isolated, paths, check)


def records(output: str) -> list[str]:
    """The parts of `-z` output."""
    return output.split("\0")[:-1]


def repo_root(folder: Path) -> Path:
    """The top of the repo that `folder` is in, or `folder` itself if no repo tracks it."""
    if not folder.is_dir():
        raise FusionError(f"{folder} is not a folder. Check --dir.")
    root = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)
    if root != folder and user_git(root, "check-ignore", "--", f"./{folder.relative_to(root)}", check=False):
        return folder
    return root


def _git(
    folder: Path, args: Iterable[str], config: Mapping[str, str], env: dict[str, str], paths: Iterable[str], check: bool
) -> str:
    settings = {**_SAFE_CONFIG, **config}
    env = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name in _INHERITED} | env
    env |= {**_SAFE_ENV, "GIT_CEILING_DIRECTORIES": str(folder.parent), "GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    stdin = os.fsencode("".join(f"{path}\0" for path in paths))
    try:
        ran = subprocess.run(["git", "-C", str(folder), *args], input=stdin, capture_output=True, env=env)
    except FileNotFoundError as error:
        raise FusionError("git was not found. Install git 2.32 or newer.") from error
    if check and ran.returncode:
        raise FusionError(f"git failed in {folder}: {os.fsdecode(ran.stderr).strip()[-600:]}")
    return os.fsdecode(ran.stdout)
