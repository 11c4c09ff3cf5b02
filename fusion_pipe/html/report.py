"""report.html: one page, with no script and nothing to load, for sending to a colleague."""

from datetime import datetime
from functools import partial

from msgspec import Struct, field

from fusion_pipe import html, prompts
from fusion_pipe.errors import FusionError
from fusion_pipe.html import findings, replies, sources, votes
from fusion_pipe.html.votes import Vote
from fusion_pipe.review import reports
from fusion_pipe.run import receipt, report
from fusion_pipe.run.receipt import Receipt
from fusion_pipe.run.report import Entry, View
from fusion_pipe.run.status import CallRecord, RoundRecord
from fusion_pipe.util.text import listed, one_line

_TASK_CHARS = 4000
_TONES = {
    "good": ("consensus", "ship", "fused", "accept", "verified", "confirmed", "ok", "fixed", "resolved", "passed"),
    "bad": ("blocked", "revise", "not verified", "changed", "object", "issues-found", "refuted", "error", "timeout"),
    "alarm": ("proved", "proved earlier"),
    "warning": ("reproduced",),
    "neutral": ("no decision yet", "minor", "not located", "not reproduced", "rejected"),
    "open": ("unanswered",),
}
_TONES["bad"] += ("blocker", "major", "accepted", "failed")


class Decision(Struct):
    word: str
    remarks: list[str] = field(default_factory=list)
    receipt: Receipt | None = None  # only one that the files still bear out


class Result(Struct):
    """A fused answer, or a recorded plan that is not the text of the latest vote."""

    heading: str
    text: str
    changes: list[str] = field(default_factory=list)  # since that vote


class Bar(Struct):
    """A call on the timeline."""

    round: str
    who: str
    call: CallRecord
    start: float


def render(view: View) -> str:
    run, status = view.run, view.status
    task, decision, cast = _task(view), _decision(view), votes.all_of(view)
    review = findings.page(view, is_decided=bool(decision.receipt)) if status.mode == "review" else None
    calls = [(name, call) for name, kept in status.rounds.items() for call in kept.calls]
    timeline, span = ([], 0.0) if view.blind else _timeline(calls)  # times would tell who is who
    return html.render(
        "report.html",
        view=view,
        title=review.title if review else one_line(task.partition("\n")[0].lstrip("# "), 120),
        task=task,
        repo=run.repo.name,
        decision=decision,
        scripted=any(call.scripted for _, call in calls),
        votes=cast,
        result=_result(view, decision.receipt, cast),
        account=None if view.blind else sources.text_in(run, "debate.md"),
        review=review,
        rounds=_other_rounds(view),
        timeline=timeline,
        span=span or 1,
        challenged=reports.CHALLENGED,
        totals=status.spending(status.budget).totals(),
        logs=partial(findings.logs, run),
        unnamed=partial(sources.without_names, view),
        listed=listed,
        tone=_tone,
    )


def _tone(word: str) -> str:
    return next((tone for tone, words in _TONES.items() if word in words), "mixed")


def _task(view: View) -> str:
    if view.status.brief.file in view.broken_seals:
        return report.CHANGED
    task = prompts.task_in(view.run.brief(view.status)).strip()
    return task if len(task) <= _TASK_CHARS else task[:_TASK_CHARS] + "\n\n[The rest is left out.]"


def _decision(view: View) -> Decision:
    run, status = view.run, view.status
    if run.is_recorded:
        return _recorded_decision(view)
    if view.broken_seals:
        return Decision("not verified", [f"Changed or deleted after it was sealed: {listed(view.broken_seals)}."])
    if status.running:
        return Decision("running")
    return Decision("fused" if status.fused() and not status.write_leak else "no decision yet")


def _recorded_decision(view: View) -> Decision:
    try:
        kept = receipt.read(view.run)
        problems = receipt.problems(view.run, kept)
    except FusionError:
        return Decision("not verified", ["The receipt was changed after it was written."])
    if problems:
        remark = f"It was recorded as {kept.decision}, but the run has changed since, so that no longer holds"
        return Decision("not verified", [f"{remark}: {listed(problems)}."])
    return Decision(kept.decision, [kept.reason] if kept.reason else [], kept)


def _result(view: View, kept: Receipt | None, cast: list[Vote]) -> Result | None:
    is_voted_on = kept and cast and kept.plan == cast[-1].plan
    if kept and kept.plan and not is_voted_on and (plan := sources.text_in(view.run, "plan.md")):
        return Result("The plan", plan, votes.changes(cast[-1].text, plan) if cast else [])
    call = view.status.fused()
    return Result("The fused answer", view.run.text(call)) if call and call.file not in view.broken_seals else None


def _other_rounds(view: View) -> list[tuple[str, RoundRecord, list[Entry]]]:
    """All but the votes."""
    rounds = ((name, kept, replies.of(view, kept)) for name, kept in view.status.rounds.items())
    return [
        (name, kept, entries)
        for name, kept, entries in rounds
        if kept.role_name != "vote" and (entries or view.unanswered(kept))
    ]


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
