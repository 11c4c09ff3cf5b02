"""A review as the body of GitHub's create-a-review request. The pipe posts nothing."""

import json

from fusion_pipe.review import changes, findings, records, reports
from fusion_pipe.review.records import GONE, Finding, Review
from fusion_pipe.run import Run
from fusion_pipe.run.report import View
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import fenced, plain

# GitHub refuses a body over 65,536 characters, and each of a text's two fences can be as long as the text.
_MOST_CHARACTERS = 20_000


def render(view: View) -> str:
    kept, snapshot = records.read(view.status), view.run.snapshot
    ordered = (finding for group in findings.by_place(kept.findings) for finding in group)
    live = [found for found in ordered if found.state != GONE and not _is_closed(found)]
    is_commit = bool(snapshot.head) and not view.run.objects("").exists()
    in_diff = _lines_in_diff(view.run, kept.review) if is_commit else set()
    comments, others = list[Json](), []
    for finding in live:
        if (finding.file, finding.side, finding.line) in in_diff:
            side = "RIGHT" if finding.side == "head" else "LEFT"
            comments.append({"path": finding.file, "line": finding.line, "side": side, "body": _comment(view, finding)})
        else:
            others += reports.finding_lines(view, finding)
    standing = [line for line in view.standing() if not line.startswith(("drift", "spent"))]
    summary = _inert([*standing, *others, *reports.closing_lines(view, kept)])
    request: Json = {"event": "COMMENT", "body": f"**Review by fusion-pipe**\n\n{summary}", "comments": comments}
    return json.dumps({"commit_id": snapshot.head, **request} if is_commit else request, indent=1) + "\n"


def _is_closed(finding: Finding) -> bool:
    return finding.is_dismissed or (finding.disposition == "resolved" and not finding.confirmed)


def _lines_in_diff(run: Run, review: Review) -> set[tuple[str, str | None, int | None]]:
    """GitHub refuses the whole review if one comment lies outside the hunks that it shows."""
    lines: set[tuple[str, str | None, int | None]] = set()
    for change in changes.of_work(run, review.bases) if review.bases else ():
        for row in changes.rows(change.patch):
            if row.text.startswith((" ", "+")):
                lines.add((change.path, "head", row.new))
            elif row.text.startswith("-"):
                lines.add((change.path, "base", row.old))
    return lines


def _comment(view: View, finding: Finding) -> str:
    _, *details = reports.finding_lines(view, finding)
    return f"**{finding.id}: {finding.severity}, {finding.standing}**\n\n{_inert(details)}"


def _inert(lines: list[str]) -> str:
    """In a code block, a model's words mention nobody and load no image."""
    text = plain("\n".join(lines))
    if len(text) > _MOST_CHARACTERS:
        text = text[:_MOST_CHARACTERS] + "\n[The rest is in the run's aggregate.md.]"
    return fenced(text)
