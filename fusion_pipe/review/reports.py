"""A review's findings for people: in a terminal, in the aggregate, and for the HTML page."""

from msgspec import Struct
from msgspec.structs import replace

from fusion_pipe import prompts
from fusion_pipe.review import findings, gate, records
from fusion_pipe.review.records import GONE, PASSED, Finding, Records
from fusion_pipe.run.report import View
from fusion_pipe.util.text import fenced, listed, one_line

CHALLENGED = {"verified": "holds", "issues-found": "was refuted"}  # what a challenge's verdict says of its finding
_MOST_LISTED = 20
_MOST_REMARKS = 2000  # characters


class Shown(Struct):
    groups: list[list[Finding]]  # of findings on the same lines
    disputes: dict[str, list[str]]  # by finding
    remarks: list[tuple[str, str]]  # who, and what a reviewer said besides its findings
    gaps: list[str]
    checks: list[str]


def shown(view: View, kept: Records) -> Shown:
    remarks = []
    for scope in (scope for scope in kept.reviews.values() if scope.remarks):
        who = view.label(scope.participant) + ("" if scope.is_clear else ", in a reply with no clear ending")
        remarks.append((who, prompts.anonymous(scope.remarks, view.status.roster) if view.blind else scope.remarks))
    checks = [f"{name}: {check.result} ({check.detail})" for name, check in kept.checks.items()]
    checks += [f"{name}: has not run" for name in kept.review.suites if name not in kept.checks]
    return Shown(findings.by_place(kept.findings), _disputes(view), remarks, _gaps(view, kept), checks)


def _disputes(view: View) -> dict[str, list[str]]:
    disputes: dict[str, list[str]] = {}
    for round_ in (round_ for round_ in view.status.rounds.values() if round_.role_name in ("challenge", "rebuttal")):
        for call in round_.answers():
            line = f"{round_.role.folder} by {view.label(call.participant)}: {call.verdict}"
            if call.verdict in CHALLENGED:
                line += f" (the finding {CHALLENGED[call.verdict]})"
            disputes.setdefault(call.subject or "", []).append(line)
    return disputes


def _gaps(view: View, kept: Records) -> list[str]:
    review, scopes = kept.review, kept.reviews.values()
    gaps = [
        f"{view.label(scope.participant)}: {one_line(what, 1000)}" for scope in scopes for what in scope.not_covered
    ]
    for path in review.not_shown:
        gaps.append(
            f"not shown to anyone: {one_line(path)}" + (f" ({review.unseen[path]})" if path in review.unseen else "")
        )
    return gaps + [
        f"staged, but different on disk; both versions were shown: {one_line(path)}" for path in review.staged
    ]


def lines(view: View, kept: Records) -> list[str]:
    """What `review` prints: the findings with the proved ones first, then the tests, then all else that was said."""
    printed = [""] if kept.findings else []
    ordered = [finding for group in findings.by_place(kept.findings) for finding in group]
    for finding in sorted(ordered, key=lambda finding: not finding.confirmed):
        printed += [*finding_lines(view, finding), ""]
    printed += closing_lines(view, kept)
    if (patch := view.run.path / "proofs.patch").exists():
        printed.append(f"To add the confirmed tests to the repo: git apply {patch}")
    # A finding that is shown above needs no second mention.
    facts = gate.facts_of(view.status, replace(kept, findings=[]), {}, [])
    return printed + [f"against ship: {one_line(fact)}" for fact in gate.gate(facts).facts[:_MOST_LISTED]]


def finding_lines(view: View, finding: Finding) -> list[str]:
    """A model's words are indented, so that none of them can pass for a line of the pipe's."""
    place = one_line(finding.file) + (f":{finding.line}" if finding.line else "")
    heading = f"{finding.id} {finding.severity} {place} ({finding.standing})"
    if finding.state == GONE:
        return [heading, f"  {one_line(finding.claim, 160)}"]
    details = [finding.claim, *([f"Fix: {finding.fix}"] if finding.fix else [])]
    evidence = dict.fromkeys(f"Evidence: {seen}" for seen in finding.evidence)
    details += evidence or ["Evidence: none; no test was run for it"]
    details.append(f"Raised by {listed(dict.fromkeys(view.label(wording.seat) for wording in finding.wordings), 20)}")
    if finding.disposition:
        details.append(f"Answered before as {finding.disposition}: {finding.reason}")
    return [heading, *_indented("\n".join(details))]


def closing_lines(view: View, kept: Records) -> list[str]:
    printed, review = [], shown(view, kept)
    for name, check in kept.checks.items():
        printed.append(one_line(f"check {name}: {check.result} ({check.detail})", 500))
        if check.result != PASSED:
            more = check.broken[_MOST_LISTED:]
            printed += [f"  broke {one_line(test)}" for test in check.broken[:_MOST_LISTED]]
            printed += [f"  and {len(more)} more"] if more else []
            printed += [f"  log: {view.run.path / log}" for log in check.logs[:1]]
    for who, text in review.remarks:
        is_long = len(text) > _MOST_REMARKS
        shortened = text[:_MOST_REMARKS] + "\n[The rest is in aggregate.md.]" if is_long else text
        printed += [f"Also said by {who}:", *_indented(shortened)]
    return [*printed, "Not covered:", *_indented("\n".join(review.gaps[:_MOST_LISTED]))] if review.gaps else printed


def _indented(text: str) -> list[str]:
    return [f"  {line}".rstrip() for line in text.splitlines()]


def markdown(view: View) -> list[str]:
    review = shown(view, records.read(view.status))
    parts = ["## Findings", "Several sources are agreement, not confidence. One source is enough."]
    for group in review.groups:
        for finding in group:
            others = ", ".join(other.id for other in group[:10] if other is not finding)
            parts.append(f"### {finding.id}: {finding.severity}, {finding.standing}")
            parts += [f"On the same lines as {others}."] if others else []
            parts += _finding(view, finding, review.disputes.get(finding.id, []))
    for who, text in review.remarks:
        parts += [f"## Also said by {who}", fenced(text)]
    for title, lines in (("Not covered", review.gaps), ("Checks", review.checks)):
        parts += [f"## {title}", fenced("\n".join(lines))] if lines else []
    return parts


def _finding(view: View, finding: Finding, disputes: list[str]) -> list[str]:
    parts = [fenced(f"{finding.file}:{finding.line}\n{finding.quote}")]
    for wording in finding.wordings:
        parts.append(
            f"From {view.label(wording.seat)} ({wording.severity}{', with a proof' if wording.proof else ''}):"
        )
        parts.append(fenced(wording.claim + (f"\n\nFix: {wording.fix}" if wording.fix else "")))
    if finding.evidence:
        parts.append(fenced("\n".join("\n  ".join([str(seen), *filter(None, seen.logs)]) for seen in finding.evidence)))
    if disputes:
        parts.append("\n".join(f"- {line}" for line in disputes))
    return parts
