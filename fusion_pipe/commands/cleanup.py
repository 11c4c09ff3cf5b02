import os
from argparse import ArgumentParser, Namespace

from fusion_pipe.commands import add_run, own_run_of, repo_of
from fusion_pipe.errors import DONE, RUNNING, FusionError
from fusion_pipe.run import Run, is_run, own_runs, registry
from fusion_pipe.util import files
from fusion_pipe.util.text import counted, say
from fusion_pipe.workspace import copies


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--answers", action="store_true", help="delete whole runs: --run, or those --older-than")
    parser.add_argument("--older-than", metavar="DAYS", type=float, help="with --answers: your runs in this repo")
    add_run(parser)


def main(args: Namespace) -> int:
    has_age = args.older_than is not None
    if (has_age and not args.answers) or (args.answers and not (has_age or args.run)):
        raise FusionError("to delete answers, give --answers with --run DIR or with --older-than DAYS.")
    named = own_run_of(args) if args.run else None
    removed = copies.evict(0, only=named.id if named else "")
    deleted = _delete_runs(named, args) if args.answers else []
    if not named:
        for cache in ("history", "builds", "pulls"):
            files.evict(files.cache_dir() / cache, keep=0)
    _delete_orphaned_calls()
    say(
        args.json,
        {"copies": removed, "runs": deleted},
        f"Deleted {counted(removed, 'copy')} and {counted(len(deleted), 'run')}.",
    )
    return DONE


def _delete_runs(named: Run | None, args: Namespace) -> list[str]:
    if named and named.load().running:
        raise FusionError("that run is still going. `cancel` it first.", RUNNING)
    deleted = []
    for run in [named] if named else list(own_runs(repo_of(args))):
        with files.locked(run.path):
            if not run.load().running and (not args.older_than or run.days_old >= args.older_than):
                (registry(run.repo) / run.id).unlink()
                files.remove(run.path)
                deleted.append(str(run.path))
    return deleted


def _delete_orphaned_calls() -> None:
    """The files of an unfinished call may hold a paid answer, so they go only once their run has."""
    entries = files.state_dir().glob("runs/*/[0-9]*")
    alive = {entry.name for entry in entries if is_run(os.fsdecode(entry.read_bytes()))}
    for work in files.cache_dir().glob("work/[0-9]*-*"):
        if work.name not in alive and not any(map(files.is_locked, work.iterdir())):
            files.remove(work)
