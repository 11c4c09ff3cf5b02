"""report.html: one page, with no script and nothing to load, for sending to a colleague."""

import re
from datetime import datetime

from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.redact import redact
from fusion_pipe.base.text import one_line
from fusion_pipe.reports import findings, pages, report
from fusion_pipe.reports.view import View
from fusion_pipe.store import budget, coverage, receipt
from fusion_pipe.store.runs import Run, task_in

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


def render(view: View) -> str:
    run, status = view.run, view.status
    task, (decision, remarks) = task_in(run.brief(status)).strip(), _decision(run, status)
    rounds = [
        {"name": name, **kept, "entries": view.entries(kept), "unanswered": view.unanswered(kept)}
        for name, kept in status["rounds"].items()
    ]
    calls = [(name, call) for name, kept in status["rounds"].items() for call in kept["calls"]]
    return pages.render(
        "report.html",
        view=view,
        title=one_line(task.partition("\n")[0].lstrip("# "), 120),
        task=task[:_TASK_CHARS] + "\n\n[The rest is left out.]" * (len(task) > _TASK_CHARS),
        repo=run.repo.name,
        decision=decision,
        remarks=remarks,
        scripted=any(call.get("scripted") for _, call in calls),
        result=_result(run, status),
        account=_text(run, "debate.md") if not view.blind else None,
        review=findings.facts(view) if report.is_review(status) else None,
        log=lambda name: (_text(run, name) or "")[-_LOG_CHARS:],
        rounds=[kept for kept in rounds if kept["entries"] or kept["unanswered"]],
        timeline=[] if view.blind else _timeline(calls),  # times would tell who is who
        is_challenge=lambda kept: kept["role"] == "cross" and kept.get("aside"),
        challenged=findings.CHALLENGED,
        totals=budget.totals(status),
        tone=lambda word: "good" if word in _GOOD else "bad" if word in _BAD else "mixed",
    )


def _decision(run: Run, status: Json) -> tuple[str, list[str]]:
    """Only a receipt that the files still bear out gives one."""
    if status["write_leak"] and not run.is_recorded:
        return "blocked", []
    if not run.is_recorded:
        return "running" if status["running"] else "fused" if coverage.fused(status) else "no decision yet", []
    try:
        kept = receipt.read(run)
        problems = receipt.problems(run, kept)
    except FusionError:
        return "not verified", ["The receipt was changed after it was written."]
    if problems:
        return "not verified", [
            f"It was recorded as {kept['decision']}, but since then {line}." for line in problems[:5]
        ]
    other = status["votes"]["plan"] not in (None, kept["plan"])
    return kept["decision"], [
        *filter(None, [kept["reason"], "The plan below is not the text that was voted on." * other])
    ]


def _result(run: Run, status: Json) -> tuple[str, str] | None:
    if plan := _text(run, "plan.md"):
        return "The plan", plan
    if vote := status["rounds"].get(coverage.latest_rounds(status).get("vote")):
        return "The plan last voted on", run.sealed(*map(vote["plan_copy"].get, ("file", "sha256"))).decode("utf-8-sig")
    return ("The fused answer", run.answer(call)) if (call := coverage.fused(status)) else None


def _text(run: Run, name: str) -> str | None:
    """A run that came with a repo could name, or link to, any file of the user's."""
    path = run.path / name
    inside = re.fullmatch(r"(checks/)?[^/]+", name) and path.resolve() == path and path.is_file()
    return redact(path.read_text("utf-8-sig", "replace"))[0] if inside else None


def _timeline(calls: list[tuple[str, Json]]) -> list[Json]:
    """With the time between rounds left out, or a run that was taken up the next day would show no bars."""
    rows, clock, reached = [], 0.0, 0.0
    for name, call in sorted(calls, key=lambda pair: _began(pair[1])):
        began, seconds = _began(call), call["seconds"] or 0
        start = clock - max(0, reached - began)
        clock, reached = max(clock, start + seconds), max(reached, began + seconds)
        rows.append({"round": name, "who": report.who(call), "start": start, **call})
    return [
        row | {"left": 100 * row["start"] / (clock or 1), "width": 100 * (row["seconds"] or 0) / (clock or 1)}
        for row in rows
    ]


def _began(call: Json) -> float:
    return float(call.get("began") or datetime.fromisoformat(call["started"]).timestamp())
