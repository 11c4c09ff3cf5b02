"""A review's findings for code scanning."""

from urllib.parse import quote

import fusion_pipe
from fusion_pipe.base import files
from fusion_pipe.base.files import Json
from fusion_pipe.reports.findings import standing
from fusion_pipe.review import DISMISSED

_LEVELS = {"blocker": "error", "major": "error", "minor": "note"}


def build(status: Json) -> Json:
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
        "message": {"text": _inert(f"{finding['id']} ({standing(finding)}): {claims}")},
        "partialFingerprints": {"place/v1": files.digest([finding["file"], finding["quote"].split()])},
        "properties": {key: finding[key] for key in ("id", "sources", "located", "confirmed")},
    }
    # A line is given only where the quote really is. Code scanning needs a file for every result.
    path = finding["file"].lstrip("./") if finding["file"][:1] == "/" else finding["file"]
    place: Json = {"artifactLocation": {"uri": quote(path, errors="replace") or "."}}
    if finding["side"] == "head":
        place["region"] = {"startLine": finding["line"], "endLine": finding["end_line"]}
    if finding.get("disposition") in DISMISSED:
        result["suppressions"] = [{"kind": "external", "justification": finding["reason"]}]
    return result | {"locations": [{"physicalLocation": place}]}


def _inert(text: str) -> str:
    """SARIF reads brackets as links and braces as placeholders."""
    return text.translate(str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"}))
