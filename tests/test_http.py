"""OpenAI-compatible endpoints, against the scripted server."""

import json
import resource
import time

import pytest

from tests.credentials import BODY, KEY
from tests.model_server import PROTOCOLS, ModelServer
from tests.world import CLOSED, stored_text, write

STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}]}


def ollama_events(step, model, n):
    yield {"model": model, "message": {"role": "assistant", "content": step["text"]}, "done": False}
    yield {"model": model, "done": True, "done_reason": "stop", "prompt_eval_count": 100, "eval_count": 20}


@pytest.fixture
def server(world, monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "chat", ollama_events)
    with ModelServer() as server:
        lab(world, url=f"{server.url}/v1")
        world.env |= {"OPENROUTER_BASE_URL": f"{server.url}/api/v1", "OLLAMA_HOST": server.url.removeprefix("http://")}
        world.env |= {"LAB_KEY": "lab-key-value", "OPENROUTER_API_KEY": "router-key-value"}
        yield server


def lab(world, **entry):
    known = world.settings["participants"].get("lab", {"model": "qwen3", "key_env": "LAB_KEY"})
    world.configure(participants=world.settings["participants"] | {"lab": known | entry})


def stream(*events):
    lines = (event if isinstance(event, str) else f"data: {json.dumps(event)}" for event in events)
    return {"raw": (200, "text/event-stream", "".join(f"{line}\r\n\r\n" for line in lines))}


def delta(content, **more):
    return {"choices": [{"delta": {"content": content, **more}}]}


def last_call(world, name="draft"):
    return world.status()["rounds"][name]["calls"][-1]


def test_commands_and_api_models_in_one_panel(world, server):
    server.script = lambda request: {
        "text": "VOTE: accept" if "vote on a plan" in request.text else "VERDICT: verified"
    }
    run = world.fan("ann", "lab", "openrouter:deepseek/deepseek-v4-pro", "ollama:gemma3:12b")
    world.pipe("cross")
    world.vote()
    world.pipe("record", "consensus")

    assert world.status()["coverage"]["families"] == 4
    assert {(r.path, r.headers.get("authorization"), r.body["model"]) for r in server.requests} == {
        ("/v1/chat/completions", "Bearer lab-key-value", "qwen3"),
        ("/api/v1/chat/completions", "Bearer router-key-value", "deepseek/deepseek-v4-pro"),
        ("/api/chat", None, "gemma3:12b"),
    }
    assert all(request.body.get("stream", True) and "max_tokens" not in request.body for request in server.requests)
    assert "key-value" not in stored_text(run)


