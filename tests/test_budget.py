"""Caps, totals, shared quotas, backups and dry runs."""

import json
import time

import pytest

from tests.credentials import KEY
from tests.world import contents, write

OUT_OF_QUOTA = "sys.exit('You exceeded your current quota')"


def priced_claude(world, cost):
    result = {"type": "result", "num_turns": 1, "result": "A plan.\nVOTE: accept", "total_cost_usd": cost}
    world.program("claude", f"cat '{write(world.stage / 'result', json.dumps(result))}'")


def with_options(world, name, **options):
    world.configure(
        participants=world.settings["participants"] | {name: world.settings["participants"][name] | options}
    )


@pytest.mark.slow
def test_the_default_cap_stops_a_looping_host(world):
    world.configure(participants={"one": {"command": ["echo", "VOTE: object"]}})
    world.fan(*["one"] * 20)
    world.vote(text="First")
    world.vote(text="Second")

    assert "made 60 calls, and 20 more would pass its cap of 60" in world.vote(text="Third", code=2).stderr
    world.vote(text="Second")
    world.pipe("record", "blocked")


def test_a_flag_sets_the_cap_for_the_rest_of_the_run(world):
    assert "cap of 1" in world.pipe("fan", "ann", "bob", "--task", "x", "--max-calls", "1", code=2).stderr
    assert not (world.repo / "runs").exists()
    world.fan("ann", "bob", "--max-calls", "3")
    world.vote(code=2)
    world.vote("--max-calls", "4")

    assert world.called() == ["ann", "ann", "bob", "bob"]
    assert "whole number" in world.vote("--max-calls", "1.5", code=2).stderr


def test_a_repo_can_tighten_a_cap(world):
    write(world.repo / "fusion.yaml", "budget: {calls: 1}")

    assert "cap of 1" in world.pipe("fan", "ann", "bob", "--task", "x", code=2).stderr


def test_totals_and_the_cap_on_dollars_never_take_unknown_for_zero(world):
    assert "cost unknown" in world.pipe("fan", "ann", "--task", "x").stdout
    assert world.status()["totals"]["cost"] is None
    priced_claude(world, 0.4)
    world.configure(budget={"dollars": 1})
    world.fan("claude", "ann")

    assert "$0.80 and 2 of unknown cost" in world.vote().stdout
    assert "has cost $0.80, these calls about $0.40 more" in world.vote(text="Again", code=2).stderr


