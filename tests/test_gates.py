"""The two gates as pure functions, and `record` as their notary."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fusion_pipe.commands import DECISIONS
from fusion_pipe.review import gate, records
from fusion_pipe.review.records import CheckResult, Evidence, Finding, Records, Review, Wording
from fusion_pipe.run import plans
from fusion_pipe.run.status import Author
from tests.reviews import TRUE, answer, break_it, findings, finds, review

AGREED = plans.PlanFacts(votes={"ann": "accept", "bob": "accept"})


def bob(vote):
    return {"votes": {"ann": "accept", "bob": vote}}


@pytest.mark.parametrize(
    ("facts", "decision", "with_ruling"),
    [
        ({}, "consensus", "consensus"),
        ({"write_leak": True} | bob("object"), "blocked", "blocked"),
        ({"write_leak": True}, "blocked", "blocked"),
        ({"has_draft": False}, "blocked", "blocked"),
        ({"votes": {}}, "blocked", "blocked"),
        (bob("object"), "blocked", "operator_decision"),
        (bob("abstain"), "degraded", "operator_decision"),
        (bob("missing"), "degraded", "operator_decision"),
        (bob("missing") | {"standing": ("bob",)}, "blocked", "operator_decision"),
        ({"standing": ("backup",)}, "blocked", "operator_decision"),
        ({"votes": {"ann": "abstain", "bob": "missing"}}, "blocked", "operator_decision"),
        ({"is_same_text": False}, "blocked", "operator_decision"),
        ({"unweighed": ("spikes/ann.md",)}, "blocked", "operator_decision"),
        ({"degraded": ("one family",)}, "degraded", "degraded"),
    ],
    ids=str,
)
def test_the_plan_gate(facts, decision, with_ruling):
    verdict = plans.gate(replace(AGREED, **facts), has_ruling=False)

    assert verdict.decision == decision
    assert bool(verdict.facts) == (decision != "consensus")
    assert plans.gate(replace(AGREED, **facts), has_ruling=True).decision == with_ruling


@given(st.lists(st.sampled_from(["accept", "object", "abstain", "missing"]), max_size=5))
def test_no_number_of_accepts_outweighs_one_other_vote(votes):
    decision = plans.gate(plans.PlanFacts(votes={str(n): vote for n, vote in enumerate(votes)}), False).decision

    assert (decision == "consensus") == (set(votes) == {"accept"})
    assert decision == "blocked" or "object" not in votes


def finding(**facts):
    place = {"file": "a.py", "line": 1, "end_line": 1, "located": True, "side": "head"}
    return Finding(**{"id": "F1", "severity": "major", "quote": "x", "claim": "Wrong.", **place} | facts)


def reviewed(found=None, check=None, asked=None, **facts):
    results = {"unit": CheckResult(result=check, detail="", command=["test"])} if check else {}
    kept = Records(Review(**asked or {}), {}, [finding(**found)] if found is not None else [], results)
    usual = {"reviewers": {"ann": "acme", "bob": "bolt"}, "in_role": 2, "checks": {"unit": ["test"]} if check else {}}
    return gate.ReviewFacts(records=kept, **usual | facts)


def proved(result=None):
    wording = Wording(severity="major", file="a.py", line=1, quote="x", claim="Wrong.", proof={"path": "test_a.py"})
    evidence = [Evidence(kind="proof", result=result, detail="", wording=0)] if result else []
    return {"wordings": [wording], "evidence": evidence}


def waived(name, **asked):
    return {"waivers": {name: "Ship it."}} | asked


REJECTED, ONLY_ANN = {"disposition": "rejected"}, {"reviewers": {"ann": "acme"}, "in_role": 1}
REVIEWS = {
    "nothing found": ({}, "ship"),
    "a write leak": ({"write_leak": True}, "blocked"),
    "a deadlock and a broken check": ({"found": {"disposition": "deadlock"}, "check": records.BROKEN}, "blocked"),
    "unanswered": ({"found": {}}, "blocked"),
    "unanswered, but minor": ({"found": {"severity": "minor"}}, "ship"),
    "unanswered, but gone": ({"found": {"state": records.GONE}}, "ship"),
    "accepted": ({"found": {"disposition": "accepted"}, "degraded": ("bob: quota",)}, "revise"),
    "confirmed": ({"found": {"confirmed": True}}, "revise"),
    "rejected": ({"found": REJECTED}, "ship"),
    "rejected before its proof ran": ({"found": REJECTED | proved()}, "degraded"),
    "the same, waived": ({"found": REJECTED | proved() | {"waiver": "Ship it."}}, "ship"),
    "rejected after its proof ran": ({"found": REJECTED | proved(records.NOT_REPRODUCED)}, "ship"),
    "resolved, but proved before": ({"found": {"disposition": "resolved", "proved": [0]}}, "degraded"),
    "rejected with no proof, which a pack needs": ({"found": REJECTED, "asked": {"needs_proof": True}}, "degraded"),
    "a check that passed": ({"check": records.PASSED}, "ship"),
    "old failures": ({"check": records.OLD_FAILURES}, "ship"),
    "a broken check": ({"check": records.BROKEN}, "revise"),
    "a broken check, waived": ({"check": records.BROKEN, "asked": waived("check unit")}, "ship"),
    "a check that could not run": ({"check": records.NOT_RUN}, "degraded"),
    "a check that cannot be compared": ({"check": records.NOT_COMPARED}, "degraded"),
    "a check that never ran": ({"checks": {"unit": None}}, "degraded"),
    "a check whose command has changed": ({"check": records.PASSED, "checks": {"unit": ["other"]}}, "degraded"),
    "a reviewer failed": ({"degraded": ("cat: quota",)}, "degraded"),
    "an unclear reply": ({"unclear": ("raw/review/cat.1.txt",)}, "degraded"),
    "too few, whatever is waived": ({"asked": waived("preset", reviewers=3)}, "degraded"),
    "one family": ({"reviewers": {"ann": "acme", "amy": "acme"}}, "degraded"),
    "one and the author": (ONLY_ANN | {"asked": {"reviewers": 1, "author": Author("bob", "bolt")}}, "ship"),
    "the preset's round was not played": ({"in_role": 0}, "degraded"),
    "the preset's round, waived": ({"in_role": 0, "asked": waived("preset")}, "ship"),
    "unseen text": ({"asked": waived("file other", unseen={".env": "a credential file"})}, "degraded"),
    "unseen text, waived": ({"asked": waived("file .env", unseen={".env": "a credential file"})}, "ship"),
    "a later change": ({"changed": ("a.py",)}, None),
}


@pytest.mark.parametrize("case", REVIEWS)
def test_the_review_gate(case):
    facts, decision = REVIEWS[case]
    verdict = gate.gate(reviewed(**facts))

    assert verdict.decision == decision
    assert bool(verdict.facts) == (decision != "ship")


@pytest.mark.parametrize(
    ("found", "fault"),
    [
        ({"disposition": "resolved"}, "needs a changed copy"),
        ({"disposition": "resolved", "work_changed": True, "confirmed": True}, "is still confirmed"),
        ({"disposition": "resolved", "work_changed": True}, None),
        ({"disposition": "rejected", "confirmed": True}, "is confirmed, and cannot be rejected"),
        ({"disposition": "waived", "was_confirmed": True}, "was confirmed, and cannot be waived"),
        ({"disposition": "waived", "confirmed": True, "waiver": "Ship it."}, None),
    ],
)
def test_answers_that_the_files_contradict(found, fault):
    faults = gate.false_answers(reviewed(found).records)

    assert [fault in said for said in faults] == ([True] if fault else [])


def recordable(world, *args):
    return [decision for decision in DECISIONS if world.pipe("record", decision, *args, code=None).returncode == 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("vote", "allowed"),
    [
        ("VOTE: accept", ["consensus"]),
        ("VOTE: abstain", ["operator_decision", "degraded"]),
        ("VOTE: object", ["operator_decision", "blocked"]),
        ("VOTE: perhaps", ["operator_decision", "blocked"]),
    ],
)
def test_record_writes_only_what_the_plan_gate_gives(world, vote, allowed):
    world.fan("ann", "bob")
    world.script("bob", f"answer({vote!r})")
    world.vote(code=None)

    assert recordable(world, "--reason", "The operator says so.") == allowed


@pytest.mark.slow
@pytest.mark.parametrize(("said", "allowed"), [("rejected", "ship"), ("accepted", "revise"), ("deadlock", "blocked")])
def test_record_writes_only_what_the_review_gate_gives(world, said, allowed):
    break_it(world)
    finds(world, "ann", TRUE)
    answer(review(world), F1=said)

    assert recordable(world, "--reason", "The operator says so.") == [allowed]


def test_a_risk_reaches_the_host_concerns_md_and_the_receipt(world):
    run = world.fan("ann", "bob")
    world.script("ann", "answer('Sound.\\nRISK: none\\nVOTE: accept')")
    world.script("bob", "answer('Sound.\\n3. **Vote.**\\n**RISK:** The index may lock.\\nVOTE: accept')")

    assert "it adds: The index may lock." in world.vote().stdout
    assert str(run / "concerns.md") in world.pipe("record", "consensus").stdout
    assert "The index may lock." in (run / "concerns.md").read_text()
    assert json.loads((run / "receipt.json").read_text())["concerns"] == {"bob": "The index may lock."}
    world.script("bob")
    world.script("ann")
    world.vote(text="1. Greet, with no index.\n")
    world.pipe("record", "consensus")
    assert "index" not in (run / "concerns.md").read_text()


def test_neither_a_backup_nor_a_crash_replaces_an_unclear_vote(world):
    world.configure(panels={"duo": {"members": ["ann", {"name": "bob", "backup": "cat"}]}})
    world.fan("--panel", "duo")
    world.script("bob", "answer('It loses data.\\nVOTE: object'); sys.exit(1)")
    world.vote(code=1)
    world.vote(code=1)

    assert (world.called("vote"), world.called("ending")) == (["ann", "bob"], ["bob", "bob"])
    assert "the gate gives blocked" in world.pipe("record", "degraded", code=1).stderr


def test_an_unclear_check_is_asked_once_for_its_ending_and_shown_to_the_voters(world):
    world.fan("ann", "bob")
    world.script("bob", "answer('Step 2 is odd.' if role != 'vote' else None)")
    world.pipe("cross", code=1)
    world.vote()

    assert (world.called("cross"), world.called("ending")) == (["ann", "bob"], ["bob"])
    assert all("Step 2 is odd." in call["prompt"] for call in world.calls("vote"))


@pytest.mark.parametrize(
    "unclear",
    [json.dumps({"findings": [TRUE]})[:-2], f"```yaml\n- severity: major\n  claim: {TRUE['claim']}\n```"],
    ids=["cut off", "yaml"],
)
def test_an_unclear_review_keeps_its_finding_when_its_ending_has_none(world, unclear):
    break_it(world)
    nothing = '{"findings": [], "covered": ["all"]}'
    world.script("ann", f"answer({nothing!r} if role == 'ending' else {unclear!r})")
    run = review(world)

    assert (world.called("review"), world.called("ending")) == (["ann", "bob"], ["ann"])
    assert TRUE["claim"] in findings(run)[0]["claim"]
    assert "F1 (major) is unanswered" in world.pipe("record", "ship", code=1).stderr


def test_a_second_answer_to_one_finding_does_not_replace_the_first(world):
    break_it(world)
    finds(world, "ann", TRUE)
    answer(review(world), F1="accepted", f1="rejected")

    assert "answers F1 twice" in world.pipe("record", "ship", code=2).stderr
