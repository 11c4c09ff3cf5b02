"""`panels`, `doctor`, who is seated by default, and the CLI that could not be run."""

import json
import subprocess
import time
from datetime import datetime

import pytest

from tests.model_server import ModelServer
from tests.test_budget import priced_claude
from tests.world import ROOT, write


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


@pytest.mark.slow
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

    assert found["claude", "version"][:2] == ("warn", "9.9.9; tested with 2.1.361")
    assert "npm install -g @anthropic-ai/claude-code@2.1.361" in found["claude", "version"][2]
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


def seated(world, *args):
    world.fan(*args, task=f"Task {len(world.calls())}", code=None)
    return list(world.status()["roster"])


@pytest.mark.slow
def test_a_spent_quota_is_left_out_of_later_runs_until_it_answers_by_name(world):
    world.configure(roster=["ann", "bob"])
    world.env["TZ"] = "UTC"
    world.script("bob", "sys.exit('You have hit your usage limit. Try again in 3 hours.')")

    assert seated(world) == ["ann", "bob"]
    assert seated(world) == ["ann", "ann#2"]
    back = checks(world)["bob", "roster"][1].removeprefix("its quota is spent, probably until ")
    assert round((datetime.fromisoformat(back + "Z").timestamp() - time.time()) / 3600) == 3
    world.script("bob")
    assert seated(world, "bob") == ["bob"]
    assert seated(world) == ["ann", "bob"]


def test_an_endpoints_spent_quota_is_remembered_and_not_waited_for(world):
    with ModelServer([{"error": "rate", "headers": {"retry-after": "600"}}]) as server:
        world.endpoints(server, "lab")
        world.configure(roster=["ann", "bob", "lab"])

        assert seated(world) == ["ann", "bob", "lab"]
        assert seated(world) == ["ann", "bob"]
    assert len(server.requests) == 1


def test_a_lockout_ends_by_itself_and_a_throttle_starts_none(world):
    world.configure(roster=["ann", "bob"])
    world.script("ann", "sys.exit('Quota exceeded for requests per minute')")
    world.script("bob", "sys.exit('Quota exceeded')")
    seated(world)
    [stored] = world.home.glob(".local/state/fusion-pipe/lockouts/*")

    for content in ('{"reason": "quota", "until": 1}', "damaged"):
        write(stored, content)
        assert seated(world) == ["ann", "bob"]


@pytest.mark.slow
def test_a_lone_member_is_seated_twice_unless_that_was_asked_for(world):
    world.configure(roster=["ann"])
    assert seated(world) == ["ann", "ann#2"]
    assert "ann is alone, so it is seated twice" in world.pipe("fan", "--task", "A task", "--dry-run").stderr
    assert seated(world, "ann") == ["ann"]
    world.configure(roster=[], panel="solo", panels={"solo": {"members": ["ann"]}})
    assert seated(world) == ["ann"]


def test_a_cli_that_cannot_answer_is_not_seated_and_stops_no_other(world):
    world.program("claude", "exit 0")
    write(world.home / ".codex/config.toml", 'model_provider = "m"\n[model_providers.m]\nenv_key = "UNSET_KEY"\n')
    write(world.home / ".gemini/settings.json", "{broken")
    write(world.home / ".grok/auth.json", "{}")

    assert seated(world) == ["claude", "claude#2"]
    found = checks(world, code=1)
    assert [found[cli, "login"][1][:11] for cli in ("codex", "gemini", "grok")] == [
        "not logged ",
        "cannot read",
        "not logged ",
    ]


def test_completion_needs_none_of_the_builtins_that_came_with_bash_4(world):
    script = write(world.top / "completion", world.pipe("completion", "bash").stdout)
    typed = "COMP_WORDS=(fusion-pipe fan --ro); COMP_CWORD=2; _shtab_fusion_pipe; echo ${COMPREPLY[*]}"
    shell = f"BASH_COMPAT=3.2; enable -n compopt mapfile readarray; source {script}; {typed}"
    ran = subprocess.run(["bash", "-c", shell], capture_output=True, text=True)

    assert (ran.stdout, ran.stderr) == ("--role\n", "")


def test_the_venv_script_passes_over_a_python3_that_is_too_old(world):
    script = write(world.top / "clone/scripts/venv", (ROOT / "scripts/venv").read_text())
    world.program("python3", "exit 1")
    world.program("python3.15", '[ "$1" = -c ] || { echo "3.15 makes the $2"; exit 7; }')
    ran = subprocess.run(["bash", script], env=world.env, capture_output=True, text=True)

    assert (ran.returncode, ran.stdout) == (7, "3.15 makes the venv\n")


@pytest.mark.slow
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
