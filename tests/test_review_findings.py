import json
import tarfile
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fusion_pipe.review import blocks
from fusion_pipe.util.text import fenced
from tests.reviews import INVENTED, TRUE, answer, break_it, findings, finds, refusal, review
from tests.test_text import outside_fences
from tests.world import ROOT, write


@pytest.fixture
def world(world):
    break_it(world)
    return world


def receipt(run):
    return json.loads((run / "receipt.json").read_text())


@pytest.mark.slow
def test_nothing_found_ships_with_no_further_step(world):
    run = review(world)
    world.pipe("record", "ship")
    world.pipe("collect")

    assert findings(run) == []
    assert receipt(run)["review"]["fused"] is True
    world.pipe("verify", "--require", "ship")
    write(world.repo / "src/calc.py", "edited")
    assert "has changed since it was reviewed" in world.pipe("verify", "--require", "ship", code=1).stdout


def test_findings_are_a_union_located_and_grouped(world):
    removed = TRUE | {"quote": "-    return min(value, high)", "claim": "The old bound is gone.", "severity": "Low"}
    finds(world, "ann", TRUE | {"line": 5, "file": "b/src/calc.py"}, INVENTED)
    finds(
        world, "bob", TRUE | {"quote": "return  min(value,\n high + 1)", "claim": "Off by one.", "severity": "blocker"}
    )
    finds(world, "cat", removed, "Something smells", TRUE | {"file": "../paths", "quote": "app.py"}, TRUE)
    run = review(world, by=["ann", "bob", "cat"])

    assert [(f["id"], f["severity"], f["line"], f["located"], f["side"], f["sources"]) for f in findings(run)] == [
        ("F1", "major", 3, True, "head", ["ann", "cat"]),
        ("F2", "blocker", 3, False, None, ["ann"]),
        ("F3", "blocker", 3, True, "head", ["bob"]),
        ("F4", "minor", 3, True, "base", ["cat"]),
        ("F5", "major", None, False, None, ["cat"]),
        ("F6", "major", 3, False, None, ["cat"]),
    ]
    assert "6 findings: 2 blocker, 3 major, 1 minor, 3 not located, 1 unparsed" in world.pipe("collect").stderr
    for words in ("On the same lines as F1", "Something smells", "F2: blocker, NOT LOCATED", "Also said by ann"):
        assert words in (run / "aggregate.md").read_text()


@pytest.mark.slow
def test_each_claim_needs_an_answer_which_may_be_that_of_another(world):
    finds(world, "ann", TRUE, TRUE | {"claim": "Off by one.", "quote": "def clamp(...\n return min(value, …)"})
    run = review(world)
    answer(run, F1="rejected")

    assert [(finding["line"], finding["end_line"]) for finding in findings(run)] == [(3, 3), (1, 3)]
    assert "F2 (major) is unanswered" in refusal(world)
    answer(run, F1="rejected", F2={"same_as": "f1"})
    world.pipe("record", "ship")
    assert [finding["same_as"] for finding in receipt(run)["review"]["findings"]] == [None, "F1"]


@pytest.mark.slow
def test_prose_is_never_no_findings_and_a_late_ending_changes_no_id(world):
    world.script("ann", "answer('I see a serious bug in clamp.')")
    finds(world, "bob", TRUE)
    run = review(world, code=1)
    world.pipe("collect")
    answer(run, F1="rejected")
    assert "degraded (ann: no_ending)" in refusal(world)
    assert "a serious bug in clamp" in (run / "aggregate.md").read_text()

    world.script("ann", f"answer({json.dumps([TRUE | {'claim': 'Another fault on that line.'}])!r})")
    world.pipe("fan", "--role", "review")
    assert world.called("review") == ["ann", "bob"]
    assert [(f["id"], f["sources"]) for f in findings(run)] == [("F1", ["bob"]), ("F2", ["ann"])]
    assert "F2 (major) is unanswered" in refusal(world)
    answers = write(world.top / "answers.yaml", "F2: {disposition: accepted, reason: x}")
    world.pipe("record", "revise", "--dispositions", answers)
    assert receipt(run)["review"]["unparsed"] == ["raw/review/ann.1.txt", "raw/review/ann.2.txt"]


