import hashlib
import json
import stat
from pathlib import Path

import pytest

from tests.world import write

OBJECT = "answer('AXIS: safety\\nEVIDENCE: app.py:1 loses data\\nWOULD ACCEPT IF: it backs up\\nVOTE: object')"


def test_fan_then_a_bare_collect(world):
    run = world.fan("ann", "bob", "cat")

    assert world.pipe("collect").stdout == f"{run}/aggregate.md\n"
    assert run.parent == world.repo / "runs"
    assert sorted(path.name for path in (run / "draft").iterdir()) == ["ann.md", "bob.md", "cat.md"]
    for words in ("### ann", "Words of nnanna in draft.", "### cat", "Words of tactac in draft."):
        assert words in (run / "aggregate.md").read_text()
    status = json.loads((run / "status.json").read_text())
    assert status["participants"] == {name: {"exit": 0, "status": "ok"} for name in ("ann", "bob", "cat")}
    assert status["coverage"] == {"requested": 3, "ok": 3, "families": 3, "degraded": False, "reasons": []}
    assert (status["format"], status["write_leak"], status["drift"]) == (2, False, [])
    [call, *_] = status["rounds"]["draft"]["calls"]
    assert (call["tokens"], call["cost"], call["observed_model"]) == (None, None, None)
    assert call["prompt_sha256"] == hashlib.sha256(world.calls()[0]["prompt"].encode()).hexdigest()


