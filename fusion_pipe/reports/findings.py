"""A review's findings for people."""

from fusion_pipe.base.files import Json
from fusion_pipe.base.text import fenced, one_line
from fusion_pipe.reports.view import View
from fusion_pipe.review import SEVERITIES, evidence, findings, packet
from fusion_pipe.store import coverage

CHALLENGED = {"verified": "holds", "issues-found": "was refuted"}  # what a challenge's verdict says of its finding


def facts(view: View) -> Json:
    """The findings, gravest first, with what was not covered and how the checks went."""
    status, disputes = view.status, dict[str, list[str]]()
    for round_ in status["rounds"].values():
        for call in coverage.answers_of(round_) if round_.get("aside") and round_["role"] != "judge" else ():
            line = f"{round_['role']} by {view.label(call['participant'])}: {call['verdict']}"
            line += f" (the finding {CHALLENGED[call['verdict']]})" if call["verdict"] in CHALLENGED else ""
            disputes.setdefault(call["of"], []).append(line)
    shown = []
    for finding in sorted(status.get("findings", []), key=lambda finding: SEVERITIES.index(finding["severity"])):
        seen = [seen | {"described": evidence.describe(seen)} for seen in finding["evidence"]]
        shown.append(
            finding | {"standing": standing(finding), "evidence": seen, "disputes": disputes.get(finding["id"], [])}
        )
    scopes = status.get("reviews", {}).values()
    gaps = [f"{view.label(s['participant'])}: {one_line(what, 1000)}" for s in scopes for what in s["not_covered"]]
    gaps += [f"not shown to anyone: {one_line(path)}" for path in packet.facts(status)["not_shown"]]
    checks = [f"{name}: {ran['result']} ({ran['head']['detail']})" for name, ran in status.get("checks", {}).items()]
    return {"findings": shown, "gaps": gaps, "checks": checks}


def markdown(view: View) -> list[str]:
    review, parts = facts(view), ["## Findings", "\n".join(f"- {line}" for line in findings.summary(view.status))]
    parts.append("Several sources are agreement, not confidence. One source is enough.")
    for finding in review["findings"]:
        parts.append(f"### {finding['id']}: {finding['severity']}, {finding['standing']}")
        parts.append(fenced(f"{finding['file']}:{finding['line']}\n{finding['quote']}"))
        for wording in finding["wordings"]:
            proof = ", with a proof" * bool(wording["proof"])
            source = f"From {view.label(wording['seat'])} ({wording['severity']}{proof}):"
            parts += [source, fenced(wording["claim"] + (f"\n\nFix: {wording['fix']}" if wording["fix"] else ""))]
        if lines := ["\n  ".join([seen["described"], *filter(None, seen["logs"])]) for seen in finding["evidence"]]:
            parts.append(fenced("\n".join(lines)))
        if finding["disputes"]:
            parts.append("\n".join(f"- {line}" for line in finding["disputes"]))
    for title, lines in (("Not covered", review["gaps"]), ("Checks", review["checks"])):
        parts += [f"## {title}", fenced("\n".join(lines))] if lines else []
    return parts


def standing(finding: Json) -> str:
    place = "NOT LOCATED" if not finding["located"] else "in removed lines" if finding["side"] == "base" else "located"
    carried = [f"{finding['state']} since the earlier review"] * (finding["state"] != "new")
    return ", ".join([place, *["CONFIRMED"] * finding["confirmed"], *carried])
