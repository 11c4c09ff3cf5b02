"""The answer mode with the real CLIs: as members, as a judge, and as a client of `serve`."""

import json
import os
import subprocess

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


def test_opencode_uses_a_panel_as_its_model_through_a_tool_call(world, server):
    def reply(request):
        if not request.body.get("tools"):
            return {"text": "A title"}
        if "print('hello')" in request.text:
            return {"text": f"It greets, says {request.body['model']}."}
        return {"tool": ("read", {"filePath": str(world.repo / "app.py")})}

    server.script = reply
    world.endpoints(server, "one", "two", "chief")
    world.configure(panels={"duo": {"members": ["one", "two"], "judge": "chief"}})
    with world.serving() as url:
        fusion = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {"duo": {}}}
        write(world.repo / "opencode.json", json.dumps({"provider": {"fusion": fusion}}))
        argv = ["opencode", "run", "--format", "json", "-m", "fusion/duo", "What does app.py do?"]
        env = world.env | {"PWD": str(world.repo)}
        ran = subprocess.run(argv, cwd=world.repo, env=env, input="", capture_output=True, text=True, timeout=150)

    parts = [json.loads(line)["part"] for line in ran.stdout.splitlines()]
    assert [(part["tool"], part["state"]["status"]) for part in parts if "tool" in part] == [("read", "completed")]
    assert [part["text"] for part in parts if part["type"] == "text"] == ["It greets, says chief."]
    assert [request.body["model"] for request in server.requests if request.tool_results] in (
        ["one", "two"],
        ["two", "one"],
    )
