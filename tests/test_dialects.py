"""The shapes in which providers and gateways answer. Calls are made in this process, over real sockets."""

import importlib
import json
import socket
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import pytest
from aiohttp import web

from fusion_pipe.adapter import _run
from fusion_pipe.model import ROLES, Call, Participant, Pool, Tokens, ToolCall
from fusion_pipe.providers import certificates
from fusion_pipe.providers.names import is_other_model, same_model
from tests.model_server import ModelServer
from tests.test_http import STOP, delta

DONE = "data: [DONE]\n\n"
USAGE = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}}
QUESTION = {"messages": [{"role": "user", "content": "How deep?"}]}
WITH_TOOLS = QUESTION | {"tools": [{"type": "function", "function": {"name": "depth"}}]}


def events(*given):
    return "".join(event if isinstance(event, str) else f"data: {json.dumps(event)}\n\n" for event in given)


def finish(reason):
    return {"choices": [{"delta": {}, "finish_reason": reason}]}


@asynccontextmanager
async def serving(handler, tls=None):
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.01)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, ssl_context=tls).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        await runner.cleanup()


def replies(handler, times=1, chat=None, kind="url", tls=None, **options):
    async def calls():
        async with serving(handler, tls) as url, Pool() as pool:
            member = Participant("lab", kind, "qwen", "qwen3", url=url, **options)
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("OLLAMA_HOST", url)
                patch.setattr("fusion_pipe.providers.ollama._loaded_lately", list)  # it would block this server
                call = Call(member, "How deep?", ROLES["answer"], 30, chat=chat, pool=pool)
                return [await _run(call) for _ in range(times)]

    return anyio.run(calls)


def reply_to(body, status=200, requests=None, **options):
    async def handler(request):
        if requests is not None:
            requests.append(await request.json())
        return web.Response(text=body, status=status, content_type="application/json")

    return replies(handler, **options)[0]


