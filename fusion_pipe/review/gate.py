"""The review gate: the decision that the playbook's table gives for what the files show. And a review's receipt."""

from msgspec import Struct

from fusion_pipe.review import findings, sections
from fusion_pipe.review.records import (
    BROKEN,
    DISMISSED,
    GONE,
    NOT_COMPARED,
    NOT_REPRODUCED,
    NOT_RUN,
    REPRODUCED,
    SEVERITIES,
    Finding,
    PlanLink,
    Pull,
    Records,
    Review,
)
from fusion_pipe.run.plans import Verdict
from fusion_pipe.run.status import Author, CallRecord, RoundRecord, Status
from fusion_pipe.util import files
from fusion_pipe.util.text import counted, listed


class ReviewFacts(Struct, frozen=True, kw_only=True):
    records: Records
    write_leak: bool = False
    degraded: tuple[str, ...] = ()  # the reasons
    reviewers: dict[str, str]  # by name, the family of each one who saw the work and abstained from no part
    in_role: int  # how many of them had the role that the preset asks for
    unclear: tuple[str, ...] = ()  # the files of replies with no clear ending
    checks: dict[str, list[str] | None]  # those that must run, each with its command if it is configured
    changed: tuple[str, ...] = ()  # since the review


def gate(facts: ReviewFacts) -> Verdict:
    kept = facts.records
    serious = [finding for finding in kept.findings if finding.is_serious]
    rows = [
        ("blocked", _for_the_operator(facts, serious)),
        ("revise", _to_fix(kept, serious)),
        ("degraded", _missing_reviews(facts) + _unseen(kept.review) + _not_run(facts) + _untested(kept, serious)),
        (None, [f"the work has changed since it was reviewed ({listed(facts.changed)})"] if facts.changed else []),
        ("blocked", [f"{f.id} ({f.severity}) is unanswered" for f in serious if not (f.disposition or f.confirmed)]),
    ]
    decision = next((decision for decision, found in rows if found), "ship")
    return Verdict(decision, [fact for _, found in rows for fact in found])


def false_answers(kept: Records) -> list[str]:
    """Answers that the files contradict. No decision may rest on one."""
    return [f"{finding.id} {fault}" for finding in kept.findings if (fault := _false_answer(finding))]


def _false_answer(finding: Finding) -> str | None:
    if finding.state == GONE:
        return None
    if finding.disposition == "resolved" and not finding.work_changed:
        return "is called resolved, which needs a changed copy: fix it, then review with --after"
    if finding.disposition == "resolved" and finding.confirmed:
        return "is called resolved, but is still confirmed"
    if finding.disposition in DISMISSED and (finding.confirmed or finding.was_confirmed) and not finding.waiver:
        tense = "is" if finding.confirmed else "was"
        return f"{tense} confirmed, and cannot be {finding.disposition} without the operator's words as its `waiver`"
    return None


def _for_the_operator(facts: ReviewFacts, serious: list[Finding]) -> list[str]:
    deadlocks = [f"{f.id} ({f.severity}) is still open (deadlock)" for f in serious if f.disposition == "deadlock"]
    return ["a participant wrote to the frozen copy", *deadlocks] if facts.write_leak else deadlocks


def _to_fix(kept: Records, serious: list[Finding]) -> list[str]:
    found = [f"{f.id} ({f.severity}) is still open (accepted)" for f in serious if f.disposition == "accepted"]
    found += [f"{f.id} ({f.severity}) is confirmed" for f in serious if f.confirmed and not f.disposition]
    broken = (name for name, check in kept.checks.items() if check.result == BROKEN)
    return found + [f"the check {name} failed" for name in broken if f"check {name}" not in kept.review.waivers]


def _missing_reviews(facts: ReviewFacts) -> list[str]:
    review, found = facts.records.review, []
    if len(facts.reviewers) < review.reviewers:
        answered = counted(len(facts.reviewers), "reviewer")
        found.append(f"{answered} answered, and the preset {review.preset} needs {review.reviewers}")
    elif facts.in_role < review.reviewers and "preset" not in review.waivers:
        found.append(f"the preset {review.preset} needs its own round, `fan --role {review.role}`")
    if facts.degraded:
        found.append(f"the run is degraded ({listed(facts.degraded)})")
    elif facts.reviewers and len(families(facts)) < 2:
        found.append("those who did not abstain are of one family")
    elif review.rest_by_one_family:
        found.append("only one family read what has not changed since the earlier review; review without --after")
    return found + [f"the reply in {file} has no clear ending" for file in facts.unclear]


def _unseen(review: Review) -> list[str]:
    found = []
    for path, why in review.unseen.items():
        names = [*(glob for glob in review.excluded if sections.matches(path, glob)), path]
        if not any(f"file {name}" in review.waivers for name in names):
            found.append(f"nobody saw {path} ({why}); only the operator can waive `file {names[0]}`")
    return found


def families(facts: ReviewFacts) -> set[str]:
    author = facts.records.review.author
    return {*facts.reviewers.values(), *([author.family] if author else [])}


def _not_run(facts: ReviewFacts) -> list[str]:
    kept, found = facts.records, []
    for name, command in facts.checks.items():
        check = kept.checks.get(name)
        if f"check {name}" in kept.review.waivers:
            continue
        if not check or (check.command and command and check.command != command):
            found.append(f"the check {name} has not run; run `check`")
        elif check.result in (NOT_RUN, NOT_COMPARED):
            found.append(f"the check {name} {check.result}")
    return found