def test_a_run_is_private_and_ignores_itself(world):
    run = world.fan("ann")

    assert world.git("status", "--porcelain") == ""
    assert [path for path in (run, *run.rglob("*")) if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


def test_everyone_is_called_at_once(world):
    for name, other in (("ann", "bob"), ("bob", "ann")):
        world.script(name, f"open(stage + '/{name}', 'w').close(); wait_for('{other}'); answer()")

    world.fan("ann", "bob", "--timeout", "20")

    assert world.called() == ["ann", "bob"]


def test_an_agreement(world):
    run = world.fan("ann", "bob")
    world.pipe("cross")
    world.vote(text="1. Greet.\r\n")
    world.pipe("record", "consensus")

    assert world.pipe("verify", "--require", "consensus").stdout == "verified: consensus\n"
    assert (run / "plan.md").read_bytes() == b"1. Greet.\r\n"
    receipt = json.loads((run / "receipt.json").read_text())
    assert receipt["votes"]["by"] == {"ann": "accept", "bob": "accept"}
    assert receipt["plan"] == receipt["votes"]["plan"] == hashlib.sha256(b"1. Greet.\r\n").hexdigest()
    assert receipt["brief"] == hashlib.sha256((run / "brief.md").read_bytes()).hexdigest()
    assert [call["round"] for call in receipt["calls"]] == ["draft", "draft", "cross", "cross", "vote", "vote"]


def test_a_split_that_a_spike_settles(world):
    run = world.fan("ann", "bob")
    world.script("bob", OBJECT)
    assert "standing objection: vote/bob.md" in world.vote().stdout
    assert "bob's vote is object" in world.pipe("record", "consensus", code=1).stderr

    world.script("ann", "open('probe.txt', 'w').close(); answer('Ran it; nothing is lost.\\nVERDICT: refuted')")
    assert "refuted, in spikes/ann.md" in world.pipe("spike", "It loses data").stdout
    world.script("ann")
    world.script("bob")
    world.vote()

    for call in world.calls("vote")[2:]:
        assert "nothing is lost" in call["prompt"]
        assert "app.py:1 loses data" in call["prompt"]
    assert world.status()["votes"]["standing"] == {}
    world.pipe("record", "consensus")
    assert json.loads((run / "receipt.json").read_text())["dissent"] == ["vote/bob.md"]


def test_voting_again_on_the_same_evidence_cannot_buy_a_yes(world):
    world.fan("ann", "bob")
    world.script("bob", OBJECT)
    world.vote()
    world.script("bob")
    world.vote()

    assert world.called("vote") == ["ann", "bob"]
    assert world.status()["votes"]["by"]["bob"] == "object"


def test_one_changed_byte_voids_the_votes(world):
    run = world.fan("ann", "bob")
    world.vote(text="1. Greet.\n")
    write(world.top / "plan.md", "1. Greet.\n\n")

    assert "no longer count" in world.pipe("status").stdout
    assert "plan has changed" in world.pipe("record", "consensus", code=1).stderr
    assert not (run / "receipt.json").exists()
    assert "not the text that was voted on" in world.pipe("record", "blocked").stdout
    assert (run / "plan.md").read_text() == "1. Greet.\n\n"


@pytest.mark.parametrize(
    ("script", "vote"),
    [("answer('VOTE: abstain')", "abstain"), ("answer('Looks fine to me.')", "missing"), ("sys.exit(1)", "missing")],
)
def test_only_an_accept_is_a_yes(world, script, vote):
    world.fan("ann", "bob", "cat")
    world.script("cat", script)
    world.vote(code=0 if vote == "abstain" else 1)

    assert world.status()["votes"]["by"] == {"ann": "accept", "bob": "accept", "cat": vote}
    assert f"cat's vote is {vote}" in world.pipe("record", "consensus", code=1).stderr


def test_an_unclear_vote_is_asked_for_its_ending_alone(world):
    run = world.fan("ann", "bob")
    world.script("bob", "answer('VOTE: accept' if role == 'ending' else 'Looks fine, though the index may lock.')")
    world.vote()

    [asked] = world.calls("ending")
    assert "the index may lock" in asked["prompt"] and "Greet" not in asked["prompt"]
    assert "concerns.md" in world.pipe("record", "consensus").stdout
    assert "the index may lock" in (run / "concerns.md").read_text()


def test_an_unclear_vote_stands_against_a_yes_and_is_never_sampled_afresh(world):
    run = world.fan("ann", "bob", "cat")
    world.script("bob", "answer('VOTE: accept, wenn Tests dazukommen')")
    assert "stands like an objection: raw/vote/bob" in world.vote(code=1).stdout
    world.vote(code=1)

    assert (world.called("vote"), world.called("ending")) == (["ann", "bob", "cat"], ["bob", "bob"])
    for decision in ("consensus", "degraded"):
        assert "the gate gives blocked" in world.pipe("record", decision, code=1).stderr
    world.pipe("collect")
    assert "wenn Tests dazukommen" in (run / "aggregate.md").read_text()


def test_a_ruling_needs_the_operators_words_and_a_split(world):
    world.fan("ann", "bob")
    world.vote()
    world.pipe("record", "operator_decision", "--reason", "Go", code=1)
    world.script("bob", OBJECT)
    world.vote(text="Another plan")

    assert "--reason" in world.pipe("record", "operator_decision", code=1).stderr
    world.pipe("record", "operator_decision", "--reason", "Go")


def test_the_clock_does_not_choose_the_latest_run(world):
    first, second = world.fan("ann", task="First"), world.fan("ann", task="Second")
    [entry] = [path for path in world.home.glob(".local/state/*/runs/*/[0-9]*") if path.read_text() == str(first)]
    later = "9" + entry.name[1:]
    for path in (first / "status.json", entry.with_name("order")):
        write(path, path.read_text().replace(entry.name, later))
    entry.rename(entry.with_name(later))

    assert world.status()["run"] == str(second)


def test_leaving_an_objector_out_degrades_and_erases_nothing(world):
    run = world.fan("ann", "bob", "cat")
    world.script("cat", OBJECT)
    world.vote()
    world.vote("--without", "cat", text="1. Greet twice.\n")

    status = world.status()
    assert status["coverage"]["reasons"] == ["cat: left out"]
    assert status["votes"]["standing"] == {"cat": "vote/cat.md"}
    world.pipe("record", "consensus", code=1)
    world.pipe("record", "degraded", code=1)
    world.pipe("record", "blocked")
    assert json.loads((run / "receipt.json").read_text())["dissent"] == ["vote/cat.md"]
    assert "the decision is blocked" in world.pipe("verify", "--require", "consensus", code=1).stdout


@pytest.mark.slow
@pytest.mark.parametrize("names", [("ann", "amy"), ("ann", "ann")])
def test_one_family_delivers_but_is_no_consensus(world, names):
    run = world.fan(*names)
    world.pipe("cross")
    world.vote()

    assert len(list((run / "cross").iterdir())) == 2
    assert "one family" in world.pipe("record", "consensus", code=1).stderr
    world.pipe("record", "degraded")
    assert (run / "plan.md").read_text() == "1. Greet.\n"


def test_a_quota_that_ends_midway_and_comes_back(world):
    world.fan("ann", "bob")
    world.script("bob", "sys.exit('You exceeded your current quota')")
    world.vote(code=1)

    status = world.status()
    assert status["participants"]["bob"] == {"exit": 1, "status": "error", "reason": "quota"}
    assert status["coverage"] == {"requested": 2, "ok": 1, "families": 1, "degraded": True, "reasons": ["bob: quota"]}
    world.script("bob")
    world.vote()
    world.pipe("record", "consensus")
    assert world.called("vote") == ["ann", "bob", "bob"]


def test_a_vote_edited_in_status_json_is_counted_again(world):
    run = world.fan("ann", "bob")
    world.script("bob", OBJECT)
    world.vote()
    write(run / "status.json", (run / "status.json").read_text().replace('"object"', '"accept"'))

    assert "bob's vote is object" in world.pipe("record", "consensus", code=1).stderr
    write(run / "vote/bob.md", "VOTE: accept\n")
    assert "changed or deleted after it was sealed" in world.pipe("record", "consensus", code=1).stderr


@pytest.mark.slow
def test_verify_notices_any_later_change(world):
    run = world.fan("ann", "bob")
    world.pipe("cross")
    world.vote()
    world.pipe("record", "consensus")
    world.pipe("collect")
    write(run / "lessons.md", "Greet less.")
    write(world.repo / "app.py", "edited")
    world.vote()
    world.pipe("verify")

    for name in ("brief.md", "plan.md", "draft/ann.md", "cross/ann-on-bob.md", "vote/bob.md", "aggregate.md"):
        before = (run / name).read_bytes()
        write(run / name, before + b" ")
        assert name in world.pipe("verify", code=1).stdout
        write(run / name, before)
    for name, old, new in (("status.json", '"bolt"', '"acme"'), ("receipt.json", '"consensus"', '"blocked"')):
        before = (run / name).read_text()
        write(run / name, before.replace(old, new))
        failed = world.pipe("verify", code=1)
        assert f"{name} was changed" in failed.stdout + failed.stderr
        write(run / name, before)
    (run / "draft/bob.md").rename(run / "draft/eve.md")
    assert world.pipe("verify", code=1).stdout == (
        "not verified: draft/bob.md was deleted\nnot verified: draft/eve.md was added\n"
    )


def test_recording_again_keeps_the_earlier_receipt_and_plan(world):
    run = world.fan("ann", "bob")
    world.script("bob", OBJECT)
    world.vote()
    world.pipe("record", "blocked", "--reason", "Waiting for the operator")
    world.pipe(
        "record", "operator_decision", "--reason", "Wave", "--plan", write(world.top / "chosen.md", "1. Wave.\n")
    )

    world.pipe("verify", "--require", "operator_decision")
    assert json.loads((run / "receipts/receipt.json").read_text())["reason"] == "Waiting for the operator"
    assert sorted(path.read_text() for path in (run / "plans").iterdir()) == ["1. Greet.\n", "1. Wave.\n"]


def test_the_hosts_own_experiment_is_labelled_and_calls_nobody(world):
    run = world.fan("ann", "bob")
    before = world.status()
    world.pipe("spike", "It is fast", "--evidence", write(world.top / "timing.txt", "0.1 s\nVERDICT: confirmed\n"))

    assert (run / "spikes/self.md").read_text().startswith("The host's own experiment")
    after = world.status()
    assert (after["participants"], after["coverage"]) == (before["participants"], before["coverage"])
    world.vote()
    assert world.called("spike") == []
    assert "run by the plan's author, not independently" in world.calls("vote")[0]["prompt"]


def test_another_prompt_goes_to_another_folder(world):
    run = world.fan("ann", "bob")
    first = (run / "draft/ann.md").read_text()
    world.script("ann", "answer('Second thoughts.')")
    world.pipe("fan", "--run", run, "--prompt", write(world.top / "ask.md", "Say more.\n"))

    assert world.calls()[-1]["prompt"] == "Say more.\n"
    assert (run / "draft/ann.md").read_text() == first
    assert (run / "draft-2/ann.md").read_text() == "Second thoughts.\n"


def test_locating_then_planning_in_one_run(world):
    run = world.fan("ann", "bob", "--role", "locate", task="It crashes")
    world.pipe("brief", "--run", run, "It crashes because of app.py:1")
    world.pipe("fan", "--run", run)
    world.pipe("cross", "--run", run)

    assert "locate the cause" in world.calls()[0]["prompt"]
    assert "because of app.py:1" in world.calls()[-1]["prompt"]
    assert "because" not in (run / "brief.md").read_text()
    assert world.status()["rounds"]["cross"]["of"] == "draft"


def test_selftest_needs_the_file_and_the_form(world):
    world.script("ann", "answer(open('selftest.txt').read() + 'VERDICT: confirmed')")
    world.script("bob", "answer('word-00000000\\nVERDICT: confirmed')")
    world.script("cat", "answer(open('selftest.txt').read())")

    assert world.pipe("selftest", "ann").stdout.startswith("ann: ok")
    assert "wrong_answer" in world.pipe("selftest", "bob", code=1).stdout
    assert "no_ending" in world.pipe("selftest", "cat", code=1).stdout
    assert world.called() == ["ann", "bob", "cat", "cat"]
    assert not (world.repo / "runs").exists()
    assert list((world.home / ".cache/fusion-pipe/copies").iterdir()) == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["collect"], "you have no run"),
        (["fan", "ann"], "you have no run"),
        (["fan", "ann", "--task", " "], "no task was given"),
        (["fan", "ann", "--prompt", "absent.md"], "cannot read absent.md"),
        (["fan", "ann", "--task", "x", "--role", "drafts"], "Did you mean 'draft'?"),
        (["fan", "ann", "--prompt", "app.py", "--role", "../x"], "cannot name a role"),
        (["fan", "ann", "--task", "x", "--timeout", "soon"], "--timeout must be a number"),
        (["fan", "ann", "--task", "x", "--run", "docs"], "neither a run nor empty"),
        (["fan", "ann", "--task", "x", "--dir", "absent"], "is not a folder"),
        (["status", "--run", "docs"], "is not a run"),
    ],
)
def test_bad_input_is_refused_with_nothing_made(world, args, message):
    assert message in world.pipe(*args, code=2).stderr
    assert world.called() == []
    assert world.git("status", "--porcelain", "--ignored") == ""


