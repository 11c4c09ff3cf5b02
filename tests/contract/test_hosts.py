"""The real hosts find the installed skill, and the playbook's commands work from their shells."""

import json
import re
import subprocess

import pytest

from tests.contract.conftest import set_up_clis
from tests.contract.tools import shell
from tests.world import PIPE, write

TASK = "Add a greeting"
REPLIES = {"check a draft": "VERDICT: verified", "vote on a plan": "VOTE: accept", "draft a plan": "A draft."}


def host(world, name, skill="fusion"):
    argv = (
        ["claude", "-p", "--allowedTools", "Bash"]
        if name == "claude"
        else ["codex", "exec", "-s", "workspace-write", "-"]
    )
    prompt = f"{'/' if name == 'claude' else '$'}{skill} {TASK}"
    env = world.env | {"CLAUDE_CODE_MAX_RETRIES": "0"}
    subprocess.run(argv, input=prompt, cwd=world.repo, env=env, text=True, capture_output=True, timeout=150, check=True)


def script(world, name, commands):
    """Participants get a reply for their job. The host runs the commands, waiting as the playbook says."""
    todo = list(commands)

    def step(request):
        if job := re.search(r"# Your job: ([a-z ]+)", request.text):
            return {"text": REPLIES[job[1]]}
        run = next(world.repo.glob("runs/*"), None)
        if request.tool_results and "Still running" in request.tool_results[-1]:
            return shell(name, f"{PIPE} status --run {run} --wait 20")
        if todo and todo[0].startswith("vote"):
            write(run / "proposal.md", "1. Greet.\n")
        return shell(name, f"{PIPE} {todo.pop(0).format(run=run)}") if todo else {"text": "Done."}

    return step


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_whole_cycle(world, server, name):
    world.configure(roster=["claude", "codex", "deepseek"])
    world.pipe("install", "--codex-rule")
    # Codex starts a login shell, whose system profile may reset PATH.
    write(world.home / ".profile", f"export PATH={world.env['PATH']}\n")
    commands = [
        f'brief "{TASK}"',
        "fan --run {run} --detach",
        "cross --run {run} --detach",
        "collect --run {run} --blind",
        "vote {run}/proposal.md --run {run} --detach",
        "record consensus --run {run}",
    ]
    server.script = script(world, name, commands)
    host(world, name)

    assert "## The gate" in server.requests[0].text
    assert TASK in server.requests[0].text
    world.pipe("verify", "--require", "consensus")
    [receipt] = world.repo.glob("runs/*/receipt.json")
    assert len(json.loads(receipt.read_text())["calls"]) == 9


@pytest.mark.parametrize(("name", "verb"), [("claude", "install"), ("codex", "add")])
def test_the_marketplace_installs_the_skill_with_the_pipes_source_beside_it(world, server, name, verb):
    clone = world.clone_of_the_project()
    steps = [["validate", clone, "--strict"]] * (name == "claude") + [["marketplace", "add", clone]]
    for step in (*steps, [verb, "fusion@fusion-pipe"]):
        subprocess.run([name, "plugin", *step], env=world.env, cwd=world.repo, input=b"", check=True, timeout=150)

    host(world, name, "fusion:fusion")

    assert "## The gate" in server.requests[0].text
    [skill] = world.home.glob(f".{name}/plugins/cache/**/skills/fusion/SKILL.md")
    assert (skill.parents[2] / "pyproject.toml").exists()


def test_inside_codexs_sandbox_the_pipe_says_what_to_approve(world, server):
    world.pipe("install")
    server.script = script(world, "codex", [f'fan claude codex --task "{TASK}"'])
    host(world, "codex")

    assert "fusion-pipe install --codex-rule" in server.requests[-1].tool_results[0]
    assert len(server.requests) == 2


@pytest.mark.parametrize("is_excluded", [False, True])
def test_inside_claudes_sandbox_the_pipe_names_a_setting_that_works(world, server, is_excluded):
    (world.bin / "fusion-pipe").symlink_to(PIPE)
    sandbox = {"enabled": True, "failIfUnavailable": True, "excludedCommands": ["fusion-pipe *"] * is_excluded}
    set_up_clis(world, server.url, {"sandbox": sandbox})
    server.script = [shell("claude", f'fusion-pipe fan ann --task "{TASK}"'), {"text": "Done."}]
    host(world, "claude")

    [shown] = server.requests[-1].tool_results
    assert ("1 of 1 answered" if is_excluded else '"fusion-pipe *" to `sandbox.excludedCommands`') in shown
    assert world.called() == ["ann"] * is_excluded
