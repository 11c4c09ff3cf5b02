import json
import os
from pathlib import Path

import pytest

from tests.credentials import BODY, KEY
from tests.reviews import GOOD, TRUE, break_it, findings, finds, refusal, review
from tests.world import ROOT, contents, write


def packet(world, *args):
    return (Path(world.pipe("brief", *args).stdout.strip()) / "brief.md").read_text()


def test_the_packet_names_every_change_and_shows_hunks(world):
    long = "".join(f"line {n}\n" for n in range(200))
    world.commit({"old name.txt": long, "gone.txt": "gone\n", ".env": "A=hunter2\n", ".gitattributes": "*.py -diff\n"})
    break_it(world)
    (world.repo / "old name.txt").rename(world.repo / "new name.txt")
    (world.repo / "gone.txt").unlink()
    (world.repo / "docs/guide.md").unlink()
    (world.repo / "docs/guide.md").symlink_to("../app.py")
    for name, content in {"logo.png": b"\x89PNG\0", "é.py": f"key = '{KEY}'\n", ".env": "A=hunter3\n"}.items():
        write(world.repo / name, content)
    with open(world.repo / "dump.bin", "wb") as file:
        file.truncate(11_000_000)
    before = contents(world.repo)
    text = packet(world, "--diff")

    for line in (
        "new name.txt: renamed from old name.txt",
        "gone.txt: deleted",
        "logo.png: added; not shown: binary",
        "dump.bin: added; not shown: large",
        ".env: modified; not shown: a credential file",
        "docs/guide.md: changed in type",
        "é.py: added",
        "3 +    return min(value, high + 1)",
    ):
        assert f"\n{line}\n" in text
    assert "line 7" not in text
    assert not any(words in text for words in ("Trust me", "hunter", BODY))
    assert contents(world.repo) == before
    assert world.status()["write_leak"] is False


def test_a_base_means_its_merge_base_and_a_range_ignores_the_tree(world):
    world.git("checkout", "-b", "topic")
    world.commit({"topic.py": "committed\n"})
    world.git("checkout", "main")
    world.commit({"later.py": "on main\n"})
    world.git("checkout", "topic")
    write(world.repo / "wip.py", "uncommitted\n")

    assert "```text\ntopic.py: added\nwip.py: added\n```" in packet(world, "--diff", "main")
    world.git("checkout", "main")
    run = review(world, "main..topic")
    assert "```text\ntopic.py: added\n```" in (run / "brief.md").read_text()
    assert sorted(os.listdir(world.calls()[0]["cwd"])) == [".git", "app.py", "docs", "topic.py"]
    world.pipe("record", "ship")
    world.git("checkout", "topic")
    world.commit({"topic.py": "changed\n"})
    world.git("checkout", "main")
    assert "has changed since it was reviewed (topic.py" in refusal(world)


def test_a_change_inside_a_submodule_is_shown(world):
    world.git("init", world.top / "library")
    world.commit({"lib.py": "one\n"}, cwd=world.top / "library")
    world.git("submodule", "add", world.top / "library", "used")
    world.commit({})
    world.commit({"lib.py": "two\n"}, cwd=world.repo / "used")

    assert "used/lib.py (modified)\n\n```text\n@@ -1 +1 @@\n  -one\n1 +two\n" in packet(world, "--diff")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--diff"], "there is no change to review"),
        (["--diff", "mian"], "'mian' is no commit"),
        (["--diff=--output=x"], "is no commit"),
        (["--file", "app.py", "--pack", "securty"], "Did you mean 'security'?"),
        (["--file", "app.py", "--preset", "hihg"], "Did you mean 'high'?"),
        (["--file", "app.py", "--author", "cluade"], "Did you mean 'claude'?"),
    ],
)
def test_bad_requests(world, args, message):
    assert message in world.pipe("brief", *args, code=2).stderr
    assert list(world.repo.glob("runs/*")) == []


def test_a_change_of_which_nothing_can_be_shown_is_refused(world):
    write(world.repo / "app.py", "print('hello')".encode("utf-16"))

    assert "no changed file can be shown" in world.pipe("brief", "--diff", code=2).stderr


def test_another_task_cannot_replace_the_diff_under_review(world):
    break_it(world)
    run = world.pipe("brief", "--diff").stdout.strip()
    refused = world.pipe("fan", "ann", "bob", "--role", "review", "--run", run, "--task", "Look closely", code=2)

    assert "a review has one brief" in refused.stderr
    assert world.called() == []


