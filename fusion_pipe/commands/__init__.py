"""One module for each command, with a `main(args)` that returns the exit code. Here: the arguments that they share."""

import os
from argparse import Namespace
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.git import repo_root
from fusion_pipe.base.redact import CREDENTIAL_FILE
from fusion_pipe.store import runs
from fusion_pipe.store.runs import Run


def repo_of(args: Namespace) -> Path:
    return repo_root(Path(args.dir).resolve())


def folder_of(args: Namespace, repo: Path) -> str:
    """Where in the repo the user is."""
    folder = Path(args.dir).resolve()
    return str(folder.relative_to(repo)) if folder.is_relative_to(repo) else "."


def run_of(args: Namespace) -> Run:
    return runs.at(args.run) if args.run else runs.latest(repo_of(args))


def own_run_of(args: Namespace) -> Run:
    run = run_of(args)
    run.require_own()
    return run


def text_of(what: str, given: str | None, file: str | None) -> str:
    """An input that comes as an argument or as a file."""
    if given is not None and file:
        raise FusionError(f"give the {what} as an argument or as a file, not both.")
    text = files.decode(files.read_input(file), file) if file else given or ""
    if not text.strip():
        raise FusionError(f"{file} is empty. Write the {what} in it." if file else f"no {what} was given. See --help.")
    return text


def named_file(name: str, folder: Path, repo: Path) -> tuple[str, str]:
    path = Path(os.path.abspath(folder.resolve() / name if os.path.lexists(folder / name) else name))
    target = path.resolve()
    if CREDENTIAL_FILE.search(str(path)) or CREDENTIAL_FILE.search(str(target)):
        raise FusionError(f"{name} is a credential file by its name. Put what is needed of it in the task.")
    if path.is_relative_to(repo) and not target.is_relative_to(repo):
        raise FusionError(f"{name} is a link that leads outside the repo. If you mean that file, name it directly.")
    label = path.relative_to(repo) if path.is_relative_to(repo) else path
    return str(label), files.decode(files.read_input(path), name)
