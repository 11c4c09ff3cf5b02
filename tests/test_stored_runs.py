"""What releases 0.1.0 and 0.2.0 wrote, with scripted participants. It must open and verify in every later one."""

import json
import shutil
import subprocess

import pytest

from fusion_pipe.util.files import sha256
from tests.reviews import BAD, GOOD, PYTEST, TRUE, answer, findings, needs_sandbox, refusal
from tests.world import ROOT, write

STORED = ROOT / "tests/data/format-1"
SHIPPED = GOOD.replace("2 * x", "x + x")


@pytest.fixture
def run(world):
    return shutil.copytree(STORED / "plan-consensus", world.top / "stored")


def restored(world, name, work=GOOD, is_own=True):
    """The run in its repo. To be the user's own it must name this world's folders, which voids a receipt."""
    history = (STORED / "repo.fast-import").read_bytes()
    subprocess.run(["git", "fast-import", "--force", "--quiet"], input=history, cwd=world.repo, check=True)
    world.git("reset", "--hard")
    write(world.repo / "src/calc.py", work)
    run = shutil.copytree(STORED / name, world.repo / "runs" / name)
    write(run / ".gitignore", "*\n")
    if is_own:
        for path in (run / "status.json", run / ".snapshot/manifest.json"):
            write(path, path.read_text().replace("/tmp/example", str(world.top)))
        registry = world.home / ".local/state/fusion-pipe/runs" / sha256(str(world.repo))[:32]
        write(registry / json.loads((run / "status.json").read_text())["id"], str(run))
    return run


def test_format_1(world, run):
    assert world.pipe("verify", "--run", run, "--require", "consensus").stdout == "verified: consensus\n"
    status = world.status("--run", run)
    assert status["coverage"] == {"requested": 2, "ok": 2, "families": 2, "degraded": False, "reasons": []}
    assert status["votes"]["by"] == {"ann": "accept", "bob": "accept"}
    assert list(status["rounds"]) == ["draft", "cross", "vote", "spike", "vote-2"]
    assert status["rounds"]["draft"]["calls"][1]["reason"] == "quota"

    world.pipe("collect", "--run", run)
    aggregate = (run / "aggregate.md").read_text()
    answers = [path for folder in ("draft", "cross", "vote", "spikes", "vote-2") for path in (run / folder).iterdir()]
    assert [path.read_text() in aggregate for path in answers] == [True] * 9
    world.pipe("verify", "--run", run)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 3}', "Upgrade fusion-pipe"),
        ('{"format": 1}', "is damaged"),
        ("[", "is damaged"),
        ("[]", "is damaged"),
    ],
)
def test_a_status_that_cannot_be_read(world, run, content, message):
    write(run / "status.json", content)

    for command in ("status", "collect", "verify"):
        assert message in world.pipe(command, "--run", run, code=None).stderr


def test_a_status_as_an_editor_saves_it(world, run):
    status = json.loads((run / "status.json").read_text())
    write(run / "status.json", "\ufeff" + json.dumps(status, indent=4).replace("\n", "\r\n"))

    assert world.pipe("verify", "--run", run).stdout == "verified: consensus\n"


@pytest.mark.parametrize(("decision", "work"), [("ship", SHIPPED), ("revise", BAD)], ids=["ship", "revise"])
def test_a_recorded_review_verifies_also_after_new_reports(world, decision, work):
    run = restored(world, f"review-{decision}", work, is_own=False)
    world.pipe("verify", "--run", run, "--require", decision)
    for form in ("sarif", "html"):
        world.pipe("collect", "--run", run, "--format", form)

    assert findings(run)[0]["claim"] in (run / "aggregate.md").read_text()
    world.pipe("verify", "--run", run, "--require", decision)
    write(run / "status.json", (run / "status.json").read_text().replace('"write_leak": false', '"write_leak": true'))
    assert "status.json was changed" in world.pipe("verify", "--run", run, code=1).stdout


def test_a_shipped_review_fails_once_its_file_has_changed(world):
    run = restored(world, "review-ship", BAD, is_own=False)

    assert "src/calc.py has changed" in world.pipe("verify", "--run", run, "--require", "ship", code=1).stdout


def test_the_users_own_review_is_held_to_the_whole_tree(world):
    restored(world, "review-ship", SHIPPED)
    world.configure(checks={"unit": ["python3", "-m", "unittest"]})
    world.pipe("record", "ship")
    world.pipe("verify", "--require", "ship")
    write(world.repo / "app.py", "print('later')\n")

    assert "app.py has changed" in world.pipe("verify", "--require", "ship", code=1).stdout


@needs_sandbox
@pytest.mark.slow
def test_an_unfinished_review_goes_on_to_its_fix(world):
    run = restored(world, "review-unfinished", BAD)
    world.configure(checks={"unit": PYTEST})
    assert "F1 (major) is unanswered" in refusal(world)
    assert "F1: confirmed" in world.pipe("check", code=None).stdout
    world.pipe("collect")
    answer(run, F1="accepted")
    world.pipe("record", "revise")
    world.pipe("verify", "--require", "revise")
    assert ([found["claim"] for found in findings(run)], world.calls()) == ([TRUE["claim"]], [])

    write(world.repo / "src/calc.py", SHIPPED)
    world.pipe("review", "--after", run, "-m", "ann", "-m", "bob")
    world.pipe("record", "ship")


def test_an_old_objection_stands_and_the_plan_goes_on(world):
    restored(world, "plan-objection")
    world.pipe("cross")
    world.vote()
    assert world.calls() == []
    assert "bob's vote is object" in refusal(world, "consensus")

    world.vote(text="1. Greet, and test it.\n")
    assert all("WOULD ACCEPT IF: it is tested" in call["prompt"] for call in world.calls("vote"))
    world.pipe("collect")
    world.pipe("record", "consensus")
    world.pipe("verify", "--require", "consensus")


def test_an_accept_with_a_rider_no_longer_counts_and_can_be_voted_again(world):
    restored(world, "plan-rider")
    assert "bob's vote is missing" in refusal(world, "consensus")

    world.vote()
    world.pipe("record", "consensus")


def test_an_old_configuration(world):
    world.env["FUSION_CONFIG"] = str(STORED / "config.yaml")

    assert (world.fan("mine:big") / "draft/mine_big.md").read_text() == "big\n"


@pytest.mark.parametrize("name", ["plan-consensus", "review-revise", "review-ship"])
def test_format_2(world, name):
    run = shutil.copytree(STORED.with_name("format-2") / name, world.top / "stored")
    decision = name.partition("-")[2]

    assert world.pipe("verify", "--run", run).stdout == f"verified: {decision}\n"
    assert world.status("--run", run)["coverage"]["families"] == 2
    world.pipe("collect", "--run", run, "--format", "html")
    assert ("One too high." if name.startswith("review") else "Say why.") in (run / "aggregate.md").read_text()
    world.pipe("verify", "--run", run)


def test_a_stored_ship_of_format_2_holds_for_its_tree_alone(world):
    restored(world, "review-ship", work=SHIPPED, is_own=False)
    run = shutil.copytree(STORED.with_name("format-2") / "review-ship", world.top / "stored")
    world.pipe("verify", "--run", run, "--require", "ship")

    write(world.repo / "later.py", "")
    assert "later.py has changed" in world.pipe("verify", "--run", run, "--require", "ship", code=1).stdout