TWO = (delta("It is "), delta("two."))
MESSAGE = {"message": {"content": "It is two."}}
WHOLE = {
    **{
        word: events(*TWO, finish(word))
        for word in ("STOP", "end", "eos_token", "COMPLETE", "stop_sequence", "endTurn")
    },
    "no finish reason, but usage and an end": events(*TWO, finish(None), USAGE, DONE),
    "a blank finish reason until the last": events(finish(""), *TWO, finish("null"), STOP),
    "keep-alives": events("data: : keepalive\n\n", TWO[0], "data: ping\n\nevent: ping\ndata: {}\n\n", TWO[1], STOP),
    "null, ids and a byte order mark": events("\ufeff", TWO[0], "id: 1\nretry: 5\ndata: null\n\n", TWO[1], STOP),
    "no space and no blank lines": events(*TWO, STOP).replace("data: ", "data:").replace("\n\n", "\n"),
    "an event over several lines": events(TWO[0], events(TWO[1]).replace("[", "[\ndata: "), STOP),
    "JSON lines": events(*TWO, STOP).replace("data: ", ""),
    "one indented object": "\n \n" + json.dumps({"choices": [MESSAGE]}, indent=1).replace("[", "[\n"),
    "the whole message after its pieces": events(*TWO, {"choices": [MESSAGE | {"delta": {}, "finish_reason": "stop"}]}),
    "a message beside an empty delta": json.dumps(
        {"choices": [MESSAGE | {"delta": {"content": ""}} | STOP["choices"][0]]}
    ),
    "rubbish after the end": events(*TWO, STOP, 'data: {"usa'),
    "events after [DONE]": events(*TWO, STOP, DONE, delta("More.")),
}
BROKEN = {
    "MAX_TOKENS": (events(*TWO, finish("MAX_TOKENS"), DONE), "truncated"),
    "a stop after a cut": (events(*TWO, finish("length"), STOP), "truncated"),
    "a filter after a stop": (events(*TWO, STOP, finish("content_filter")), "failed"),
    "an unknown word": (events(*TWO, finish("insufficient_system_resource"), USAGE, DONE), "failed"),
    "usage and no end": (events(*TWO, USAGE), "truncated"),
    "usage before the last text": (events(TWO[0], USAGE, TWO[1], DONE), "truncated"),
    "a running message, cut off": (events({"choices": [MESSAGE | {"delta": MESSAGE["message"]}]}), "truncated"),
    "a broken event": (events(*TWO, 'data: {"choices": [{"delta": {"content": "Not\n\n', STOP), "failed"),
    "an error in plain words": (events(*TWO, "event: error\ndata: Overloaded\n\n", STOP), "server"),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_answer_is_kept(name):
    reply = reply_to(WHOLE[name])

    assert (reply.reason, reply.text, reply.stdout) == (None, "It is two.", "")


@pytest.mark.parametrize("name", BROKEN)
def test_what_may_be_half_an_answer_fails_and_keeps_its_text(name):
    reply = reply_to(BROKEN[name][0])

    assert (reply.reason, reply.text) == (BROKEN[name][1], "It is two.")


def test_with_no_finish_reason_a_reply_as_long_as_its_cap_is_cut():
    reply = reply_to(events(*TWO, USAGE, DONE), max_tokens=4)

    assert (reply.reason, reply.hit_token_limit) == ("truncated", True)


def test_the_cause_is_named():
    assert "thinking counts too" in reply_to(events(delta(None, reasoning="Hm."), finish("length"))).detail
    assert reply_to(events(delta(None, refusal="I cannot."), STOP)).detail == "the model refused: I cannot."
    assert reply_to('[{"error": {"code": 400, "message": "Bad field"}}]', 400).detail == "400: Bad field (400)"
    assert reply_to("<html>Log in</html>").stdout == "<html>Log in</html>"


def part(arguments, name=None, **more):
    return delta(None, tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


@pytest.mark.parametrize(
    "parts",
    [
        [part("", "depth", index=0, id="a"), part('{"at": "bay"}', index=0), part('{"at": "cape"}', index=0)],
        [part('{"at": "bay"}', "depth", id="a"), part('{"at": ', "tide", id="a")],
        [part('{"at": "bay"}', "depth", index=0, id="a"), part('{"at": ', "depth", index=0, id="b")],
        [part('{"at": ', "depth", index=0, id="a"), part("{", "tide", index=1, id="b"), part('"bay"}', index=0)],
        [part('{"at": ', "depth", index=0, id="a"), part('"bay"}', id="another id for each piece")],
        [part("{}", "depth", index=1, id="a"), part('{"at": "bay"}', index=1)],
        [part("", index=0, id="a"), part({"at": "bay"}, "depth", index=0)],
    ],
)
def test_the_first_tool_call_is_found(parts):
    reply = reply_to(events(*parts, finish("tool_use")), chat=WITH_TOOLS)

    assert (reply.reason, reply.tool_call) == (None, ToolCall("depth", '{"at": "bay"}'))


COUNTS = {"prompt_tokens": 9, "completion_tokens": 4}
UPSTREAM = {"cost": 0.25, "cost_details": {"upstream_inference_cost": 5}}


@pytest.mark.parametrize(
    ("event", "written", "cost"),
    [
        ({"usage": COUNTS | UPSTREAM | {"is_byok": True}}, 4, 5.25),
        ({"usage": COUNTS | UPSTREAM | {"is_byok": False}}, 4, 0.25),
        ({"usage": COUNTS | {"cost": 0, "is_byok": True}}, 4, None),
        ({"usage": COUNTS | {"total_tokens": 109}}, 100, None),
        ({"x_groq": {"usage": COUNTS}}, 4, None),
        ({"choices": [{"usage": COUNTS}]}, 4, None),
        ({"usage": COUNTS | {"cost": 1}, "error": {"message": "It died"}}, 4, 1),
    ],
)
def test_what_was_spent(event, written, cost):
    reply = reply_to(events(*TWO, STOP, event))

    assert (reply.tokens, reply.cost) == (Tokens(9, written), cost)


@pytest.mark.parametrize(
    ("status", "refusal"),
    [
        (400, {"error": {"message": 'unknown field "stream_options"'}}),
        (422, {"detail": [{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}]}),
    ],
)
def test_an_endpoint_that_refuses_stream_options_is_asked_without_from_then_on(status, refusal):
    had_options = []

    async def handler(request):
        had_options.append("stream_options" in await request.json())
        return web.json_response(refusal, status=status) if had_options[-1] else web.Response(text=events(*TWO, STOP))

    assert [(reply.reason, reply.stderr) for reply in replies(handler, times=2)] == [(None, "")] * 2
    assert had_options == [True, False, False]


def test_a_callers_settings_are_forwarded_and_the_lower_cap_holds():
    asked, sent = {"stop": "END", "temperature": 0, "response_format": {"type": "json_object"}}, []
    for cap in (50, 5000):
        options = {"max_tokens": 500, "max_tokens_field": "max_completion_tokens"}
        reply_to(events(*TWO, STOP), requests=sent, chat=QUESTION | asked | {"max_tokens": cap}, **options)

    assert [(body["max_completion_tokens"], "max_tokens" in body) for body in sent] == [(50, False), (500, False)]
    assert sent[0].items() >= asked.items()


def test_ollamas_own_fields():
    call = {"id": "a", "function": {"index": 0, "name": "depth", "arguments": {"at": "bay"}}}
    lines = [
        {"message": {"thinking": "Hm."}},
        {"message": {"tool_calls": [call]}},
        {"done": True, "done_reason": "stop"},
    ]
    form = {"type": "json_schema", "json_schema": {"schema": {"type": "object"}}}
    chat, sent = WITH_TOOLS | {"stop": "END", "temperature": 0, "max_tokens": 7, "response_format": form}, []
    reply = reply_to("\n".join(map(json.dumps, lines)), requests=sent, chat=chat, kind="ollama", context=4000)

    assert (reply.reason, reply.text, reply.tool_call) == (None, "", ToolCall("depth", '{"at": "bay"}'))
    assert sent[0]["options"] == {"stop": ["END"], "temperature": 0, "num_predict": 7, "num_ctx": 4000}
    assert (sent[0]["format"], sent[0]["tools"]) == ({"type": "object"}, chat["tools"])
    assert (
        reply_to('{"error": "the input length exceeds the context length"}', 400, kind="ollama").reason == "too_large"
    )


def streaming(body, then, ports):
    async def handler(request):
        ports.append(request.transport.get_extra_info("peername")[1])
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(body.encode())
        await then()
        await response.write_eof()
        return response

    return handler


def test_a_connection_is_used_again_when_the_response_ends_after_its_last_event():
    ports = []
    handler = streaming(events(*TWO, STOP, USAGE, DONE), lambda: anyio.sleep(0.02), ports)

    assert [reply.text for reply in replies(handler, times=4)] == ["It is two."] * 4
    assert len(set(ports)) == 1


def test_a_response_that_never_ends_does_not_hold_up_its_answer():
    [reply] = replies(streaming(events(*TWO, USAGE, DONE), anyio.sleep_forever, []))

    assert (reply.reason, reply.text) == (None, "It is two.")


@pytest.fixture
def tls(tmp_path):
    """A server's side of it. Its certificate, which no root has signed, is certificate.pem."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    names = ["-subj", "/CN=lab", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def test_the_command_checks_a_certificate_against_the_users_roots(world, tls, tmp_path):
    server = ModelServer()
    server.socket, server.url = tls.wrap_socket(server.socket, server_side=True), server.url.replace("http", "https")
    with server:
        world.endpoints(server, "lab")
        assert "certificate" in world.pipe("fan", "lab", "--task", "Plan", code=1).stdout.lower()
        assert server.requests == []
        world.env["SSL_CERT_FILE"] = str(tmp_path / "certificate.pem")
        world.fan("lab")


def test_truststore_checks_a_certificate_too(tls, tmp_path, monkeypatch):
    importlib.import_module("truststore")  # it chooses its store on import, so it uses this machine's
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(certificates, "roots", certificates.roots.__wrapped__)

    assert reply_to(events(*TWO, STOP), tls=tls).reason == "connection"
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    assert reply_to(events(*TWO, STOP), tls=tls).text == "It is two."


@pytest.mark.parametrize(("entry", "roots"), [("fusion_pipe.cli", 0), ("fusion_pipe", 1)])
def test_only_the_command_spares_aiohttp_its_own_roots(tls, tmp_path, entry, roots):
    code = f"import os, {entry}, fusion_pipe.providers.chat; from aiohttp.connector import _SSL_CONTEXT_VERIFIED as own"
    code += "; print(own.cert_store_stats()['x509'], os.environ['SSL_CERT_FILE'])"
    file = str(tmp_path / "certificate.pem")

    assert (
        subprocess.check_output([sys.executable, "-c", code], env={"SSL_CERT_FILE": file}, text=True)
        == f"{roots} {file}\n"
    )


def test_both_names_are_kept_when_another_model_answers():
    reply = reply_to(events(*TWO, STOP | {"model": "llama3"}))

    assert (reply.reason, reply.detail, reply.observed_model) == ("model_fallback", "qwen3 -> llama3", "llama3")


@pytest.mark.parametrize(
    "pair",
    [
        "anthropic/claude-opus-4.6 anthropic/claude-4.6-opus-20260205",
        "claude-sonnet-4-0 claude-sonnet-4-20250514",
        "claude-3-5-haiku@20241022 us.anthropic.claude-3-5-haiku-20241022-v1:0",
        "llama3.3-70b meta-llama/Meta-Llama-3.3-70B-Instruct-Turbo",
        "llama-3.3-70b-versatile accounts/fireworks/models/llama-v3p3-70b-instruct",
        "~google/gemini-flash-latest google/gemini-3.8-flash-preview-09-2026",
        "gemini-2.5-pro-preview-05-06 models/gemini-2.5-pro",
        "mistral-large-latest mistral-large-2411",
        "@preset/claude-or-else openai/gpt-6",
        "openai/gpt-6@preset/terse openai/gpt-6-2026-11-01",
        "deepseek-reasoner deepseek-v4-flash",
        "chatgpt-4o-latest gpt-4o-2024-11-20",
        "gpt-35-turbo gpt-3.5-turbo-0125",
        "support-bot gpt-4o-mini",
        "gpt4-prod gpt-4o-2024-08-06",
        "gpt-prod-2 gpt-5-mini",
        "qwen3:8b /models/weights.gguf",
        "qwen3:8b Qwen/Qwen3-8B-FP8",
    ],
)
def test_names_that_do_not_contradict_each_other(pair):
    assert not is_other_model(*pair.split())


@pytest.mark.parametrize(
    "pair",
    [
        "google/gemini-2.0-flash-exp:free x-ai/grok-4",
        "anthropic/claude-opus-4.6 anthropic/claude-4.6-sonnet-20260217",
        "anthropic/claude-opus-4.6 anthropic/claude-4.5-opus-20251124",
        "claude-opus-5-4 claude-opus-4-5",
        "claude-opus-4-1 claude-opus-4-20250514",
        "~google/gemini-pro-latest google/gemini-3.8-flash",
        "gemini-2.0-flash gemini-2.5-flash",
        "gemini-2.5-flash gemini-2.5-flash-lite",
        "gpt-5-chat gpt-5-nano",
        "gpt-4o-mini gpt-4o",
        "gpt-4o gpt-4.1",
        "gpt-4 gpt-4o",
        "o3 o4-mini",
        "o3 gpt-3.5-turbo",
        "llama-3.1-70b llama3.1:8b",
        "deepseek-r1 deepseek-v3",
        "nemotron-70b nemotron-8b",
    ],
)
def test_names_of_two_models(pair):
    assert is_other_model(*pair.split())
    assert not same_model(*pair.split())


def test_a_name_that_says_nothing_is_not_known_to_be_the_same():
    assert same_model("claude-opus-4.6", "claude-4.6-opus-20260205")
    assert not same_model("support-bot", "gpt-6")