def test_steps_out_of_order_say_what_to_do(world):
    world.pipe("brief", "A task")

    assert "Run `fan` first" in world.pipe("collect", code=2).stderr
    assert "Run `fan` first" in world.vote(code=2).stderr
    assert "needs two drafts" in world.pipe("cross", code=2).stderr
    assert "nobody has voted" in world.pipe("record", "consensus", code=1).stderr
    assert "has no receipt" in world.pipe("verify", code=1).stderr


@pytest.mark.slow
def test_an_agreeing_plan_costs_the_host_little_and_each_prompt_starts_alike(world):
    said = world.pipe("brief", "Add a greeting")
    run = said.stdout.strip()
    plan, printed = write(Path(run, "proposal.md"), "1. Greet.\n"), [said]
    for step in (
        ["fan", "ann", "bob", "cat"],
        ["cross"],
        ["collect", "--blind"],
        ["vote", plan],
        ["record", "consensus"],
    ):
        if step[0] in ("collect", "record"):
            printed.append(world.pipe(*step, "--run", run))
        else:
            printed.append(world.pipe(*step, "--run", run, "--detach", code=4))
            printed.append(world.pipe("status", "--run", run, "--wait", 100))

    usual = "/home/user/projects/example/runs/20270104-101500"
    assert len("".join(each.stdout + each.stderr for each in printed).replace(run, usual)) < 2000
    assert all(call["prompt"].startswith(Path(run, "brief.md").read_text()) for call in world.calls())


@pytest.mark.slow
def test_a_check_that_came_after_the_vote_needs_another_vote(world):
    world.script("cat", "sys.exit(1) if role == 'cross' else answer()")
    world.fan("ann", "bob", "cat")
    world.pipe("cross", code=1)
    assert "missing from an earlier round: cross" in world.vote().stdout
    world.script("cat", "answer('Step 1 is unsafe.\\nVerdict - issues-found' if role == 'cross' else None)")
    world.pipe("cross")

    assert "came after the vote" in world.pipe("record", "consensus", code=1).stderr
    world.vote()
    world.pipe("record", "consensus")
