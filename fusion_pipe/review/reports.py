"""Findings for people, in Markdown, and for code scanning, in SARIF."""

from collections.abc import Callable
from urllib.parse import quote

import fusion_pipe
from fusion_pipe import coverage, files
from fusion_pipe.files import Json
from fusion_pipe.review import DISMISSED, SEVERITIES, evidence, findings, packet
from fusion_pipe.text import fenced, one_line

_LEVELS = {"blocker": "error", "major": "error", "minor": "note"}


def markdown(status: Json, label: Callable[[str], str]) -> list[str]:
    review = packet.facts(status)
    parts = ["## Findings", "\n".join(f"- {line}" for line in findings.summary(status))]
    parts.append("Several sources are agreement, not confidence. One source is enough.")
    disputes: dict[str, list[str]] = {}
    for round_ in status["rounds"].values():
        for call in coverage.answers_of(round_) if round_.get("aside") and round_["role"] != "judge" else ():
            disputes.setdefault(call["of"], []).append(
                f"- {round_['role']} by {label(call['participant'])}: {call['verdict']}"
            )
    for finding in sorted(status.get("findings", []), key=lambda finding: SEVERITIES.index(finding["severity"])):
        parts += [f"### {finding['id']}: {finding['severity']}, {_standing(finding)}"]
        parts += [fenced(f"{finding['file']}:{finding['line']}\n{finding['quote']}")]
        for wording in finding["wordings"]:
            fix = f"\n\nFix: {wording['fix']}" if wording["fix"] else ""
            proof = ", with a proof" if wording["proof"] else ""
            parts += [f"From {label(wording['seat'])} ({wording['severity']}{proof}):", fenced(wording["claim"] + fix)]
        lines = ["\n  ".join([evidence.describe(seen), *filter(None, seen["logs"])]) for seen in finding["evidence"]]
        parts += [fenced("\n".join(lines))] * bool(lines) + ["\n".join(disputes.get(finding["id"], []))] * (
            finding["id"] in disputes
        )
    gaps = [
        f"{label(s['participant'])}: {one_line(what, 1000)}"
        for s in status.get("reviews", {}).values()
        for what in s["not_covered"]
    ]
    gaps += [f"not shown to anyone: {one_line(path)}" for path in review["not_shown"]]
    parts += ["## Not covered", fenced("\n".join(gaps))] * bool(gaps)
    checks = [
        f"{name}: {check['result']} ({check['head']['detail']})" for name, check in status.get("checks", {}).items()
    ]
    return parts + ["## Checks", fenced("\n".join(checks))] * bool(checks)


def _standing(finding: Json) -> str:
    place = "NOT LOCATED" if not finding["located"] else "in removed lines" if finding["side"] == "base" else "located"
    carried = [f"{finding['state']} since the earlier review"] * (finding["state"] != "new")
    return ", ".join([place, *["CONFIRMED"] * finding["confirmed"], *carried])


def sarif(status: Json) -> Json:
    rules = [
        {"id": name, "shortDescription": {"text": f"A {name} finding"}, "defaultConfiguration": {"level": level}}
        for name, level in _LEVELS.items()
    ]
    results = [_result(finding) for finding in status.get("findings", []) if finding["state"] != "gone"]
    notes = [{"level": "warning", "message": {"text": _inert(reason)}} for reason in status["coverage"]["reasons"]]
    invocation = {"executionSuccessful": not status["coverage"]["degraded"], "toolExecutionNotifications": notes}
    tool = {"driver": {"name": "fusion-pipe", "version": fusion_pipe.__version__, "rules": rules}}
    run = {"tool": tool, "invocations": [invocation], "results": results}
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _result(finding: Json) -> Json:
    claims = "\n\n".join(dict.fromkeys(wording["claim"] for wording in finding["wordings"]))
    result = {
        "ruleId": finding["severity"],
        "level": _LEVELS[finding["severity"]],
        "message": {"text": _inert(f"{finding['id']} ({_standing(finding)}): {claims}")},
        "partialFingerprints": {"place/v1": files.digest([finding["file"], finding["quote"].split()])},
        "properties": {key: finding[key] for key in ("id", "sources", "located", "confirmed")},
    }
    # A line is given only where the quote really is. Code scanning needs a file for every result.
    place: Json = {
        "artifactLocation": {
            "uri": quote(
                finding["file"].lstrip("./") if finding["file"][:1] == "/" else finding["file"], errors="replace"
            )
            or "."
        }
    }
    if finding["side"] == "head":
        place["region"] = {"startLine": finding["line"], "endLine": finding["end_line"]}
    if finding.get("disposition") in DISMISSED:
        result["suppressions"] = [{"kind": "external", "justification": finding["reason"]}]
    return result | {"locations": [{"physicalLocation": place}]}


def _inert(text: str) -> str:
    """SARIF reads brackets as links and braces as placeholders."""
    return text.translate(str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"}))
