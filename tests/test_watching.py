import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.model_server import ModelServer
from tests.terminal import Terminal
from tests.world import until, write

KEY = "sk-ant-" + "a1B2" * 8


@pytest.fixture
def claude(world):
    """It reads a file, waits for the flag `go`, and then answers."""
    use = {"type": "tool_use", "name": "Read", "input": {"file_path": f"PWD/src/[red]{KEY}.py"}}
    reading = json.dumps({"type": "assistant", "message": {"content": [use]}}).replace("PWD", "'\"$PWD\"'")
    usage = {"input_tokens": 12_000, "output_tokens": 345}
    result = json.dumps({"type": "result", "result": "A plan.", "usage": usage, "total_cost_usd": 0.25})
    world.program("claude", f"echo '{reading}'\nuntil [ -e {world.stage}/go ]; do sleep 0.05; done\necho '{result}'")


@pytest.mark.parametrize("detached", [False, True])
def test_a_terminal_shows_a_live_table(world, claude, detached):
    command = ("fan", "claude", "ann", "--task", "Plan it")
    if detached:
        world.pipe(*command, "--detach", code=4)
    terminal = Terminal(world, *(("status", "--wait", 60) if detached else command))

    until(lambda: terminal.shows("claude working 0:0", " src/[red][REDACTED].py") and terminal.shows("ann answered"))
    write(world.stage / "go", "")
    lines = until(terminal.ended)

    assert lines[0] == "draft state time tokens cost reading"
    assert re.fullmatch(r"claude answered 0:\d\d 12,345 \$0.25", lines[1])
    assert re.fullmatch(r"ann answered 0:\d\d \? \?", lines[2])
    assert b"\x1b[32m" in terminal.raw and not terminal.screen.cursor.hidden


def test_a_narrow_window_with_no_colour(world, claude):
    world.env["NO_COLOR"] = "1"
    terminal = Terminal(world, "fan", "claude", "ann", "--task", "Plan it", width=40)

    until(lambda: terminal.shows("claude working 0:0", "src/") and terminal.shows("ann answered"))
    assert len(terminal.lines()) == 3
    write(world.stage / "go", "")

    assert until(terminal.ended)[1].endswith("12,345 $0.25")
    assert not re.search(rb"\x1b\[(\d+;)*[39]\d(;\d+)*m", terminal.raw)


@pytest.mark.parametrize("variables", [{"CLAUDECODE": "1"}, {"TERM": "dumb"}])
def test_under_a_host_there_are_plain_lines(world, variables):
    world.env |= variables
    terminal = Terminal(world, "fan", "ann", "bob", "--task", "Plan it")

    assert until(terminal.ended)[0] == "draft: calling ann, bob"
    assert b"\x1b" not in terminal.raw


def test_leaving_a_wait_says_that_the_calls_go_on(world, claude):
    world.pipe("fan", "claude", "--task", "Plan it", "--detach", code=4)
    terminal = Terminal(world, "status", "--wait", 60)
    until(lambda: terminal.shows("claude working"))

    terminal.process.terminate()

    assert "the calls go on" in " ".join(until(terminal.ended))


def test_a_large_round_prints_few_lines_of_progress(world):
    with ModelServer() as server:
        world.endpoints(server, "api")
        result = world.pipe("fan", *["api"] * 30, "--task", "Plan it")

    assert len(result.stderr.splitlines()) == 1


@pytest.mark.slow
def test_past_runs_are_listed(world):
    assert "no run" in world.pipe("runs").stdout
    world.fan("ann", "bob", task="The first\ntask")
    world.vote()
    world.pipe("record", "consensus")
    second = world.fan("ann", task="The second")

    rows = [line.split() for line in world.pipe("runs").stdout.splitlines()]

    assert rows[1] == [f"runs/{second.name}", "after", "draft", "1/1", "The", "second"]
    assert rows[2][1:] == ["consensus", "2/2", "The", "first", "task"]
    assert [row["run"] for row in json.loads(world.pipe("runs", "--limit", 1, "--json").stdout)["runs"]] == [
        str(second)
    ]


@pytest.mark.parametrize("shell", ["bash", "fish", "zsh"])
def test_completion(world, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    script = write(world.top / "_fusion-pipe", world.pipe("completion", shell).stdout)
    world.env["PATH"] += f":{Path(sys.executable).parent}"
    tries = {
        "bash": f". {script}; COMP_WORDS=(fusion-pipe ask --quo); COMP_CWORD=2; _shtab_fusion_pipe; echo $COMPREPLY",
        "fish": f"source {script}; complete -C 'fusion-pipe ask --quo'",
        "zsh": f"zsh -n {script} && grep -o -- --quorum {script}",  # it completes only in its line editor
    }

    ran = subprocess.run([shutil.which(shell), "-c", tries[shell]], env=world.env, capture_output=True, text=True)

    assert ran.stdout.split()[:1] == ["--quorum"], ran.stderr