def test_options_reach_the_request_and_usage_comes_back(world, server):
    lab(world, max_tokens=500, max_tokens_field="max_completion_tokens")
    world.configure(
        panels={"p": {"members": ["lab@low", {"name": "openrouter:a/b", "effort": "high", "max_tokens": 900}]}}
    )
    cited = [{"type": "url_citation", "url_citation": {"url": "https://example.com/a"}}]
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3, "cost": 0.25}}
    server.script = [stream(": OPENROUTER PROCESSING", delta("Found.", annotations=cited), STOP, usage, "data: [DONE]")]
    run = world.fan("--panel", "p", "--web-search")

    router, own = (request.body for request in sorted(server.requests, key=lambda request: request.path))
    assert (own["max_completion_tokens"], own["reasoning_effort"], "tools" in own) == (500, "low", False)
    assert (router["max_tokens"], router["reasoning"]) == (900, {"effort": "high"})
    assert router["tools"] == [{"type": "openrouter:web_search"}]
    assert router["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert (run / "draft/openrouter_a_b.md").read_text() == "Found.\n\nSources:\n- https://example.com/a\n"
    assert [last_call(world)[key] for key in ("tokens", "cost", "web_search")] == [
        {"input": 7, "output": 3},
        0.25,
        True,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        stream(delta(None, reasoning="Hm."), delta("An "), delta("answer é."), STOP),
        stream(delta([{"type": "thinking", "text": "Hm."}, {"type": "text", "text": "An answer é."}]), STOP),
        stream(delta("An answer é."), STOP, {"usage": {"cost": "a little", "prompt_tokens": None}}),
        {"raw": (200, "text/event-stream", f"data: {json.dumps(delta('An answer é.'))}\n\ndata: {json.dumps(STOP)}")},
        stream(delta("An answer é."), STOP) | {"headers": {"content-length": "9999"}},
        {"raw": (200, "application/json", json.dumps({"choices": [{"message": {"content": "An answer é."}}]}))},
        {"text": "An answer é.", "model": "Qwen/Qwen3-2507"},
    ],
)
def test_shapes_of_an_answer(world, server, step):
    server.script = [step]

    assert (world.fan("lab") / "draft/lab.md").read_text() == "An answer é."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ({"error": "auth"}, "auth"),
        ({"error": "quota"}, "quota"),
        ({"error": "model"}, "unknown_model"),
        ({"error": "rate", "headers": {"retry-after": "3600"}}, "quota"),
        ({"error": "rate", "headers": {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}}, "quota"),
        ({"raw": (400, "application/json", '{"error": {"message": "maximum context length is 8192"}}')}, "too_large"),
        ({"raw": (200, "application/json", '{"error": {"code": 402, "message": "Pay up"}}')}, "quota"),
        ({"raw": (200, "text/html", "<html>Log in to the Wi-Fi</html>")}, "failed"),
        ({"raw": (200, "application/json", "[1]")}, "failed"),
        (stream(delta("Half"), {"error": {"code": 502, "message": "Provider down"}}), "server"),
        (stream(delta("Half"), {"choices": [{"finish_reason": "content_filter"}]}, "data: [DONE]"), "failed"),
        (stream(delta(None, reasoning="Hm."), {"choices": [{"finish_reason": "length"}]}), "truncated"),
        (stream(delta(None), STOP), "empty"),
        (stream(delta("Half"), "data: [DONE]"), "truncated"),
        (stream(delta("Half"), {"object": "error", "message": "It died", "code": 500}, STOP), "server"),
        (stream(delta("Half"), 'event: error\ndata: {"message": "Overloaded"}', STOP), "server"),
        ({"raw": (429, "application/json", '{"error": {"message": "Insufficient balance"}}')}, "quota"),
        (stream(delta("<think>Hm.</think>\n"), STOP), "empty"),
        ({"text": "Half", "cut": "eof"}, "truncated"),
        ({"text": "Half", "cut": "stall"}, "timeout"),
        ({"text": "Half", "model": "llama3"}, "model_fallback"),
    ],
)
def test_a_failure_is_named_after_one_request(world, server, step, reason):
    server.script = [step]
    run = world.fan("lab", "--timeout", 5 if reason == "timeout" else 60, code=1)

    assert (last_call(world)["reason"], len(server.requests)) == (reason, 1)
    if "Half" in str(step):
        assert (run / last_call(world)["partial"]).read_text() == "Half"


@pytest.mark.slow
def test_passing_errors_are_retried_no_sooner_than_asked(world, server):
    steps = [
        {"error": "rate", "headers": {"retry-after": "2"}},
        stream({"error": {"code": 503}}),
        {"text": "An answer."},
    ]
    times = []
    server.script = lambda request: times.append(time.monotonic()) or steps[len(times) - 1]
    world.fan("lab")

    assert len(times) == 3
    assert times[1] - times[0] >= 2


def test_a_refused_connection_and_a_missing_key(world, server):
    lab(world, url=f"http://127.0.0.1:{CLOSED.getsockname()[1]}/v1")
    world.fan("lab", code=1)
    assert last_call(world)["reason"] == "connection"

    del world.env["LAB_KEY"], world.env["OPENROUTER_API_KEY"]
    assert "LAB_KEY is not set" in world.pipe("fan", "lab", "--task", "y", code=2).stderr
    assert "OPENROUTER_API_KEY is not set" in world.pipe("fan", "openrouter:a/b", "--task", "y", code=2).stderr


def test_a_key_goes_only_to_its_own_endpoint(world, server):
    write(world.home / ".netrc", "default login me password netrc-password\n")
    with ModelServer() as other:
        server.script = [
            {"raw": (307, "text/plain", "lab-key-value"), "headers": {"location": other.url + "/completions"}}
        ]
        run = world.fan("lab", "ollama:m", code=1)

    assert other.requests == []
    assert sorted(str(request.headers.get("authorization")) for request in server.requests) == [
        "Bearer lab-key-value",
        "None",
    ]
    assert "key-value" not in stored_text(run)


def test_a_proxy_is_used_but_not_for_loopback(world, server):
    with ModelServer() as proxy:
        world.env["HTTP_PROXY"] = proxy.url
        world.fan("lab")
        lab(world, url="http://models.invalid/v1")
        world.fan("lab")

    assert len(server.requests) == 1
    assert [request.path for request in proxy.requests] == ["http://models.invalid/v1/chat/completions"]


def test_a_compound_model_counts_once_and_may_answer_under_any_name(world, server):
    server.script = [{"text": "An answer.", "model": "anthropic/claude-opus-5"}]
    world.fan("openrouter:openrouter/fusion", "openrouter:openrouter/auto")

    assert world.status()["coverage"] == {
        "requested": 2,
        "ok": 2,
        "families": 1,
        "degraded": True,
        "reasons": ["one family"],
    }
    assert last_call(world)["observed_model"] == "anthropic/claude-opus-5"


