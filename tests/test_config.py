import json

import pytest

from tests.world import write


def roster(world, *args):
    calls = json.loads(world.pipe("fan", "--task", "x", "--dry-run", "--json", *args).stdout)["calls"]
    return {call["name"]: {"family": call["family"], "model": call["model"]} for call in calls}


def test_where_the_roster_comes_from(world):
    assert "no model CLI is logged in" in world.pipe("fan", "--task", "x", code=2).stderr
    world.program("claude", "exit 0")
    assert list(roster(world)) == ["claude", "claude#2"]
    world.program("codex", "exit 0")
    world.env["DEEPSEEK_API_KEY"] = "dummy"
    assert list(roster(world)) == ["claude", "codex", "deepseek"]
    world.configure(roster=["ann", "bob"], panels={"duo": {"members": ["amy", "cat"]}})
    assert list(roster(world)) == ["ann", "bob"]
    world.env["FUSION_ROSTER"] = "bob, cat"
    assert list(roster(world)) == ["bob", "cat"]
    assert list(roster(world, "--panel", "duo")) == ["amy", "cat"]
    assert "differs from the configured one" in world.pipe("fan", "ann", "--panel", "duo", "--task", "x").stderr
    assert world.called() == ["ann"]


def test_models_and_families(world):
    write(world.home / ".codex/config.toml", 'model = "qwen3-coder"\n')
    world.env["FUSION_MODEL_DEEPSEEK"] = "deepseek/deepseek-flash"

    assert roster(world, "claude@high", "opencode:anthropic/claude-opus-5", "codex", "deepseek", "opencode:a/b") == {
        "claude@high": {"family": "anthropic", "model": None},
        "opencode:anthropic/claude-opus-5": {"family": "anthropic", "model": "anthropic/claude-opus-5"},
        "codex": {"family": "qwen", "model": "qwen3-coder"},
        "deepseek": {"family": "deepseek", "model": "deepseek/deepseek-flash"},
        "opencode:a/b": {"family": "unknown", "model": "a/b"},
    }


def test_an_alias_that_names_no_maker_is_no_second_family(world):
    assert [call["family"] for call in roster(world, "gemini:pro", "gemini", "claude:best").values()] == [
        "google",
        "google",
        "anthropic",
    ]


def test_unknown_families_count_as_one(world):
    world.configure(participants={name: {"command": ["echo", "An answer."]} for name in ("one", "two")})
    world.fan("one", "two")

    assert world.status()["coverage"]["reasons"] == ["one family"]


def test_the_first_fan_pins_the_roster_and_its_models(world):
    world.configure(participants={"ann": world.actor("ann", "acme", "--model={model}"), "bob": world.actor("bob", "b")})
    world.env["FUSION_MODEL_ANN"] = "big; $(id)"
    world.fan("ann", "bob")
    world.env |= {"FUSION_MODEL_ANN": "small", "FUSION_ROSTER": "bob"}
    world.vote()

    assert [call["argv"] for call in world.calls() if call["name"] == "ann"] == [["--model=big; $(id)"]] * 2
    world.pipe("fan", "bob", "bob")
    assert list(world.status()["roster"]) == ["ann", "bob", "bob#2"]
    assert "start a new run" in world.pipe("fan", "claude", code=2).stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cluade", "Did you mean 'claude'?"),
        ("Codex", "Did you mean 'codex'?"),
        ("codex@hihg", "Did you mean 'high'?"),
        ("self", "is the host"),
        ("opencode", "needs a model"),
        ("claude:--help", "is not a participant"),
        ("ann:big", "would ignore 'big'"),
        ("ann@high", "would ignore 'high'"),
    ],
)
def test_bad_participants(world, name, message):
    assert message in world.pipe("fan", "bob", name, "--task", "x", code=2).stderr
    assert world.called() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("rooster: [ann]", "Did you mean 'roster'?"),
        ("Timeout: 5", "Did you mean 'timeout'?"),
        ("timeout: 5\ntimeout: 6", "line 2: the key 'timeout' is repeated"),
        ("timeout: nan", "timeout must be a number above 0"),
        ("roster: ann bob", "roster must be a list"),
        ("panel: dou\npanels: {duo: {members: [ann]}}", "Did you mean 'duo'?"),
        ("participants:\n\ta: b", "line 2"),
        ("participants: {a: {command: [x, {model}]}}", "Put quotes around braces"),
        ("participants: {a: {family: x}}", "participants.a needs `command`"),
        ("participants: {claude: {command: [x]}}", "it is built in"),
        ("carry: [../secrets]", "must be a glob inside the repo"),
        ("- a list", "must be `key: value` lines"),
        ("[" * 5000, "nested too deeply"),
        ("#" * 100_001, "over the limit"),
        ("timeout: 5".encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_file_is_named_with_its_fault(world, content, message):
    world.env["FUSION_CONFIG"] = str(write(world.top / "mine.yaml", content))

    assert message in world.pipe("fan", "--task", "x", code=2).stderr


def test_a_file_as_people_save_it(world):
    content = "\ufeff# mine\r\n\r\nroster:\r\n  - no\r\ncarry:\r\nparticipants:\r\n  no: {command: [./say, 1.10]}\r\n"
    world.env["FUSION_CONFIG"] = str(write(world.bin / "mine.yaml", content))
    world.program("say", "echo Version $1")

    assert (world.fan() / "draft/no.md").read_text() == "Version 1.10\n"


def test_run_root_and_timeout_from_the_environment(world):
    world.env |= {"FUSION_RUN_ROOT": str(world.top / "elsewhere"), "FUSION_TIMEOUT": "0.5"}
    world.script("ann", "time.sleep(600)")

    assert world.fan("ann", code=1).parent == world.top / "elsewhere"
    assert world.status()["participants"]["ann"]["status"] == "timeout"
    assert not (world.repo / "runs").exists()
