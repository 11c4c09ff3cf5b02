"""The union of what the reviewers found. Nothing that one of them said is dropped."""

from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from msgspec.structs import asdict, replace

from fusion_pipe.model import ROLES
from fusion_pipe.review import blocks, records
from fusion_pipe.review.quotes import Locator
from fusion_pipe.review.records import GONE, SEVERITIES, Finding, Place, Records, Scope, Wording
from fusion_pipe.run import Run
from fusion_pipe.run.status import CallRecord, RoundRecord, Status
from fusion_pipe.util.text import counted
from fusion_pipe.workspace import copies

REVIEW_ROLES = [name for name, role in ROLES.items() if role.mode == "review" and role.for_fan]


def review_rounds(status: Status) -> list[RoundRecord]:
    return [round_ for round_ in status.rounds.values() if round_.role_name in REVIEW_ROLES]


def gather(run: Run, held_copy: Path | None = None) -> None:
    """Add the findings of the replies that were not read yet, unclear ones too. An id, once given, never changes."""
    status = run.load()
    replies = [call for round_ in review_rounds(status) for call in (*round_.answers(), *round_.unclear())]
    if all(call.file in (status.reviews or {}) for call in replies):
        return
    holding = nullcontext(held_copy) if held_copy else copies.frozen(run, shared=False)
    with holding as copy, records.edit(run) as (_, kept):
        _add_replies(run, [call for call in replies if call.file not in kept.reviews], kept, copy)
        _note_fixed(status, kept)


def _add_replies(run: Run, replies: list[CallRecord], kept: Records, copy: Path) -> None:
    locator = Locator(run, kept.review, copy)
    by_claim = {_claim_key(wording, finding): finding for finding in kept.findings for wording in finding.wordings}
    last_number = max((int(finding.id[1:]) for finding in kept.findings), default=0)
    for call in replies:
        wordings, kept.reviews[call.file] = _read(run.text(call), call)
        for wording in wordings:
            place = locator.locate(wording.file, wording.line, wording.quote)
            key = _claim_key(wording, place)
            if key not in by_claim or by_claim[key].state == GONE:
                last_number += 1
                by_claim[key] = _new_finding(f"F{last_number}", wording, place)
                kept.findings.append(by_claim[key])
            _join(by_claim[key], replace(wording, source=call.author, seat=call.participant))


def _note_fixed(status: Status, kept: Records) -> None:
    """One reviewer who does not call it fixed, or gives no clear answer, keeps an earlier finding open."""
    calls = [call for round_ in review_rounds(status) for call in round_.latest_calls()]
    scopes = [kept.reviews.get(call.file) if call.verdict == blocks.REVIEWED else None for call in calls]
    for finding in (finding for finding in kept.findings if finding.id in kept.review.asked_about):
        is_agreed = all(scope and finding.id in scope.fixed for scope in scopes)
        finding.said_fixed = finding.work_changed and is_agreed
        finding.settle()


def _read(text: str, call: CallRecord) -> tuple[list[Wording], Scope]:
    first = blocks.read(text[: call.ending_at])
    last = blocks.read(text[call.ending_at :])
    wordings = [*first.findings, *last.findings]
    if first.unreadable and not last.findings:  # asked again, its author did not list what that block held
        wordings += map(blocks.wording, first.unreadable)
    remarks = "\n\n".join(filter(None, (first.remarks, last.remarks)))
    abstained, is_clear = call.verdict == blocks.ABSTAINED, call.status == "ok"
    return wordings, Scope(
        call.participant, abstained, last.covered, first.not_covered + last.not_covered, remarks, is_clear, last.fixed
    )


def _claim_key(wording: Wording, place: Place) -> tuple[object, ...]:
    """Two wordings are one finding only if they make the same claim, as gravely, about the same place."""
    where = (place.line, place.side) if place.located else " ".join(wording.quote.split())
    return place.file, where, wording.severity, " ".join(wording.claim.lower().split())


def _new_finding(name: str, wording: Wording, place: Place) -> Finding:
    return Finding(**asdict(place), id=name, severity=wording.severity, quote=wording.quote, claim=wording.claim)


def _join(finding: Finding, wording: Wording) -> None:
    if any((other.source, other.proof) == (wording.source, wording.proof) for other in finding.wordings):
        return
    finding.wordings.append(wording)
    finding.sources = list(dict.fromkeys([*finding.sources, wording.source]))
    finding.fix = finding.fix or wording.fix
    finding.check = finding.check or wording.check
    finding.proof = finding.proof or wording.proof


def by_place(findings: list[Finding]) -> list[list[Finding]]:
    """Those on overlapping lines together; confirmed ones first, and then the gravest."""
    groups: list[list[Finding]] = []
    reached: tuple[str, str | None, int] = ("", None, 0)
    for finding in sorted(findings, key=lambda found: (found.file, found.side or "", found.line or 0)):
        is_same_file = finding.located and reached[:2] == (finding.file, finding.side)
        if not (is_same_file and (finding.line or 0) <= reached[2]):
            groups.append([])
            reached = (finding.file, finding.side, 0)
        groups[-1].append(finding)
        reached = (finding.file, finding.side, max(reached[2], finding.end_line or 0))
    return sorted((sorted(group, key=_importance) for group in groups), key=lambda group: _importance(group[0]))


def _importance(finding: Finding) -> tuple[bool, bool, bool, int, bool, int]:
    is_settled = finding.disposition in (*records.DISMISSED, "resolved")
    rank = SEVERITIES.index(finding.severity)
    return finding.state == GONE, not finding.confirmed, is_settled, rank, not finding.located, int(finding.id[1:])


def unparsed(status: Status, kept: Records) -> list[str]:
    """The replies that had no readable block, and the items that were no finding."""
    replies = [call.partial for round_ in review_rounds(status) for call in round_.calls if call.partial]
    return replies + [finding.id for finding in kept.findings if any(wording.unparsed for wording in finding.wordings)]


def summary(status: Status) -> list[str]:
    kept = records.read(status)
    if not kept.reviews and not kept.findings:
        return []
    live = [finding for finding in kept.findings if finding.state != GONE]
    lines = [_counts(live, len(unparsed(status, kept)))]
    if any(finding.state != "new" for finding in kept.findings):
        lines.append(_by_state(kept.findings))
    if answers := Counter(finding.disposition for finding in live if finding.disposition):
        lines.append("answered: " + ", ".join(f"{number} {answer}" for answer, number in sorted(answers.items())))
    return lines + _abstentions(kept)


def _by_state(found: list[Finding]) -> str:
    ids = {state: [finding.id for finding in found if finding.state == state] for state in (GONE, "open", "new")}
    return "; ".join(f"{state}: {', '.join(names) or 'none'}" for state, names in ids.items())


def _counts(live: list[Finding], unparsed_count: int) -> str:
    counts = {severity: sum(finding.severity == severity for finding in live) for severity in SEVERITIES}
    counts["confirmed"] = sum(finding.confirmed for finding in live)
    counts["not located"] = sum(not (finding.located or finding.edited) for finding in live)
    counts["unparsed"] = unparsed_count
    detail = ", ".join(f"{number} {what}" for what, number in counts.items() if number)
    return counted(len(live), "finding") + (f": {detail}" if detail else "")


def _abstentions(kept: Records) -> list[str]:
    names = sorted({scope.participant for scope in kept.reviews.values() if scope.abstained})
    return [f"abstained: {', '.join(names)}"] if names else []
