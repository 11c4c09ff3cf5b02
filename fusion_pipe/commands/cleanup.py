from argparse import Namespace

from fusion_pipe.base import files
from fusion_pipe.base.errors import DONE, RUNNING, FusionError
from fusion_pipe.base.text import counted, say
from fusion_pipe.commands import own_run_of, repo_of
from fusion_pipe.frozen import copies
from fusion_pipe.store import runs
from fusion_pipe.store.runs import Run


def main(args: Namespace) -> int:
    if args.answers != (args.older_than is not None) and not (args.answers and args.run):
        raise FusionError("to delete answers, give --answers with --run DIR or with --older-than DAYS.")
    named = own_run_of(args) if args.run else None
    if named and args.answers and named.load()["running"]:
        raise FusionError("that run is still going. `cancel` it first.", RUNNING)
    chosen = [named] if named else list(runs.own_runs(repo_of(args)))
    removed = copies.evict(0, only=named.id if named else "")
    old = [run for run in chosen if args.answers and run.age >= (args.older_than or 0)]
    deleted = [str(run.path) for run in old if _delete(run)]
    # Files of unfinished calls may hold a paid answer, so they go only once their run has.
    alive = {
        entry.name
        for entry in files.state_dir().glob("runs/*/*")
        if runs.exists(entry.read_text("utf-8", "surrogateescape"))
    }
    for work in files.cache_dir().glob("work/[0-9]*-*"):
        if work.name not in alive and not any(map(files.is_locked, work.iterdir())):
            files.remove(work)
    say(
        args.json,
        {"copies": removed, "runs": deleted},
        f"Deleted {counted(removed, 'copy')} and {counted(len(deleted), 'run')}.",
    )
    return DONE


def _delete(run: Run) -> bool:
    with files.locked(run.path):
        if run.load()["running"]:
            return False
        (runs.registry(run.repo) / run.id).unlink()
        files.remove(run.path)
    return True
