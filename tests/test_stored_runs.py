"""A run that an earlier release wrote, with scripted participants. It must open whole in every later one."""

import json
import shutil

import pytest

from tests.world import ROOT, write


@pytest.fixture
def run(world):
    return shutil.copytree(ROOT / "tests/data/run-format-1", world.top / "stored")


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