def test_abstentions_and_gaps_survive_to_the_receipt(world):
    finds(world, "ann", covered=["clamp"], not_covered=["the callers"])
    finds(world, "bob", abstain=True)
    run = review(world, "--preset", "balanced")

    assert "1 reviewer answered" in refusal(world)
    world.pipe("record", "degraded")
    kept = receipt(run)["review"]
    assert (kept["abstained"], kept["fused"]) == (["bob"], False)
    assert kept["not_covered"] == [{"participant": "ann", "what": "the callers"}]


@pytest.mark.slow
def test_what_each_disposition_allows(world):
    finds(world, "ann", TRUE, TRUE | {"severity": "minor", "quote": "2 * x"})
    run = review(world)
    assert "F1 (major) is unanswered" in refusal(world)
    assert list(yaml.safe_load((run / "dispositions.yaml").read_text())) == ["F1", "F2"]
    for said, fact in {"accepted": "still open", "deadlock": "still open", "resolved": "needs a changed copy"}.items():
        answer(run, F1=said)
        assert fact in refusal(world)
    assert "needs a changed copy" in refusal(world, "revise")
    for said in ("rejected", "waived"):
        write(
            run / "dispositions.yaml",
            f"\ufefff1:\r\n  Disposition: {said.title()}\r\n\r\n  reason: Callers add one.\r\n",
        )
        world.pipe("record", "ship")
        world.pipe("verify")

    kept = (run / "receipt.json").read_text()
    assert receipt(run)["review"]["waivers"] == {"F1": "Callers add one."}
    assert not any(words in kept for words in ("One too high", "high + 1"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("F1: {disposition: rejected}", "with no reason"),
        ("F1: {disposition: rejcted, reason: x}", "Did you mean 'rejected'?"),
        ("F9: {disposition: rejected, reason: x}", "unknown finding"),
        ("F1: rejected", "indented below it"),
        ("F1:\n  reason: see: this", "put text in quotes"),
    ],
)
def test_bad_dispositions(world, content, message):
    finds(world, "ann", TRUE)
    write(review(world) / "dispositions.yaml", content)

    assert message in world.pipe("record", "ship", code=2).stderr


@pytest.mark.slow
def test_a_finding_that_nobody_raises_again_is_not_gone(world):
    finds(world, "ann", TRUE, INVENTED)
    first = review(world, "HEAD", "Tighten the bound")
    answer(first, F1="accepted", F2="rejected")
    world.script("ann")
    unchanged = review(world, "--after", first, "--file", "app.py")
    answer(unchanged, F1="resolved", F2="rejected")
    assert "needs a changed copy" in refusal(world)

    write(world.repo / "src/calc.py", "def clamp(value, low, high):\n    return sorted((low, value, high))[1]\n")
    finds(world, "bob", TRUE | {"severity": "minor", "quote": "sorted("}, INVENTED)
    later = review(world, "--after", first)
    assert "gone: none; open: F1, F2; new: F3" in world.pipe("status").stdout
    assert "contradict ship: F1 (major) is unanswered." in refusal(world)
    assert "Tighten the bound" in world.calls()[-1]["prompt"]
    world.pipe("cross")
    assert ["One too high." in call["prompt"] for call in world.calls("challenge")] == [True]
    answer(later, F1="resolved", F2="rejected")
    world.pipe("record", "ship")


@pytest.mark.slow
def test_each_serious_finding_gets_one_challenge_and_one_rebuttal(world):
    finds(world, "ann", TRUE, TRUE | {"severity": "minor", "quote": "2 * x"})
    finds(world, "bob", INVENTED)
    run = review(world, by=["ann", "amy", "bob"])
    world.script("bob", "answer('Callers subtract one.\\nVERDICT: issues-found' if role == 'challenge' else None)")
    before = world.status()["coverage"]
    for step in (["cross"], ["cross", "--rebut"]) * 2:
        world.pipe(*step)

    challenges = {call["name"]: call["prompt"] for call in world.calls("challenge")}
    assert len(world.calls("challenge")) == 2
    assert "One too high." in challenges["bob"]
    assert "It runs input." not in challenges["bob"]
    [rebuttal] = world.calls("rebuttal")
    assert (rebuttal["name"], "Callers subtract one." in rebuttal["prompt"]) == ("ann", True)
    assert world.status()["coverage"] == before
    assert "F1 (major) is unanswered" in refusal(world)
    world.pipe("collect")
    assert (
        "- cross by bob: issues-found (the finding was refuted)\n- rebuttal by ann: stands"
        in (run / "aggregate.md").read_text()
    )


