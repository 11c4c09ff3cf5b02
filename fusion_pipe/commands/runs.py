from argparse import ArgumentParser, Namespace
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from fusion_pipe import prompts
from fusion_pipe.commands import add_repo, repo_of
from fusion_pipe.errors import DONE, FusionError
from fusion_pipe.run import Run, no_repo, own_runs, receipt
from fusion_pipe.run.status import Coverage, Status
from fusion_pipe.util.text import columns, one_line, say


class ListedRun(Struct):
    run: str
    state: str
    task: str
    created: str
    coverage: Coverage


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--limit", metavar="N", type=int, default=20, help="default: 20; 0 lists all")
    add_repo(parser)


def main(args: Namespace) -> int:
    repo = repo_of(args)
    # Outside a repo, `ask` keeps its runs in a folder of the pipe's own.
    places = [repo] if (repo / ".git").exists() else [repo, no_repo()]
    own = (run for place in places for run in own_runs(place))
    found = [_listed(run) for run in islice(own, args.limit if args.limit > 0 else None)]
    rows = [[r.run.removeprefix(f"{repo}/"), r.state, f"{r.coverage.ok}/{r.coverage.requested}", r.task] for r in found]
    lines = columns([["run", "state", "answered", "task"], *rows]) if rows else [f"You have no run in {repo}."]
    say(args.json, {"runs": found}, *lines)
    return DONE


def _listed(run: Run) -> ListedRun:
    status = run.load()
    listed = ListedRun(str(run.path), "damaged", "(its brief was changed)", status.created, status.coverage)
    with suppress(FusionError):
        listed.task = one_line(prompts.task_in(run.brief(status))[:1000], 70)
        listed.state = _state(run, status)
    return listed


def _state(run: Run, status: Status) -> str:
    """What was recorded, unverified; or else the latest round."""
    if status.running:
        return "running"
    if run.is_recorded:
        return receipt.read(run).decision
    if status.fused() or not status.rounds:
        return "fused" if status.rounds else "briefed"
    name, latest = status.in_order()[-1]
    return f"after {name}" if latest.answers() or not latest.asked else f"{name} unanswered"
