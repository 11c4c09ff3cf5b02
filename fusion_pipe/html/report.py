"""report.html: one page, with no script and nothing to load, for sending to a colleague."""

import re
from datetime import datetime

from msgspec import Struct

from fusion_pipe import html, prompts
from fusion_pipe.errors import FusionError
from fusion_pipe.review import records, reports
from fusion_pipe.run import Run, receipt, report
from fusion_pipe.run.report import View
from fusion_pipe.run.status import CallRecord, Status
from fusion_pipe.util.text import one_line

_TASK_CHARS, _LOG_CHARS = 4000, 3000
_GOOD = ("consensus", "ship", "fused", "accept", "verified", "confirmed", "ok")
_BAD = (
    "blocked",
    "revise",
    "object",
    "issues-found",
    "refuted",
    "blocker",
    "major",
    "error",
    "timeout",
    "not verified",
)


class Bar(Struct):
    """A call on the timeline."""

    round: str
    who: str
    call: CallRecord
    start: float


def render(view: View) -> str:
    run, status = view.run, view.status
    task, (decision, remarks) = _task(view), _decision(run, status)
    rounds = [(name, kept, view.entries(kept)) for name, kept in status.rounds.items()]
    calls = [(name, call) for name, kept in status.rounds.items() for call in kept.calls]
    timeline, span = ([], 0.0) if view.blind else _timeline(calls)  # times would tell who is who
    return html.render(
        "report.html",
        view=view,
        title=one_line(task.partition("\n")[0].lstrip("# "), 120),
        task=task if len(task) <= _TASK_CHARS else task[:_TASK_CHARS] + "\n\n[The rest is left out.]",
        repo=run.repo.name,
        decision=decision,
        remarks=remarks,
        scripted=any(call.scripted for _, call in calls),
        result=_result(view),
        concerns={} if view.blind else view.concerns(),
        account=None if view.blind else _text(run, "debate.md"),
        review=reports.shown(view, records.read(status)) if status.mode == "review" else None,
        log=lambda name: (_text(run, name) or "")[-_LOG_CHARS:],
        rounds=[(name, kept, entries) for name, kept, entries in rounds if entries or view.unanswered(kept)],
        timeline=timeline,
        span=span or 1,
        challenged=reports.CHALLENGED,
        totals=status.spending(status.budget).totals(),
        tone=_tone,
    )


def _tone(word: str) -> str:
    if word in _GOOD:
        return "good"
    return "bad" if word in _BAD else "mixed"


def _decision(run: Run, status: Status) -> tuple[str, list[str]]:
    """Only a receipt that the files still bear out gives one."""
    if not run.is_recorded:
        if status.running:
            return "running", []
        return "fused" if status.fused() and not status.write_leak else "no decision yet", []
    try:
        kept = receipt.read(run)
        problems = receipt.problems(run, kept)
    except FusionError:
        return "not verified", ["The receipt was changed after it was written."]
    if problems:
        return "not verified", [f"It was recorded as {kept.decision}, but since then {line}." for line in problems[:5]]
    remarks = [kept.reason] if kept.reason else []
    if status.votes.plan not in (None, kept.plan):
        remarks.append("The plan below is not the text that was voted on.")
    return kept.decision, remarks


def _task(view: View) -> str:
    is_changed = view.status.brief.file in view.broken_seals
    return report.CHANGED if is_changed else prompts.task_in(view.run.brief(view.status)).strip()


def _result(view: View) -> tuple[str, str] | None:
    run, status = view.run, view.status
    if view.broken_seals:
        return None
    if plan := _text(run, "plan.md"):
        return "The plan", plan
    if (vote := status.latest_vote()) and vote.plan_copy:
        return "The plan last voted on", run.sealed(vote.plan_copy.file, vote.plan_copy.sha256).decode("utf-8-sig")
    return ("The fused answer", run.text(call)) if (call := status.fused()) else None


def _text(run: Run, name: str) -> str | None:
    """A run that came with a repo could name, or link to, any file of the user's."""
    path = run.path / name
    is_inside = re.fullmatch(r"(checks/)?[^/]+", name) and path.resolve() == path and path.is_file()
    return run.without_secrets(path.read_text("utf-8-sig", "replace")) if is_inside else None


def _timeline(calls: list[tuple[str, CallRecord]]) -> tuple[list[Bar], float]:
    """And its length. The time between rounds is left out, or a run taken up the next day would show no bars."""
    bars, clock, reached = [], 0.0, 0.0
    for name, call in sorted(calls, key=lambda pair: _began(pair[1])):
        began, seconds = _began(call), call.seconds or 0
        start = clock - max(0, reached - began)
        clock, reached = max(clock, start + seconds), max(reached, began + seconds)
        bars.append(Bar(name, report.who(call), call, start))
    return bars, clock


def _began(call: CallRecord) -> float:
    return call.began or datetime.fromisoformat(call.started).timestamp()
