"""Real programs as clients of `serve`."""

import json
import subprocess

import pytest

from tests.contract.conftest import set_up_clis
from tests.world import write


@pytest.fixture
def url(world, server):
    """The panel `duo` is of strict HTTP models that read app.py with the client's tool, and `cli` is of programs."""

    def reply(request):
        tools = {tool["function"]["name"]: tool["function"] for tool in request.body.get("tools", [])}
        if any(turn.get("tool_calls") or turn["role"] == "tool" for turn in request.body["messages"]):
            return {"raw": (400, "application/json", '{"error": "reasoning_content is missing"}')}
        if "print('hello')" in request.text:
            return {"text": f"It greets, says {request.body['model']}."}
        if not (tool := tools.get("read") or tools.get("read_file")):
            return {"text": "A title"}
        return {"tool": (tool["name"], {tool["parameters"]["required"][0]: str(world.repo / "app.py")})}

    server.script = reply
    world.endpoints(server, "one", "two", "chief")
    duo, cli = {"members": ["one", "two"], "judge": "chief"}, {"members": ["ann", "bob"], "judge": "cat"}
    world.configure(panels={"duo": duo, "cli": cli})
    with world.serving() as url:
        yield url


def run(world, *argv):
    env = world.env | {"PWD": str(world.repo)}
    return subprocess.run(argv, cwd=world.repo, env=env, input="", capture_output=True, text=True, timeout=200)


def opencode(world, url, panel):
    fusion = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {panel: {}}}
    write(world.repo / "opencode.json", json.dumps({"provider": {"fusion": fusion}}))
    ran = run(world, "opencode", "run", "--format", "json", "-m", f"fusion/{panel}", "What does app.py do?")
    return [json.loads(line).get("part") or json.loads(line) for line in ran.stdout.splitlines()]


def test_opencode_goes_through_a_tool_loop_and_sees_the_size_of_its_conversation(world, url):
    parts = opencode(world, url, "duo")

    assert [(part["tool"], part["state"]["status"]) for part in parts if "tool" in part] == [("read", "completed")]
    assert [part["text"] for part in parts if part["type"] == "text"] == ["It greets, says chief."]
    assert [part["tokens"]["input"] for part in parts if "tokens" in part] == [100, 100]


def test_opencode_sends_nothing_that_a_panel_of_programs_refuses(world, url):
    world.script("cat", "answer('It greets.')")

    assert [part["text"].strip() for part in opencode(world, url, "cli") if part["type"] == "text"] == ["It greets."]


@pytest.mark.slow
def test_opencode_does_not_buy_the_members_again_when_the_judge_fails(world, url):
    world.script("cat", "sys.exit('You exceeded your current quota')")

    parts = opencode(world, url, "cli")

    assert "the judge, cat, failed: quota" in json.dumps(parts)
    asked = [call["prompt"] for call in world.calls() if call["name"] == "ann"]
    assert len(asked) == len(set(asked))


def test_grok_goes_through_a_tool_loop(world, url):
    world.env |= dict.fromkeys(("GROK_MODELS_BASE_URL", "GROK_XAI_API_BASE_URL"), f"{url}/v1")

    ran = run(world, "grok", "-m", "fusion/duo", "-p", "What does app.py do?")

    assert "It greets, says chief." in ran.stdout, ran.stderr


@pytest.mark.parametrize("argv", [("codex", "exec", "Why?"), ("claude", "-p", "Why?")])
def test_a_client_of_another_api_shows_its_user_why_it_cannot_work(world, url, argv):
    set_up_clis(world, url)

    ran = run(world, *argv)

    assert ran.returncode and "Use a client that calls /v1/chat/completions" in ran.stdout + ran.stderr
