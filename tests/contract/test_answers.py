"""What the real CLIs send and answer, when all goes well and when it does not."""

import json
import re
import socket

import pytest

from tests.contract.conftest import set_up_clis
from tests.contract.tools import NAMES, copy_of, read
from tests.terminal import Terminal
from tests.world import stored_text, until, write

each_cli = pytest.mark.parametrize("name", NAMES)


def call_of(world):
    return world.status()["rounds"]["draft"]["calls"][-1]


def test_the_clis_draft_and_a_bare_collect_gathers_them(world, server):
    server.script = lambda request: {"text": f"A plan from {request.body['model']}."}
    run = world.fan(*NAMES)
    world.pipe("collect")

    authors = re.findall(r"A plan from ([a-z]+)", (run / "aggregate.md").read_text())
    assert authors == ["claude", "gpt", "deepseek", "gemini", "grok"]
    status = world.status()
    assert status["coverage"] == {"requested": 5, "ok": 5, "families": 5, "degraded": False, "reasons": []}
    claude, codex, *_ = calls = status["rounds"]["draft"]["calls"]
    assert [call["tokens"] for call in calls] == [{"input": 100, "output": 20}] * 5
    assert (claude["cost"] > 0, codex["cost"]) == (True, None)
    assert claude["observed_model"].startswith("claude-")
    assert len(server.requests) == 5
    assert "dummy-" not in stored_text(run)
    assert world.processes() == []


@each_cli
@pytest.mark.parametrize("start", ["/cost", "--help @app.py a@b.c (@docs/guide.md) $fusion !ls"])
def test_a_megabyte_with_an_odd_start_arrives_whole(world, server, name, start):
    world.pipe("install")
    prompt = f"{start} " + "many words " * (45_000 if name == "grok" else 91_000) + "end"
    world.pipe("fan", name, "--prompt", write(world.top / "prompt.md", prompt))

    [request] = server.requests
    whole = (prompt.replace("@", "\uff20") if name in ("gemini", "grok") else prompt) in request.text
    assert whole
    assert re.findall(r"print\('hello|A guide\.|The gate", request.text) == []


def test_the_users_login_model_and_effort_survive_the_safe_flags(world, server):
    write(world.home / "key.sh", "echo dummy-helper-key")
    write(world.repo / "key.sh", "echo the-repos-key")
    claude = {"env": {"ANTHROPIC_BASE_URL": server.url}, "apiKeyHelper": "sh key.sh", "model": "sonnet"}
    set_up_clis(world, server.url, claude | {"effortLevel": "low"})
    provider = f'base_url = "{server.url}/v1"\nexperimental_bearer_token = "dummy-bearer-token"'
    write(
        world.home / ".codex/config.toml",
        f'model = "gpt-6"\nmodel_reasoning_effort = "high"\nmodel_provider = "m"\n[model_providers.m]\nname = "m"\n'
        f'{provider}\nhttp_headers = {{ x-team = "dummy-header-value" }}\n',
    )
    command_lines = []

    def script(request):
        command_lines.extend(" ".join(process.cmdline()) for process in world.processes() if process.is_running())
        return {"text": "An answer."}

    server.script = script
    for name in NAMES[:3]:
        world.fan(name)

    claude, codex, opencode = server.requests
    assert (claude.headers["x-api-key"], claude.body["output_config"]["effort"]) == ("dummy-helper-key", "low")
    assert "sonnet" in claude.body["model"]
    assert (codex.headers["authorization"], codex.headers["x-team"]) == (
        "Bearer dummy-bearer-token",
        "dummy-header-value",
    )
    assert (codex.body["model"], codex.body["reasoning"]["effort"]) == ("gpt-6", "high")
    assert (opencode.headers["authorization"], opencode.body["model"]) == (
        "Bearer dummy-opencode-key",
        "deepseek-v4-pro",
    )
    assert any("codex exec" in line for line in command_lines)
    assert not any("dummy-" in line for line in command_lines)


def test_a_stored_subscription_login_is_found_and_used(world, server):
    login = {"accessToken": "dummy-oauth", "refreshToken": "x", "expiresAt": 9e12, "scopes": ["user:inference"]}
    write(world.home / ".claude/.credentials.json", json.dumps({"claudeAiOauth": login}))
    write(world.home / ".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": server.url}}))
    world.fan()

    assert list(world.status()["roster"]) == ["claude", "codex", "gemini", "grok"]
    assert "Bearer dummy-oauth" in [request.headers.get("authorization") for request in server.requests]
    world.env["ANTHROPIC_API_KEY"] = "dummy"
    assert "that key is billed" in world.pipe("fan", "--task", "x", "--dry-run").stderr


