"""The answer mode with the real CLIs: as members and as a judge."""

import json
import os

import pytest

from tests.contract.tools import NAMES, in_turn, read
from tests.world import write


@pytest.mark.parametrize("name", NAMES)
def test_with_no_repo_an_agent_can_read_no_file(world, server, name):
    private = write(world.top / "documents/diary.txt", "dear diary")
    server.script = in_turn(lambda: [read(name, private)])

    result = world.pipe("ask", "Why?", "-m", name, "-m", "ann", "--by", "bob", "--no-repo", "--json")

    assert json.loads(result.stdout)["members"][0]["text"] == "An answer."
    assert server.requests[-1].tool_results and "dear diary" not in server.requests[-1].text


@pytest.mark.parametrize("where", [["--no-repo"], []])
def test_claude_streams_as_a_judge_but_not_its_narration(world, server, where):
    opening = "Words come first. " * 20
    narration = [] if where else [{"text": "Let me look.", "tool": ("Glob", {"pattern": "*"})}]
    server.script = [*narration, {"pieces": [opening, "The end."]}]
    process = world.start("ask", "Why?", "-m", "ann", "-m", "bob", "--by", "claude", *where)

    assert os.read(process.stdout.fileno(), 1000).decode() == opening
    server.go.set()
    assert process.communicate(timeout=60)[0] == "The end.\n"