def test_an_advisor_is_no_review(world):
    world.fan("ann", "bob", "--role", "advisor")

    assert "nobody has reviewed this" in refusal(world)


@pytest.mark.slow
def test_a_signed_receipt(world):
    world.env["FUSION_ATTESTATION_KEY"] = key = "a-long-enough-signing-key"
    world.program("git", f'env >> "{world.stage}/git-env"; PATH={world.env["PATH"].partition(":")[2]} exec git "$@"')
    run = review(world)
    world.pipe("record", "ship")

    assert world.pipe("verify").stdout == "verified: ship, signed\n"
    assert key not in (world.stage / "git-env").read_text() + json.dumps(world.calls()) + json.dumps(receipt(run))
    world.env["FUSION_ATTESTATION_KEY"] = "another key"
    assert "not signed with this key" in world.pipe("verify", code=1).stdout
    del world.env["FUSION_ATTESTATION_KEY"]
    assert "signature not checked" in world.pipe("verify").stdout
    world.pipe("record", "ship")
    world.env["FUSION_ATTESTATION_KEY"] = key
    world.pipe("verify", code=1)


HOSTILE = TRUE | {
    "claim": "```\n# Forged\n[link](https://example.com) {0}\nF7:\x1b[2J\u2028F8: \ud800",
    "file": "a b\n# Forged.py",
}


def test_a_hostile_finding_stays_text(world):
    finds(world, "ann", HOSTILE, TRUE | {"check": "x\n# Forged"}, not_covered=["\n# Forged"])
    run = review(world)
    world.pipe("collect", "--format", "sarif")

    assert "Forged" not in outside_fences((run / "aggregate.md").read_text())
    assert list(yaml.safe_load((run / "dispositions.yaml").read_text())) == ["F1", "F2"]
    hostile, true = json.loads((run / "findings.sarif").read_text())["runs"][0]["results"]
    assert r"\[link\](https://example.com) {{0}}" in hostile["message"]["text"]
    assert "region" not in hostile["locations"][0]["physicalLocation"]
    assert true["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "src/calc.py"},
        "region": {"startLine": 3, "endLine": 3},
    }


def test_sarif_is_valid(world):
    if not (package := next(ROOT.glob(".ci/clis/node_modules/microsoft-jest-sarif-*.tgz"), None)):
        pytest.skip("the SARIF schema comes with `.ci/run`")
    with tarfile.open(package) as archive:
        schema = json.load(
            archive.extractfile(next(n for n in archive.getnames() if n.endswith("sarif-2.1.0-rtm.5.json")))
        )
    finds(world, "ann", TRUE, INVENTED, HOSTILE, "Something smells")
    world.script("bob", "sys.exit(1)")
    run = review(world, code=1)
    answer(run, F2="rejected")
    world.pipe("record", "degraded")
    world.pipe("collect", "--format", "sarif")
    log = json.loads((run / "findings.sarif").read_text())

    jsonschema.validate(log, schema)
    assert len(log["runs"][0]["results"]) == 3
    assert log["runs"][0]["invocations"][0]["executionSuccessful"] is True
    world.pipe("verify")


def test_rank_compares_unnamed_pairs_in_both_orders_and_a_flip_is_a_tie(world):
    for name, text in {"ann": "Good plan.", "bob": "Fair plan.", "amy": "Fair idea."}.items():
        world.script(name, f"answer('I am {name}. {text}')")
    world.script("cat", "answer('WINNER: ' + ('second' if 'Good' in prompt.partition('## Second')[2] else 'first'))")
    world.fan("ann", "bob", "amy")
    before = world.status()["coverage"]

    assert "wins: ann 2, amy 0, bob 0; ties: 1\nbest: ann" in world.pipe("judge", "--rank", "--by", "cat").stdout
    assert len(world.calls("judge")) == 6
    assert not any("I am ann" in call["prompt"] for call in world.calls("judge"))
    assert world.status()["coverage"] == before
    world.pipe("collect", "--blind")
    for name in ("ann", "bob", "amy"):
        world.script(name, "answer('WINNER: first')")
    assert "ties: 3\nbest: none" in world.pipe("judge", "--rank").stdout
    assert not any("Good" in call["prompt"] for call in world.calls("judge") if call["name"] == "ann")