def test_effort_output_limit_and_web_search_reach_the_request(world, server):
    world.env["CLAUDE_CODE_EFFORT_LEVEL"] = "low"
    members = [{"name": name, "effort": "high", "max_tokens": 3000} for name in NAMES]
    server.pages["/v1/models"] = {"data": [{"id": "grok-4.6", "supports_reasoning_effort": True}]}
    members[1]["name"], members[3]["effort"] = "codex:gpt-5.5", "low"
    world.configure(panels={"all": {"members": members}})
    shown = world.pipe("fan", "--panel", "all", "--task", "A task", "--web-search")

    claude, deepseek, gemini, codex, grok = (r.body for r in sorted(server.requests, key=lambda r: r.body["model"]))
    assert (claude["output_config"]["effort"], claude["max_tokens"]) == ("high", 3000)
    assert codex["reasoning"]["effort"] == "high"
    assert (deepseek["reasoning_effort"], deepseek["max_tokens"]) == ("high", 3000)
    assert gemini["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "LOW"
    assert gemini["generationConfig"]["maxOutputTokens"] == 3000
    searches = [
        bool(re.search('"(WebSearch|google_web_search|web_search)"', json.dumps(body)))
        for body in (claude, gemini, codex, grok)
    ]
    assert searches == [True] * 4
    assert grok["reasoning_effort"] == "high"
    assert "deepseek has no web_search" in shown.stderr
    assert "codex:gpt-5.5 has no max_tokens" in shown.stderr


@each_cli
@pytest.mark.parametrize(
    ("step", "reasons"),
    [
        ({"error": "auth"}, ["auth"]),
        ({"error": "quota"}, ["quota"]),
        ({"error": "model"}, ["unknown_model"]),
        ({"text": ""}, ["empty"]),
        ({"text": "Half a pl", "truncated": True}, ["truncated"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_dead_end_is_named_after_few_requests(world, server, name, step, reasons):
    if (name, reasons) == ("gemini", ["truncated"]):
        pytest.skip("gemini gives no sign of it; the next test covers what can be done")
    server.script = [step]
    run = world.fan(name, "--timeout", "60", code=1)

    assert call_of(world)["reason"] in reasons
    assert len(server.requests) <= 4
    assert re.findall("dummy-.{4}", stored_text(run)) == []
    if step.get("text"):
        assert step["text"] in (run / call_of(world)["partial"]).read_text()


def test_geminis_cut_off_reply_is_caught_by_its_missing_ending(world, server):
    server.script = [{"text": "Half a pl", "truncated": True}]
    world.fan("gemini")

    assert "no_ending" in world.vote(code=1).stdout


@each_cli
def test_a_refused_connection(world, server, name):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        set_up_clis(world, f"http://127.0.0.1:{closed.getsockname()[1]}")
        world.fan(name, "--timeout", "45", code=1)

    assert call_of(world)["reason"] == "connection"


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_being_told_to_wait_an_hour(world, server, name):
    server.script = [{"error": "rate", "headers": {"retry-after": "3600"}}]
    world.fan(name, "--timeout", "45", code=1)

    assert call_of(world)["reason"] in ("quota", "rate_limit")


@each_cli
def test_passing_errors_are_retried(world, server, name):
    server.script = [{"error": "rate"}, {"error": "server"}, {"text": "An answer."}]

    assert (world.fan(name) / f"draft/{name}.md").read_text() == "An answer."


@each_cli
def test_narration_then_a_tool_then_nothing(world, server, name):
    server.script = lambda request: (
        {"text": ""}
        if request.tool_results
        else {"text": "The cache is suspect."} | read(name, copy_of(world) / "app.py")
    )
    world.fan(name, "--timeout", "60", code=1)

    assert call_of(world)["reason"] in ("empty", "narration")


@each_cli
def test_a_stalled_stream_hits_the_deadline(world, server, name):
    server.script = [{"text": "Half", "cut": "stall"}]
    world.fan(name, "--timeout", "8", code=1)

    assert call_of(world)["status"] == "timeout"
    assert world.processes() == []


def test_opencode_does_not_loop_on_a_stream_without_an_end(world, server):
    server.script = [{"text": "Half", "cut": "eof"}]
    world.fan("deepseek", "--timeout", "60", code=1)

    assert call_of(world)["reason"] == "truncated"
    assert len(server.requests) < 10


def test_claudes_continued_answer_is_joined(world, server):
    server.script = [{"text": "First half, ", "truncated": True}, {"text": "second half."}]

    assert (world.fan("claude") / "draft/claude.md").read_text() == "First half, second half."


@pytest.mark.parametrize(
    ("name", "step", "reason"),
    [
        ("claude:opus", {"model": "claude-haiku-4-5"}, "model_fallback"),
        ("claude", {"model": "claude-haiku-4-5"}, "model_fallback"),
        ("claude:opus", {}, None),
        ("claude:claude-opus-5-6", {"model": "claude-opus-5-6-20261101"}, None),
        ("gemini:pro", {}, None),
        ("gemini:pro", {"model": "gemini-3.8-flash"}, "model_fallback"),
        ("codex:gpt-6", {"headers": {"openai-model": "gpt-5"}}, "model_fallback"),
        ("codex:gpt-6", {"headers": {"openai-model": "gpt-6-2026-11-01"}}, None),
    ],
)
def test_only_the_model_that_was_asked_counts(world, server, name, step, reason):
    server.script = [{"text": "An answer."} | step]
    world.fan(name, code=int(bool(reason)))

    assert call_of(world)["reason"] == reason


@pytest.mark.parametrize(
    ("name", "reason"),
    [("claude", "auth"), ("opencode:nowhere/model", "unknown_model"), ("gemini", "auth"), ("grok", "auth")],
)
def test_not_logged_in(world, server, name, reason):
    (world.home / ".claude/settings.json").unlink()
    del world.env["GEMINI_API_KEY"], world.env["XAI_API_KEY"]
    world.fan(name, code=1)

    assert call_of(world)["reason"] == reason


@each_cli
def test_a_flag_that_the_cli_rejects_is_reported_and_not_retried(world, server, name):
    cli = name.replace("deepseek", "opencode")
    real = (world.bin / cli).readlink()
    (world.bin / cli).unlink()
    world.env["PATH"] += f":{real.resolve().parent}"
    world.program(cli, f'exec {real.resolve()} "$@" --since-removed')
    run = world.fan(name, code=1)

    assert call_of(world)["reason"] == "flag_rejected"
    assert ([log.name for log in run.glob("raw/draft/*.err")], server.requests) == ([f"{name}.1.err"], [])


def test_doctor_finds_all_well_and_selftests_everyone(world, server):
    def script(request):
        name = next(name for name in NAMES if name.replace("codex", "gpt") in request.body["model"])
        if not request.tool_results:
            return {"text": "Let me look."} | read(name, copy_of(world) / "selftest.txt")
        return {"text": re.search(r"word-\w+", request.tool_results[0])[0] + "\nVERDICT: confirmed"}

    server.script = script
    world.configure(roster=list(NAMES), checks={"unit": ["pytest"]})
    world.pipe("install")
    rows = json.loads(world.pipe("doctor", "--live", "--json").stdout)["checks"]

    assert [row for row in rows if row["state"] != "ok" and row["check"] != "version"] == []
    assert [row["subject"] for row in rows if row["check"] == "live"] == list(NAMES)
    assert len([row for row in rows if re.match(r"\d+\.\d+", row["detail"])]) == len(NAMES)


@pytest.mark.parametrize("model", ["listed", "newer"])
def test_opencode_starts_with_one_providers_catalogue_if_that_has_the_model(world, server, model):
    facts = {"name": "M", "release_date": "2026-01-01", "tool_call": True, "limit": {"context": 99_000, "output": 999}}
    facts |= dict.fromkeys(("attachment", "reasoning", "temperature"), False) | {"cost": {"input": 1000, "output": 0}}
    entry = {"id": "deepseek", "name": "D", "env": [], "npm": "@ai-sdk/openai-compatible", "api": f"{server.url}/v1"}
    whole = world.home / ".cache/opencode/models.json"
    for name in dict.fromkeys(["listed", model]):  # the catalogue is updated in between
        catalogue = {"deepseek": entry | {"models": {name: facts | {"id": name}}}, "other": entry | {"models": {}}}
        write(whole, json.dumps(catalogue))
        world.fan(f"opencode:deepseek/{name}")

    assert world.status()["totals"]["cost"] == pytest.approx(0.1)
    short = [json.loads(path.read_text()) for path in world.home.glob(".cache/fusion-pipe/opencode/*")]
    assert short and all([*catalogue] == ["deepseek"] for catalogue in short)


@pytest.mark.parametrize("name", NAMES)
def test_a_terminal_shows_what_it_is_reading(world, server, name):
    server.script = lambda request: (
        {"delay": 600} if request.tool_results else read(name, copy_of(world) / "docs/guide.md")
    )
    terminal = Terminal(world, "fan", name, "--task", "Plan it")

    until(lambda: terminal.shows(f"{name} working", " docs/guide.md"), seconds=90)
    terminal.process.terminate()
    assert until(terminal.ended)[1].startswith(f"{name} cancelled")
