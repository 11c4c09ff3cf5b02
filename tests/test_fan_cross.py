"""A plan in three commands."""

import json
import re
from pathlib import Path

NAMES = ("ann", "bob", "cat")


def checks(run):
    return sorted(path.stem for path in run.glob("cross/*.md"))


def test_an_agreeing_plan_is_three_commands_and_stays_blind(world):
    ran = world.pipe("fan", *NAMES, "--task", "Greet", "--cross", "--wait", 100)
    run = Path(ran.stdout.splitlines()[0])

    assert f"aggregate: {run}/aggregate.md" in ran.stdout
    aggregate = (run / "aggregate.md").read_text()
    assert (aggregate.count("in draft."), aggregate.count("in cross.")) == (3, 3)
    assert not re.search(r"\b(ann|bob|cat)\b", aggregate)
    assert not any("Words of" in call["prompt"] for call in world.calls("draft"))
    world.pipe("cross")
    assert len(world.calls()) == 6
    world.vote("--wait", 100)
    world.pipe("record", "consensus")
    world.pipe("verify")


def test_a_check_starts_while_its_checker_is_still_drafting(world):
    world.script("bob", "open(f'{stage}/checking', 'w') if role == 'cross' else wait_for('checking'); answer()")

    assert checks(world.fan("ann", "bob", "--cross", "--timeout", 30)) == ["ann-on-bob", "bob-on-ann"]


def test_every_draft_is_checked_without_a_failed_member_and_a_repeat_calls_only_who_is_missing(world):
    world.script("cat", "sys.exit(1)")
    run = world.fan(*NAMES, "--cross", code=1)
    assert checks(run) == ["ann-on-bob", "bob-on-ann"]

    world.script("cat")
    before = len(world.calls())
    assert world.fan(*NAMES, "--cross") == run
    assert sorted(call["role"] for call in world.calls()[before:]) == ["cross", "cross", "draft"]
    assert world.status()["coverage"]["degraded"] is False


def test_a_cap_that_leaves_no_room_for_the_checks_is_no_success(world):
    assert "would pass its cap" in world.pipe("fan", *NAMES, "--task", "A", "--cross", "--max-calls", 5, code=2).stderr
    assert world.called() == []

    world.pipe("brief", "A")
    assert "A draft was not checked" in world.pipe("fan", *NAMES, "--cross", "--max-calls", 3, code=1).stdout


def test_status_gives_the_steps_the_votes_used_and_what_stands(world):
    world.script("bob", "answer('No.\\nVOTE: object' if role == 'vote' else None)")
    world.fan("ann", "bob", "--cross")
    world.vote()
    world.vote(text="1. Greet twice.\n")
    printed = world.pipe("status").stdout

    assert "task: Add a greeting\nsteps done: brief, draft, cross, vote, vote-2\nvotes used: 2\n" in printed
    assert "stands: bob's vote is object" in printed
    world.pipe("record", "blocked")
    facts = json.loads(world.pipe("status", "--json").stdout)
    assert (facts["votes_used"], facts["decision"]) == (2, "blocked")


def test_an_edited_check_is_refused_with_no_traceback(world):
    run = world.fan("ann", "bob", "--cross")
    (run / "cross/ann-on-bob.md").write_text("Edited.")

    assert "was changed or deleted" in world.pipe("fan", "--cross", code=1).stderr


def test_a_lone_draft_is_said_to_be_unchecked(world):
    assert "The draft was not checked" in world.pipe("fan", "ann", "--task", "A", "--cross").stdout


def test_a_repeat_without_the_member_whose_quota_is_spent_buys_no_draft_again(world):
    world.configure(roster=list(NAMES))
    world.script("cat", "sys.exit('insufficient_quota: you exceeded your current quota')")
    run = world.fan(code=1)

    assert world.fan() == run
    assert world.called() == list(NAMES)
    assert world.status()["coverage"]["degraded"] is True
