"""A review's findings for code scanning."""

import json
from urllib.parse import quote

import fusion_pipe
from fusion_pipe.review import records
from fusion_pipe.review.records import GONE, Finding
from fusion_pipe.run.report import View
from fusion_pipe.util import files
from fusion_pipe.util.files import Json

_LEVELS = {"blocker": "error", "major": "error", "minor": "note"}


def render(view: View) -> str:
    rules = [
        {"id": name, "shortDescription": {"text": f"A {name} finding"}, "defaultConfiguration": {"level": level}}
        for name, level in _LEVELS.items()
    ]
    coverage, kept = view.status.coverage, records.read(view.status)
    # GitHub ignores SARIF's `suppressions`, so a dismissed finding in the file would open an alert.
    results = [_result(found) for found in kept.findings if found.state != GONE and not found.is_dismissed]
    notes = [{"level": "warning", "message": {"text": _inert(reason)}} for reason in coverage.reasons]
    # GitHub may refuse the file of a run that failed, and a degraded review's findings count all the same.
    has_answers = bool(results) or any(scope.is_clear for scope in kept.reviews.values())
    invocation = {"executionSuccessful": has_answers, "toolExecutionNotifications": notes}
    tool = {"driver": {"name": "fusion-pipe", "version": fusion_pipe.__version__, "rules": rules}}
    run = {"tool": tool, "invocations": [invocation], "results": results}
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=1) + "\n"


def _result(finding: Finding) -> Json:
    claims = "\n\n".join(dict.fromkeys(wording.claim for wording in finding.wordings))
    result: Json = {
        "ruleId": finding.severity,
        "level": _LEVELS[finding.severity],
        "message": {"text": _inert(f"{finding.id} ({finding.standing}): {claims}")},
        "partialFingerprints": {"place/v1": files.digest([finding.file, finding.quote.split()])},
        "properties": {key: getattr(finding, key) for key in ("id", "sources", "located", "confirmed")},
    }
    # A line is given only where the quote really is. Code scanning needs a file for every result.
    path = finding.file.lstrip("./") if finding.file.startswith("/") else finding.file
    place: Json = {"artifactLocation": {"uri": quote(path, errors="replace") or "."}}
    if finding.side == "head":
        place["region"] = {"startLine": finding.line, "endLine": finding.end_line}
    return result | {"locations": [{"physicalLocation": place}]}


def _inert(text: str) -> str:
    """SARIF reads brackets as links and braces as placeholders."""
    return text.translate(str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"}))