def test_a_manuscript_outside_the_repo(world):
    paper = write(world.top / "paper.md", "Title\n\nCoffee cures colds.\n")
    finds(world, "ann", TRUE | {"file": "paper.md", "line": 1, "quote": "Coffee cures colds", "severity": "minor"})
    run = Path(world.pipe("brief", "--file", paper, "--pack", "research-evidence").stdout.strip())
    world.pipe("fan", "ann", "bob", "--role", "review")

    assert "Review it as research" in world.calls()[0]["prompt"]
    assert [(f["file"], f["line"], f["located"]) for f in findings(run)] == [(str(paper), 3, True)]
    write(paper, "Edited")
    assert "has changed since" in refusal(world)


def test_a_packet_that_does_not_fit_is_split_by_file_or_refused(world):
    world.settings["participants"]["ann"]["context"] = 12_000
    world.configure()
    texts = [f"file {n} " * 1500 for n in range(3)]
    for number, text in enumerate(texts):
        write(world.repo / f"part{number}.txt", text)
    review(world)

    assert world.called() == ["ann", "ann", "bob"]
    for name in ("ann", "bob"):
        assert [sum(text in call["prompt"] for call in world.calls() if call["name"] == name) for text in texts] == [
            1
        ] * 3
    world.pipe("record", "ship")
    write(world.repo / "huge.txt", "words\n" * 10_000)
    world.pipe("brief", "--diff")
    assert "its context is 12,000" in world.pipe("fan", "ann", "bob", "--role", "review", code=2).stderr


@pytest.mark.slow
def test_the_authors_model_does_not_review_and_its_family_is_no_second_opinion(world):
    break_it(world)
    review(world, "--author", "ann")
    assert world.called() == ["bob"]
    assert world.status()["coverage"] == {"requested": 1, "ok": 1, "families": 2, "degraded": False, "reasons": []}
    world.pipe("record", "ship")

    for reviewer in ("amy", "ann"):
        review(world, "--author", "ann", by=[reviewer])
        assert world.calls()[-1]["name"] == reviewer
        assert "one family" in refusal(world)


def test_the_same_model_is_known_under_another_name(world):
    break_it(world)
    world.pipe("brief", "--diff", "--author", "claude:claude-opus-5-6")
    names = ["claude", "claude:opus", "opencode:anthropic/claude-opus-5-6", "claude:sonnet", "codex"]
    calls = json.loads(world.pipe("fan", *names, "--role", "review", "--dry-run", "--json").stdout)["calls"]

    assert [call["name"] for call in calls] == ["claude:sonnet", "codex"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("paths", "args", "preset"),
    [
        (["a.py"], [], "fast"),
        (["a.py", "b.py", "c.py", "d.py"], [], "high"),
        (["a.py", "b.py", "c.py", "d.py"], ["--preset", "budget"], "budget"),
        (["db/migrations/1.sql"], [], "high"),
        (["auth/login.py"], ["--preset", "fast"], "balanced"),
        (["a.py"], ["--preset", "fast", "--pack", "security"], "high"),
        (["a.py"], ["--preset", "quality", "--pack", "release"], "high"),
    ],
)
def test_the_bar_is_only_ever_raised(world, paths, args, preset):
    for path in paths:
        write(world.repo / path, GOOD)

    assert f"Preset {preset}:" in world.pipe("brief", "--diff", *args).stderr


def test_the_panel_that_answered_must_reach_the_minimum(world):
    break_it(world)
    world.configure(roster=["ann", "bob"])
    review(world, "--preset", "balanced", "--author", "ann", by=["bob"])
    assert "1 reviewer answered, and the preset balanced needs 2" in refusal(world)

    review(world, "--preset", "balanced", "--author", "ann", by=[])
    assert list(world.status()["roster"]) == ["bob", "bob#2"]
    world.pipe("record", "ship")


def test_every_pack_reaches_the_reviewer(world):
    break_it(world)
    packs = sorted(path.stem for path in (ROOT / "skills/fusion/prompts/packs").iterdir())
    world.pipe("brief", "--diff", *(f"--pack={name}" for name in packs))
    world.pipe("fan", "ann", "--role", "adversarial")

    assert packs == ["api-contract", "dependency", "incident", "migration", "release", "research-evidence", "security"]
    assert world.calls()[0]["prompt"].count("\n## Review it ") == 7
    assert "A proof is required" in world.calls()[0]["prompt"]