def _untested(kept: Records, serious: list[Finding]) -> list[str]:
    """Findings that the host has closed, though a test that could say otherwise has not run."""
    found = []
    for finding in (f for f in serious if f.disposition in ("rejected", "resolved") and not f.waiver):
        results = {seen.wording: seen.result for seen in finding.evidence if seen.kind == "proof"}
        if any(results.get(index, NOT_RUN) == NOT_RUN for index in finding.proofs):
            found.append(f"{finding.id} has a proof that has not run")
        elif finding.proved:
            found.append(f"{finding.id} was proved before, and is not shown to be gone")
        elif kept.review.needs_proof and finding.located and not {NOT_REPRODUCED, REPRODUCED} & {*results.values()}:
            found.append(f"{finding.id} has no proof that ran, which its pack requires unless the operator waives it")
    return found


def facts_of(status: Status, kept: Records, configured: dict[str, list[str]], changed: list[str]) -> ReviewFacts:
    rounds = findings.review_rounds(status)
    whole = _whole_reviews(rounds)
    in_role = {call.participant for round_, call in whole if kept.review.role in ("review", round_.role_name)}
    checks: dict[str, list[str] | None] = {**configured} if configured else dict.fromkeys(kept.review.suites)
    return ReviewFacts(
        records=kept,
        write_leak=status.write_leak,
        degraded=tuple(status.coverage.reasons),
        reviewers={call.participant: call.family or "" for _, call in whole},
        in_role=len(in_role),
        unclear=tuple(call.file for round_ in rounds for call in round_.unclear()),
        checks={name: command for name, command in checks.items() if kept.review.bases or name in kept.checks},
        changed=tuple(changed),
    )


def _whole_reviews(rounds: list[RoundRecord]) -> list[tuple[RoundRecord, CallRecord]]:
    """One who abstained from a part of the work, or did not answer it, has not reviewed the work in that round."""
    on_the_work = [(round_, call) for round_ in rounds if round_.of for call in round_.latest_calls()]
    incomplete = {(round_.key, call.participant) for round_, call in on_the_work if call.verdict != "reviewed"}
    return [(round_, call) for round_, call in on_the_work if (round_.key, call.participant) not in incomplete]


class Gap(Struct):
    participant: str
    what: str


class EvidenceReceipt(Struct):
    kind: str
    check: str | None
    result: str


class FindingReceipt(Struct, kw_only=True):
    id: str
    severity: str
    file: str
    line: int | None
    located: bool
    sources: list[str]
    state: str
    confirmed: bool
    disposition: str | None
    same_as: str | None
    sha256: str
    evidence: list[EvidenceReceipt]


class ReviewReceipt(Struct, kw_only=True):
    """Metadata and hashes: no code, no claim and no reason but the operator's."""

    preset: str
    packs: list[str]
    author: Author | None
    bases: dict[str, str | None] | None
    trees: dict[str, str]  # of the repos inside the user's
    files: dict[str, str | None]
    not_shown: list[str]
    unseen: dict[str, str]
    staged: list[str]
    left_out: dict[str, str]
    excluded: list[str]
    after: str | None
    is_since_earlier: bool
    plan: PlanLink | None
    pull: Pull | None
    roles: list[str]
    minimum: int
    reviewers: list[str]
    fused: bool
    abstained: list[str]
    not_covered: list[Gap]
    unparsed: list[str]
    counts: dict[str, int]
    checks: dict[str, str]
    waivers: dict[str, str]
    findings: list[FindingReceipt]


def receipt_of(status: Status, facts: ReviewFacts) -> ReviewReceipt:
    kept, review = facts.records, facts.records.review
    scopes = kept.reviews.values()
    return ReviewReceipt(
        preset=review.preset,
        packs=review.packs,
        author=review.author,
        bases=review.bases,
        trees={prefix: layer.tree for prefix, layer in status.snapshot.layers.items() if prefix},
        files=review.files,
        not_shown=review.not_shown,
        unseen=review.unseen,
        staged=review.staged,
        left_out=status.snapshot.left_out,
        excluded=review.excluded,
        after=review.after,
        is_since_earlier=review.is_since_earlier,
        plan=review.plan,
        pull=review.pull,
        roles=list(status.roster_rounds()),
        minimum=review.reviewers,
        reviewers=sorted(facts.reviewers),
        fused=bool(facts.reviewers) and not facts.degraded and len(families(facts)) > 1,
        abstained=sorted({scope.participant for scope in scopes if scope.abstained}),
        not_covered=[Gap(scope.participant, what) for scope in scopes for what in scope.not_covered],
        unparsed=findings.unparsed(status, kept),
        counts=_counts(kept),
        checks=dict.fromkeys(facts.checks, "has not run") | {name: check.result for name, check in kept.checks.items()},
        waivers=_waivers(kept),
        findings=[_finding_receipt(finding) for finding in kept.findings],
    )


def _counts(kept: Records) -> dict[str, int]:
    return {severity: sum(finding.severity == severity for finding in kept.findings) for severity in SEVERITIES}


def _waivers(kept: Records) -> dict[str, str]:
    waived = (finding for finding in kept.findings if finding.waiver or finding.disposition == "waived")
    return {finding.id: finding.waiver or finding.reason or "" for finding in waived} | kept.review.waivers


def _finding_receipt(finding: Finding) -> FindingReceipt:
    same = {key: getattr(finding, key) for key in FindingReceipt.__struct_fields__ if key not in ("sha256", "evidence")}
    evidence = [EvidenceReceipt(seen.kind, seen.check, seen.result) for seen in finding.evidence]
    return FindingReceipt(**same, sha256=files.digest(finding), evidence=evidence)