@pytest.mark.slow
def test_one_deadline_covers_a_call_and_its_backup(world):
    with_options(world, "ann", backup="cat")
    world.script("ann", "time.sleep(600)")
    world.fan("ann", "bob", "--max-seconds", "5", code=1)

    assert world.status()["participants"]["ann"]["reason"] == "budget"
    assert world.called() == ["ann", "bob"]
    assert "has used its 5 seconds" in world.pipe("fan", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("killed", [False, True])
def test_seconds_count_only_while_a_command_runs(world, killed):
    world.script("ann", "os.kill(int(os.popen(f'ps -o ppid= {os.getppid()}').read()), 9)" if killed else "answer()")
    began = time.monotonic()
    world.pipe("fan", "ann", "--task", "x", code=-9 if killed else 0)
    ran = time.monotonic() - began
    time.sleep(1)

    assert world.status()["totals"]["seconds"] <= ran + 0.05


@pytest.mark.slow
def test_an_exhausted_quota_is_left_alone_until_the_command_is_repeated(world):
    for name in ("ann", "amy"):
        with_options(world, name, quota="shared")
    world.fan("ann", "amy", "bob")
    world.script("ann", OUT_OF_QUOTA)
    world.pipe("spike", "It works", "--by", "ann", code=1)

    assert "amy: not called, as its quota ran out" in world.vote("--dry-run").stdout
    assert "not called: shared ran out earlier" in world.vote(code=1).stdout
    assert world.called("vote") == ["bob"]
    assert world.status()["totals"]["calls"] == 5
    world.script("ann")
    world.vote()
    world.pipe("cross")
    assert world.called("vote") == world.called("cross") == ["amy", "ann", "bob"]


def test_a_backup_stands_in_only_where_configured_and_is_recorded(world):
    world.configure(panels={"p": {"members": [{"name": "ann", "backup": "cat"}, "bob"]}})
    world.script("ann", OUT_OF_QUOTA)
    world.fan("ann", "bob", code=1)
    assert world.called() == ["ann", "bob"]

    run = world.fan("--panel", "p", task="Another task")
    assert "cat, standing in for ann: accept" in world.vote().stdout
    assert world.called("vote") == ["bob", "cat"]
    world.pipe("record", "consensus")
    calls = json.loads((run / "receipt.json").read_text())["calls"]
    assert [(call["participant"], call["stand_in"]) for call in calls] == [("ann", "cat"), ("bob", None)] * 2


def test_an_exhausted_backup_is_left_alone_too(world):
    with_options(world, "ann", backup="cat")
    world.script("ann", "sys.exit(1)")
    world.script("cat", OUT_OF_QUOTA)
    world.fan("ann", "bob", code=1)
    world.vote(code=1)
    assert world.called("vote") == ["ann", "bob"]
    world.script("cat")
    world.vote()

    assert world.called("vote") == ["ann", "ann", "bob", "cat"]


def test_an_unclear_vote_is_not_replaced_by_a_backups(world):
    with_options(world, "ann", backup="cat")
    world.fan("ann", "bob")
    world.script("ann", "answer('It may lose data.')")
    world.vote(code=1)

    assert (world.called("vote"), world.called("ending")) == (["ann", "bob"], ["ann"])


def test_a_backup_brings_its_own_family(world):
    with_options(world, "bob", backup="amy")
    world.script("bob", OUT_OF_QUOTA)
    world.fan("ann", "bob")
    world.vote()

    assert "one family" in world.pipe("record", "consensus", code=1).stderr


@pytest.mark.slow
def test_a_backup_cannot_lift_anothers_objection_or_hold_two_seats(world):
    with_options(world, "ann", backup="cat")
    world.fan("ann", "bob")
    world.script("ann", "answer('VOTE: object')")
    world.vote()
    world.script("ann", OUT_OF_QUOTA)
    world.vote(text="Revised")

    assert "ann's objection or unclear vote stands" in world.pipe("record", "consensus", code=1).stderr
    world.script("ann")
    world.vote(text="Revised again")
    world.pipe("record", "consensus")
    assert "checking its own work" in world.pipe("fan", "ann", "cat", "--task", "x", code=2).stderr


def test_a_backup_stands_in_for_what_is_not_installed(world):
    with_options(world, "ann", command=["no-such-program"], backup="cat")
    world.fan("ann")

    assert world.called() == ["cat"]
    assert world.status()["totals"]["calls"] == 1


def test_a_role_that_is_not_allowed_refuses_the_round(world):
    with_options(world, "bob", roles=["draft"])
    world.fan("ann", "bob")

    assert "its `roles` do not include vote" in world.vote(code=2).stderr
    assert world.called("vote") == []


@pytest.mark.slow
def test_a_members_own_timeout_and_effort_hold_for_the_whole_run(world):
    with_options(world, "ann", command=world.actor("ann", "acme", "{effort}")["command"])
    world.configure(panels={"p": {"members": [{"name": "ann", "timeout": 5, "effort": "high"}, "bob"]}})
    world.fan("--panel", "p")
    world.script("ann", "time.sleep(600)")

    assert "no answer within 5 s" in world.vote(code=1).stdout
    assert "no answer within 1 s" in world.vote("--timeout", "1", code=1).stdout
    assert {tuple(call["argv"]) for call in world.calls() if call["name"] == "ann"} == {("high",)}


def test_a_dry_run_shows_the_calls_and_leaves_no_trace(world):
    shown = world.pipe("fan", "ann", "claude@high", "--task", f"Use the key {KEY}", "--dry-run").stdout

    for part in (
        "actor.py",
        "claude -p",
        "--effort high",
        " bytes, about ",
        "redacted: Use the key [REDACTED]",
        "2 call(s)",
    ):
        assert part in shown
    assert world.git("status", "--porcelain", "--ignored") == ""
    assert "you have no run" in world.pipe("status", code=2).stderr
    run = world.fan("ann", "bob")
    before = contents(run)
    assert "0 call(s)" in world.pipe("fan", "--dry-run").stdout
    assert "2 call(s)" in world.pipe("cross", "--dry-run").stdout
    assert "2 call(s)" in world.vote("--dry-run").stdout
    assert "1 call(s)" in world.pipe("spike", "It works", "--dry-run").stdout
    assert contents(run) == before
    assert world.called() == ["ann", "bob"]
    size = json.loads(world.vote("--dry-run", "--json").stdout)["calls"][0]["bytes"]
    world.vote()
    assert len(world.calls("vote")[0]["prompt"].encode()) == size
