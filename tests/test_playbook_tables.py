"""The tables in SKILL.md against the gates that `record` applies. A reworded row must be given its cases here."""

import re
from itertools import combinations, product

import pytest
from msgspec.structs import replace

from fusion_pipe.review import gate
from fusion_pipe.review.records import BROKEN, NOT_COMPARED, NOT_RUN, CheckResult, Finding, Records, Review, Wording
from fusion_pipe.run import plans
from tests.world import ROOT


def table(number):
    text = (ROOT / "skills/fusion/SKILL.md").read_text()
    body = re.findall(r"\| The files show \| Record \|\n\|---\|---\|\n((?:\|.*\n)+)", text)[number]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in body.splitlines()]
    return {shown: decision.strip("`") if decision.startswith("`") else None for shown, decision in rows}


def accepts(facts):
    return [vote == "accept" and facts.is_same_text and not facts.unweighed for vote in facts.votes.values()]


PLAN_ROWS = {
    "A write leak, or no draft at all": lambda facts, ruled: facts.write_leak or not facts.has_draft,
    "The operator has ruled on a split": lambda facts, ruled: ruled and (facts.standing or not all(accepts(facts))),
    "An objection or an unclear vote stands": lambda facts, ruled: facts.standing,
    "Every participant accepted this text, and coverage is not `degraded`": (
        lambda facts, ruled: facts.votes and all(accepts(facts)) and not facts.degraded
    ),
    "At least one accepted this text, but someone is missing or abstained, or there is one family": (
        lambda facts, ruled: any(accepts(facts))
    ),
    "Anything else": lambda facts, ruled: True,
}


def test_the_plan_table_gives_what_the_gate_gives_for_all_facts():
    rows, kinds = table(0), ("accept", "object", "abstain", "missing")
    assert list(rows) == list(PLAN_ROWS)
    for cast, flags in product([(), *product(kinds, repeat=2)], product((False, True), repeat=7)):
        leak, no_draft, edited, unweighed, one_family, objected_before, ruled = flags
        votes = dict(zip("ab", cast, strict=False))
        standing = [name for name, vote in votes.items() if vote == "object" or (objected_before and vote != "accept")]
        facts = plans.PlanFacts(
            write_leak=leak,
            has_draft=not no_draft,
            votes=votes,
            is_same_text=not edited,
            standing=tuple(standing),
            unweighed=("spikes/a.md",) * unweighed,
            degraded=("one family",) * one_family,
        )
        first = next(row for row in rows if PLAN_ROWS[row](facts, ruled))
        assert plans.gate(facts, ruled).decision == rows[first], (facts, ruled)


def given(**changes):
    return lambda facts: replace(facts, **changes)


def reviewed(**changes):
    return lambda facts: replace(facts, records=replace(facts.records, review=replace(facts.records.review, **changes)))


def finding(proof=None, **more):
    said = {"severity": "major", "file": "a.py", "line": 1, "quote": "x", "claim": "Wrong."}
    found = Finding(id="F1", end_line=1, located=True, side="head", wordings=[Wording(**said, proof=proof)], **said)
    return lambda facts: replace(
        facts, records=replace(facts.records, findings=[*facts.records.findings, replace(found, **more)])
    )


def check(result):
    def add(facts):
        name = result or "never run"
        ran = {name: CheckResult(result=result, detail="")} if result else {}
        records = replace(facts.records, checks=facts.records.checks | ran)
        return replace(facts, records=records, checks=facts.checks | {name: None})

    return add


REVIEW_ROWS = {
    "A write leak, or a serious finding in `deadlock`": [given(write_leak=True), finding(disposition="deadlock")],
    "A serious finding that is `accepted`, or confirmed and unanswered; or a check that the work broke": [
        finding(disposition="accepted"),
        finding(confirmed=True),
        check(BROKEN),
    ],
    "A reviewer failed or was unclear, too few answered, there is one family, or the preset's round was not played": [
        given(degraded=("b: quota",)),
        given(unclear=("raw/review/b.1.txt",)),
        reviewed(reviewers=3),
        given(reviewers={"a": "acme", "b": "acme"}),
        given(in_role=0),
    ],
    "Changed text that nobody saw, or a check or a rejected finding's proof with no result, and no waiver": [
        reviewed(unseen={"a.txt": "large"}),
        check(None),
        check(NOT_RUN),
        check(NOT_COMPARED),
        finding(proof={"path": "test_a.py"}, disposition="rejected"),
    ],
    "The work has changed since": [given(changed=("a.py",))],
    "A serious finding is unanswered": [finding()],
    "None of these": [
        given(),
        finding(severity="minor", disposition="accepted"),
        finding(disposition="rejected"),
        finding(confirmed=True, disposition="waived", waiver="Ship it."),
    ],
}
CLEAN = gate.ReviewFacts(
    records=Records(Review(), {}, [], {}), reviewers={"a": "acme", "b": "bolt"}, in_role=2, checks={}
)


@pytest.mark.parametrize("row", REVIEW_ROWS)
def test_each_row_of_the_review_table_alone_and_with_each_later_one(row):
    rows = table(1)
    assert list(rows) == list(REVIEW_ROWS)
    later = [case for first, second in combinations(rows, 2) if first == row for case in REVIEW_ROWS[second]]
    for case, other in product(REVIEW_ROWS[row], [given(), *later]):
        assert gate.gate(case(other(CLEAN))).decision == rows[row]