@pytest.mark.slow
def test_relevant_files_are_inlined_whole_up_to_the_limit_and_recorded(world, server):
    filler = {f"other/file{n}.py": f"def unrelated{n}(): 'with the usual words'\n" for n in range(50)}
    signer = f"class TimestampSigner:\n    key = '{KEY}'\n"
    world.commit(filler | {"signer.py": signer, "huge.py": "TimestampSigner\n" * 2000, "blob": b"\0TimestampSigner"})
    write(world.repo / ".env", "TimestampSigner=1\n")
    server.script = [{"text": "A plan.\nVOTE: accept"}]
    task = "Let TimestampSigner allow skew, with the usual care"
    run = world.fan("ann", "lab", task=task)

    sent = server.requests[0].body["messages"][0]["content"]
    assert "class TimestampSigner:" in sent
    assert BODY not in sent
    assert sent.startswith((run / "brief.md").read_text())
    assert [call["saw"] for call in world.status()["rounds"]["draft"]["calls"]] == [None, ["signer.py"]]
    assert (run / last_call(world)["prompt"]).read_text() == sent
    assert "class TimestampSigner" not in world.calls()[0]["prompt"]
    assert "it saw only its prompt" in world.vote(text="1. Edit docs/guide.md.").stdout
    assert last_call(world, "vote")["saw"] == ["docs/guide.md", "signer.py"]
    lab(world, context=100_000)
    world.fan("lab", task=task)
    assert last_call(world)["saw"] == ["signer.py", "huge.py"]
    world.configure(secrets="block")
    world.fan("lab", task=task)
    assert last_call(world)["saw"] == ["huge.py"]


def test_a_prompt_must_fit_the_context_with_room_for_the_reply(world, server):
    prompt = write(world.top / "prompt.md", "abc " * 3000)
    lab(world, context=4000, max_tokens=1001)

    assert "need about 4,001 tokens" in world.pipe("fan", "ann", "lab", "--prompt", prompt, code=2).stderr
    assert (server.requests, world.called()) == ([], [])
    lab(world, max_tokens=1000)
    world.pipe("fan", "lab", "--prompt", prompt)
    assert server.requests[0].body["messages"] == [{"role": "user", "content": "abc " * 3000}]


@pytest.mark.slow
def test_ollama_gets_a_context_that_holds_the_prompt_and_may_cut_nothing(world, server):
    world.fan("ollama:m@none")
    world.pipe("fan", "ollama:m", "--prompt", write(world.top / "prompt.md", "abc " * 9000))
    server.pages["/api/ps"] = {"models": [{"name": "m:latest", "context_length": 40_000}]}
    world.fan("ollama:m")
    world.configure(panels={"p": {"members": [{"name": "ollama:m", "context": 6000, "max_tokens": 50}]}})
    world.fan("--panel", "p")

    bodies = [request.body for request in server.requests]
    assert [body["options"] for body in bodies] == [
        {"num_ctx": 16_384},
        {"num_ctx": 32_768},
        {"num_ctx": 40_000},
        {"num_ctx": 6000, "num_predict": 50},
    ]
    assert [bodies[0][key] for key in ("truncate", "shift", "think")] == [False, False, False]
    assert (last_call(world)["tokens"], last_call(world)["cost"]) == ({"input": 100, "output": 20}, 0)


def test_selftest_shows_the_file_to_a_model_with_no_tools(world, server):
    server.script = lambda request: {
        "text": request.text.partition("word-")[1] + request.text.partition("word-")[2][:8] + "\nVERDICT: confirmed"
    }

    assert world.pipe("selftest", "lab").stdout.startswith("lab: ok (qwen3")
    world.pipe("brief", "A task")
    assert "no confined way to run code" in world.pipe("spike", "It works", "--by", "lab", code=2).stderr


def test_one_reply_too_large_to_store_fails_no_other(world):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))

    with ModelServer(
        lambda request: {"text": "Word. " * (30_000 if request.body["model"] == "huge" else 1), "delay": 0.3}
    ) as server:
        world.endpoints(server, "huge", "small")
        world.pipe("fan", "huge", *["small"] * 30, "--task", "Plan", code=1, preexec_fn=limited)

    assert world.status()["coverage"]["ok"] == 30


def test_a_reply_that_the_run_cannot_store_is_not_bought_again(world):
    run = world.pipe("brief", "Plan").stdout.strip()
    blocked = write(world.top / run / "draft", "a file where the folder should be")
    with ModelServer() as server:
        world.endpoints(server, "api")
        world.pipe("fan", "api", "--run", run, code=1)
        blocked.unlink()
        world.pipe("fan", "api", "--run", run)

    assert (len(server.requests), (blocked / "api.md").read_text()) == (1, "An answer.")
