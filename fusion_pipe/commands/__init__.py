"""One module for each command. Here are the arguments and inputs that several of them share."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fusion_pipe.errors import FusionError
from fusion_pipe.run import Run, own_runs, run_at
from fusion_pipe.util import files
from fusion_pipe.util.git import repo_root
from fusion_pipe.util.redact import CREDENTIAL_FILE

DECISIONS = ("consensus", "operator_decision", "ship", "revise", "degraded", "blocked")


def add_repo(parser: ArgumentParser) -> None:
    parser.add_argument("--dir", metavar="REPO", default=".", help="the repo (default: the current folder)")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("--run", metavar="DIR", help="the run (default: a new one for a task, else your latest)")
    add_repo(parser)


def add_timeout(parser: ArgumentParser) -> None:
    parser.add_argument("--timeout", metavar="SECONDS", help="for each call (default: 1800)")


def repo_of(args: Namespace) -> Path:
    return repo_root(Path(args.dir).resolve())


def folder_of(args: Namespace, repo: Path) -> str:
    """Where in the repo the user is."""
    folder = Path(args.dir).resolve()
    return str(folder.relative_to(repo)) if folder.is_relative_to(repo) else "."


def run_of(args: Namespace) -> Run:
    run = run_at(args.run) if args.run else next(own_runs(repo_of(args)), None)
    if not run:
        raise FusionError(
            f"you have no run in {repo_of(args)}. Start one with `fusion-pipe brief TASK`, or pass --run."
        )
    return run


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
    """Its path as participants are told it, and its text."""
    path = Path(os.path.abspath(folder.resolve() / name if os.path.lexists(folder / name) else name))
    target = path.resolve()
    if CREDENTIAL_FILE.search(str(path)) or CREDENTIAL_FILE.search(str(target)):
        raise FusionError(f"{name} is a credential file by its name. Put what is needed of it in the task.")
    if path.is_relative_to(repo) and not target.is_relative_to(repo):
        raise FusionError(f"{name} is a link that leads outside the repo. If you mean that file, name it directly.")
    label = path.relative_to(repo) if path.is_relative_to(repo) else path
    return str(label), files.decode(files.read_input(path), name)
