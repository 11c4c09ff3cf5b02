"""`panels`, `doctor`, and the CLI that could not be run."""

import json

from tests.test_budget import priced_claude
from tests.world import write


def panels(world):
    return json.loads(world.pipe("panels", "--json").stdout)["panels"]


def checks(world, *args, code=0):
    rows = json.loads(world.pipe("doctor", "--json", *args, code=code).stdout)["checks"]
    return {(row["subject"], row["check"]): (row["state"], row["detail"], row["fix"]) for row in rows}


def test_the_shipped_panels_say_what_is_missing(world):
    shown = world.pipe("panels").stdout

    assert list(panels(world)) == ["budget", "quality", "code", "self_fuse", "local"]
    for part in (
        "OPENROUTER_API_KEY is not set",
        "Run: claude auth login",
        "no Ollama is running",
        "shares the claude quota",
    ):
        assert part in shown
    world.env["OPENROUTER_API_KEY"] = "dummy"
    assert "budget: usable, 3 families, $0.03 a round (estimate)" in world.pipe("panels").stdout


def test_a_panel_can_be_overridden_and_learns_its_cost(world):
    priced_claude(world, 0.4)
    world.configure(panels={"budget": {"members": ["claude", "ann"]}, "typo": {"members": ["ann"], "judge": "cladue"}})
    assert (panels(world)["budget"]["cost"], panels(world)["self_fuse"]["cost_source"]) == (None, "estimate")
    world.fan("--panel", "budget")
    world.fan("--panel", "self_fuse")
    shown = world.pipe("panels").stdout

    assert "budget: usable, 2 families, $0.40 and 1 of unknown cost a round (last seen)" in shown
    assert "self_fuse: usable, 1 family, $0.80 a round (last seen)" in shown
    assert "Did you mean 'claude'?" in shown
    assert "Did you mean 'quality'?" in world.pipe("fan", "--panel", "qualty", "--task", "x", code=2).stderr


def test_doctor_names_each_fault_with_its_fix(world):
    (world.bin / "gemini").unlink()
    world.env["PATH"] = str(world.bin)
    world.program("claude", 'case $1 in --version) echo 9.9.9;; *) echo \'{"subscriptionType": "max"}\';; esac')
    found = checks(world)

    assert found["claude", "version"][:2] == ("warn", "9.9.9; tested with 2.1.358")
    assert "npm install -g @anthropic-ai/claude-code@2.1.358" in found["claude", "version"][2]
    assert found["claude", "login"][:2] == ("ok", "bills your max subscription")
    assert found["codex", "login"] == ("warn", "not logged in", "codex login")
    assert found["codex", "sandbox"][0] == "warn"
    assert found["gemini", "version"][1] == "not installed"
    assert "unverified" in found["agy", "version"][1]
    assert found["skill", "install"][2] == "fusion-pipe install"
    world.env["ANTHROPIC_API_KEY"] = "dummy"
    world.pipe("install")
    found = checks(world)
    assert "ANTHROPIC_API_KEY, which beats a subscription" in found["claude", "login"][1]
    assert found["skill", "install"][0] == "ok"


def test_doctor_fails_on_what_would_stop_a_run(world):
    assert checks(world, code=1)["roster", "usable"][0] == "fail"
    world.configure(roster=["ann", "codex"])
    assert "codex login" in checks(world, code=1)["codex", "roster"][1]
    world.configure(rooster=["ann"])
    assert "Did you mean 'roster'?" in world.pipe("doctor", code=1).stdout
    assert world.called() == []


def test_doctor_live_tests_everyone_at_once(world):
    world.configure(roster=["ann", "bob", "gemini"])
    world.env["GEMINI_API_KEY"] = "dummy"
    world.program("gemini", "[ $1 = --version ] && echo 0.72.0 || { echo IneligibleTierError >&2; exit 1; }")
    for name, other in (("ann", "bob"), ("bob", "ann")):
        reply = "answer(open('selftest.txt').read() + 'VERDICT: confirmed')"
        world.script(name, f"open(stage + '/{name}', 'w').close(); wait_for('{other}'); {reply}")
    checks(world)
    found = checks(world, "--live", "--timeout", "30", code=1)

    assert [found[name, "live"][0] for name in ("ann", "bob", "gemini")] == ["ok", "ok", "fail"]
    assert found["gemini", "live"][1].startswith("ineligible")
    assert world.called() == ["ann", "bob"]


def test_agy_is_never_picked_and_works_in_a_copy_of_its_own(world):
    """A stand-in that prints what agy is reported to print. It proves our side only."""
    world.commit({".agents/mcp_config.json": "{}"})
    result = {"event": "result", "result": {"status": "SUCCESS", "response": "A plan."}}
    printed = write(world.stage / "result", json.dumps(result) + "\n")
    world.program("agy", f"test -e .agents && exit 1; cat > '{world.stage}/stdin'; echo x > app.py; cat '{printed}'")
    world.pipe("fan", "--task", "x", code=2)
    world.script("ann", "wait_for('stdin'); time.sleep(0.2); answer(open('app.py').read())")
    run = world.fan("agy", "ann")

    assert (run / "draft/agy.md").read_text() == "A plan."
    assert (run / "draft/ann.md").read_text() == "print('hello')\n\n"
    assert "Add a greeting" in json.loads((world.stage / "stdin").read_text())["message"]["content"]
    write(printed, json.dumps({"event": "result", "result": {"status": "ERROR", "error": "quota exceeded"}}))
    assert "agy: quota" in world.vote(code=1).stdout