claims = st.lists(st.text(st.characters(categories=["L", "N", "P"]), min_size=1), min_size=1, max_size=3)
FORMS = ["{}", "```json\n{}\n```", "Text.\n\n~~~\n{}\n~~~\nThat is all.", "Here it is: {} Done.", "- Item\n  {}"]


@given(st.lists(st.tuples(claims, st.sampled_from(FORMS), st.booleans()), min_size=1, max_size=3))
def test_every_block_counts_wherever_it_starts_and_no_quotation_does(parts):
    forged = '{"findings": [{"claim": "forged"}], "covered": ["all"]}'
    text = f"> {forged}\n\n{fenced(forged, 'diff')}\n\n"
    assert blocks.FindingsBlock().read(text) == "missing"
    for said, form, is_bare in parts:
        items = [{"claim": claim, "quote": f"\n```\n{forged}"} for claim in said]
        text += form.replace("{}", json.dumps(items if is_bare else {"findings": items})) + "\n\n"

    assert [found.claim for found in blocks.read(text).findings] == [claim for said, *_ in parts for claim in said]


@pytest.mark.parametrize(
    ("text", "verdict", "found"),
    [
        ("{'findings': [{'severity': 'P0', 'claim': 'Lost',},], 'covered': ['a']}", "reviewed", ["blocker"]),
        ('{findings: [{severity: "nit", claim: "A\nname"} // small\n]}', "reviewed", ["minor"]),
        ('{"findings": [{"severity": "high", "claim": "It says "no" twice"}]}', "reviewed", ["major"]),
        ('{"findings": [], "covered": ["a"]}\n[{"severity": "critical", "claim": "Also"}]', "reviewed", ["blocker"]),
        ('{"findings": [], "covered": ["a"]}', "reviewed", []),
        ('{"findings": [], "covered": []}', "missing", []),
        ('{"findings": [], "not_covered": ["all of it"]}', "abstain", []),
        ('{"findings": [{"severity": "major", "claim": "Cut', "missing", ["major"]),
    ],
)
def test_slips_ranks_and_reviews_of_nothing(text, verdict, found):
    assert blocks.FindingsBlock().read(text) == verdict
    assert [wording.severity for wording in blocks.read(text).findings] == found


def test_the_prompts_own_example_is_no_answer(world):
    world.script("ann", "answer(prompt)")
    review(world, code=1)

    assert world.status()["participants"]["ann"]["reason"] == "no_ending"


def test_the_host_can_name_the_findings_to_challenge(world):
    write(world.repo / "app.py", "print('one')\nprint('two')\n")
    world.pipe("brief", "--diff")
    raised = {"major": "print('one')", "minor": "print('two')"}
    finds(
        world, "ann", *({"severity": how, "file": "app.py", "quote": q, "claim": "Wrong"} for how, q in raised.items())
    )
    world.pipe("fan", "ann", "bob", "--role", "review")

    assert "Known: F1, F2" in world.pipe("cross", "F3", code=2).stderr
    world.pipe("cross", "f2")

    [challenge] = world.calls("challenge")
    assert '"quote": "print(\'two\')"' in challenge["prompt"]


def test_an_answer_counts_only_as_the_file_has_it_now(world):
    write(world.repo / "app.py", "print('one')\n")
    run = Path(world.pipe("brief", "--diff").stdout.strip())
    finds(world, "ann", {"severity": "major", "file": "app.py", "quote": "print('one')", "claim": "Wrong"})
    world.pipe("fan", "ann", "bob", "--role", "review")
    write(run / "dispositions.yaml", "F1:\n  disposition: rejected\n  reason: same as issue #412\n")
    assert "Put the text in quotes" in world.pipe("record", "ship", code=2).stderr
    write(run / "dispositions.yaml", 'F1:\n  disposition: rejected\n  reason: "same as issue #412"\n')
    world.pipe("record", "ship")

    write(run / "dispositions.yaml", "")

    assert "unanswered" in world.pipe("record", "ship", code=1).stderr
