from argparse import Namespace
from contextlib import suppress
from itertools import islice

from fusion_pipe.base.errors import DONE, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import columns, one_line, say
from fusion_pipe.commands import repo_of
from fusion_pipe.store import coverage, receipt, runs
from fusion_pipe.store.runs import Run


def main(args: Namespace) -> int:
    repo = repo_of(args)
    places = [repo, *([] if (repo / ".git").exists() else [runs.no_repo()])]  # where `ask` keeps those from here
    own = (run for place in places for run in runs.own_runs(place))
    found = [_facts(run) for run in islice(own, args.limit if args.limit > 0 else None)]
    rows = [
        [row["run"].removeprefix(f"{repo}/"), row["state"], "{ok}/{requested}".format_map(row["coverage"]), row["task"]]
        for row in found
    ]
    lines = columns([["run", "state", "answered", "task"], *rows]) if rows else [f"You have no run in {repo}."]
    say(args.json, {"runs": found}, *lines)
    return DONE


def _facts(run: Run) -> Json:
    """The state is what was recorded, unverified; or else the latest round."""
    status, task, state = run.load(), "(its brief was changed)", "damaged"
    with suppress(FusionError):
        task = one_line(runs.task_in(run.brief(status))[:1000], 70)
        latest = coverage.last_round(status)
        answered = latest and coverage.answers_of(status["rounds"][latest])
        state = "briefed" if not latest else f"after {latest}" if answered else f"{latest} unanswered"
        state = "fused" if coverage.fused(status) else state
        state = receipt.read(run)["decision"] if run.is_recorded else state
    facts = {key: status[key] for key in ("created", "coverage")}
    return {"run": str(run.path), "state": "running" if status["running"] else state, "task": task, **facts}
