"""What a command prints about a run, and the exit code that goes with it. Short: a host pays for every token."""

import re
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import DONE, FAILED, RUNNING, WRITE_LEAK
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import counted, listed, say
from fusion_pipe.calling.failures import explain
from fusion_pipe.calling.replies import REVIEW_ROLES
from fusion_pipe.store import budget, coverage
from fusion_pipe.store.runs import Run


def show(run: Run, as_json: bool, names: list[str] | None = None) -> int:
    """Print how these rounds stand; by default, those of the latest command."""
    status = run.load()
    names = status["latest"] if names is None else names
    calls = [(name, call) for name in names for call in coverage.calls_of(status["rounds"][name])]
    lines = [str(run.path), *(_call_line(name, status["rounds"][name]["role"], call) for name, call in calls)]
    lines += [line for name in names for line in status["rounds"][name].get("report", [])]
    changed = plan_changed(run, status)
    lines += standing_lines(status)
    if changed:
        lines.append("The plan has changed since the vote, so these votes no longer count.")
    if redacted := status["brief"]["redacted"] + max((call["redacted"] for _, call in calls), default=0):
        lines.append(f"redacted: {redacted} credential(s)")
    if run.is_recorded:
        lines.append("A decision has been recorded. Check it with: fusion-pipe verify")
    running = [name for name in status["running"].values() if name in names]
    if running:
        lines.append(f"Still running. Follow it with: fusion-pipe status --run {run.path} --wait 100")
    say(
        as_json,
        {
            "run": str(run.path),
            **status,
            "totals": budget.totals(status),
            "plan_changed": changed,
            "redacted": redacted,
        },
        *lines,
    )
    if running:
        return RUNNING
    failed = any(call["status"] != "ok" and call["reason"] != "late" for _, call in calls) or any(
        status["rounds"][n].get("failed") for n in names
    )
    return WRITE_LEAK if status["write_leak"] else FAILED if failed else DONE


def is_review(status: Json) -> bool:
    return "findings" in status or any(round_["role"] in REVIEW_ROLES for round_ in status["rounds"].values())


def standing_lines(status: Json) -> list[str]:
    covered, votes, lines = status["coverage"], status["votes"], []
    if covered["requested"] and not status["running"]:
        families = counted(covered["families"], "family") + " with the author's" * bool(
            status.get("review", {}).get("author")
        )
        degraded = f"; degraded ({listed(covered['reasons'])})" if covered["degraded"] else ""
        lines.append(f"coverage: {covered['ok']} of {covered['requested']} answered, {families}{degraded}")
        *earlier, _ = [*coverage.latest_rounds(status).values()] or [""]
        if missed := [
            name for name in earlier if len(coverage.answers_of(kept := status["rounds"][name])) < len(kept["asked"])
        ]:
            lines.append(f"answers are missing from an earlier round: {listed(missed)}")
    if votes["plan"] and not status["running"]:
        accepted = [*votes["by"].values()].count("accept")
        rest = "".join(f"; {name}: {vote}" for name, vote in votes["by"].items() if vote != "accept")
        lines.append(f"votes on plan {votes['plan'][:12]}: {accepted} of {len(votes['by'])} accept{rest}")
        lines += [f"standing objection: {answer}" for answer in votes["standing"].values()]
    if not status["running"] and status.get("reviews"):
        from fusion_pipe.review import findings

        lines += findings.summary(status)
    if not status["running"] and (spent := budget.totals(status))["calls"]:
        cost = budget.cost_text(spent["cost"], spent["cost_unknown"])
        lines.append(f"spent: {counted(spent['calls'], 'call')}, {spent['seconds']:.0f} s, {cost}")
    if status["drift"]:
        lines.append(f"drift (edited since the freeze): {listed(status['drift'])}")
    if status["write_leak"]:
        lines.append(f"WRITE LEAK: the frozen copy was changed ({listed(status['leaked']) or 'a deletion'}).")
    return lines


def plan_changed(run: Run, status: Json) -> bool:
    name = coverage.latest_rounds(status).get("vote")
    file = status["rounds"][name]["plan_file"] if name and run.is_own else None
    return bool(file and Path(file).is_file() and files.sha256(Path(file).read_bytes()) != status["votes"]["plan"])


def failure(call: Json) -> str:
    kept = f" Its text is in {call['partial']}." if call["partial"] else ""
    return explain(call["reason"], call["detail"]) + kept


def who(call: Json) -> str:
    return f"{call['stand_in']}, standing in for {call['participant']}" if call.get("stand_in") else call["participant"]


def _call_line(name: str, role: str, call: Json) -> str:
    outcome = failure(call) if call["reason"] else call["status"]
    # Verdicts of cross-checks stay out: they would tell a host that reads blind who wrote which draft.
    if call["status"] == "ok" and (role in ("vote", "spike") or re.fullmatch(r"F\d+", call["of"] or "")):
        outcome = f"{call['verdict']}, in {call['answer']}"
    elif call["status"] == "ok" and role in ("advisor", "judge"):
        outcome = f"ok, in {call['answer']}"
    return f"{name}: {who(call)}: {outcome}" + (" (it saw only its prompt)" if call.get("saw") is not None else "")


def selftest_line(call: Json) -> str:
    if call["write_leak"]:
        return "WRITE LEAK: the frozen copy was changed."
    model = call["observed_model"] or call["configured_model"] or "model not reported"
    return failure(call) if call["reason"] else f"ok ({model}, {call['seconds']:.1f} s)"
