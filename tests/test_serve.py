"""`serve`, through the official OpenAI client and plain HTTP."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import openai
import pytest

from tests.model_server import ModelServer
from tests.world import stored_text, until, write

HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]


@pytest.fixture
def models(world):
    with ModelServer() as server:
        server.steps = {}
        server.script = lambda request: server.steps.get(name := request.body["model"], {"text": f"Said {name[::-1]}."})
        world.endpoints(server, "one", "two", "chief", "outsider")
        apis = {"members": ["one", "two"], "judge": "chief"}
        world.configure(panels={"api": apis, "cli": {"members": ["ann", "bob"], "judge": "cat"}})
        yield server


@pytest.fixture
def url(world, models):
    with world.serving() as url:
        yield url


def chat(url, model="fusion/api", messages=HELLO, key="none", **options):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=key)
    return client.chat.completions.create(model=model, messages=messages, **options)


def send(url, path, body=None, **headers):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=60)
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(
        "GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body, headers
    )
    response = connection.getresponse()
    text = response.read().decode()
    return response.status, json.loads(text) if response.headers.get_content_type() == "application/json" else text


def test_the_listings_name_no_command_or_url(url):
    assert send(url, "/health")[1]["status"] == "ok"
    assert "fusion/api" in [model.id for model in openai.OpenAI(base_url=f"{url}/v1", api_key="x").models.list()]
    assert send(url, "/panels/cli")[1]["members"] == [
        {"name": "ann", "family": "acme"},
        {"name": "bob", "family": "bolt"},
    ]
    assert not any(word in json.dumps(send(url, "/panels")[1]) for word in ("127.0.0.1", "actor.py"))
    assert {"/fuse", "/v1/chat/completions"} <= send(url, "/openapi.json")[1]["paths"].keys()
    assert (send(url, "/docs")[0], send(url, "/panels/nope")[0]) == (200, 404)


def test_a_conversation_reaches_each_kind_of_member_and_is_not_stored(world, models, url):
    key = "sk-ant-" + "a1B2" * 8
    turns = [{"role": "system", "content": "Be private."}, *HELLO, {"role": "assistant", "content": "Hi"}]
    turns.append({"role": "user", "content": [{"type": "text", "text": f"Is {key} valid?"}]})

    completion = chat(url, messages=turns, temperature=0)
    chat(url, "fusion/cli", turns)

    assert (completion.choices[0].message.content, completion.usage.total_tokens) == ("Said feihc.", 120)
    assert models.requests[0].body["messages"][1:] == [*turns[:3], {"role": "user", "content": "Is [REDACTED] valid?"}]
    assert "### system\n\n```text\nBe private.\n```" in world.calls()[0]["prompt"]
    assert "Be private" not in stored_text(world.home) + stored_text(world.repo)


def test_the_judges_words_stream_as_they_come(models, url):
    models.steps["chief"] = {"pieces": ["<th", "ink>Candidate 1 is ", "best</think>\n\n", "First ", "second ", "last."]}

    stream = chat(url, stream=True, stream_options={"include_usage": True})
    first = next(stream).choices[0].delta
    models.go.set()
    *words, end, usage = stream

    assert (first.role, first.content) == ("assistant", "First ")
    assert "".join(chunk.choices[0].delta.content for chunk in words) == "second last."
    assert (end.choices[0].finish_reason, usage.usage.prompt_tokens) == ("stop", 100)


@pytest.mark.parametrize("stream", [False, True])
def test_a_lone_survivor_is_labelled_in_the_content(models, url, stream):
    models.steps["two"] = {"error": "auth"}

    reply = chat(url, stream=stream)

    message = next(reply).choices[0].delta if stream else reply.choices[0].message
    assert message.content == "[Not fused: only one answered.]\n\nSaid eno."


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_judge_is_an_error_that_holds_the_answers_and_is_not_retried(models, url, stream):
    models.steps["chief"] = {"error": "auth"}

    with pytest.raises(openai.InternalServerError, match="the judge, chief, failed: auth") as raised:
        chat(url, stream=stream)

    assert [member["text"] for member in raised.value.response.json()["fusion"]["members"]] == [
        "Said eno.",
        "Said owt.",
    ]
    assert len(models.requests) == 3


def test_a_judge_that_breaks_off_ends_the_stream_in_an_error(models, url):
    models.steps["chief"] = {"text": "Half of an answer ", "truncated": True}

    with pytest.raises(openai.APIError, match="truncated"):
        list(chat(url, stream=True))


@pytest.mark.parametrize("stream", [False, True])
def test_members_propose_tool_calls_and_the_judge_picks_one(models, url, stream):
    models.steps = {name: {"tool": ("weather", {"city": name})} for name in ("one", "two", "chief")}

    reply = chat(url, tools=TOOLS, stream=stream)

    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    [call] = choices[-2].delta.tool_calls if stream else choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("weather", '{"city": "chief"}')
    assert choices[-1].finish_reason == "tool_calls"
    assert all(request.body["tools"] == TOOLS for request in models.requests)
    assert models.requests[2].text.count("It proposes this call") == 2


def test_a_program_asks_for_a_tool_in_writing(world, url):
    for name in ("ann", "bob", "cat"):
        world.script(
            name, """answer('Checking.\\n```json\\n{"tool": "weather", "arguments": {"city": "Oslo"}}\\n```')"""
        )

    deltas = [chunk.choices[0].delta for chunk in chat(url, "fusion/cli", tools=TOOLS, stream=True)]

    assert "".join(delta.content or "" for delta in deltas) == "Checking."
    assert deltas[1].tool_calls[0].function.arguments == '{"city": "Oslo"}'


@pytest.mark.parametrize(
    ("said", "city"),
    [
        (
            '<think>{"tool": "weather", "arguments": {"city": "No"}}</think>'
            '{"tool": "weather", "arguments": {"city": "Yes"}}',
            "Yes",
        ),
        ('Do not run {"tool": "weather", "arguments": {"city": "No"}} before you ask the user.', None),
        ('Put this in the file: {"tool": "eslint", "version": 9}', None),
    ],
)
def test_only_a_call_that_ends_the_reply_is_one(world, url, said, city):
    world.script("cat", f"answer({said!r})")
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS}}

    message = chat(url, "fusion/cli", tools=TOOLS, tool_choice=allowed).choices[0].message

    assert (
        json.loads(message.tool_calls[0].function.arguments) == {"city": city}
        if city
        else message.content == f"{said}\n"
    )


def test_a_credential_inside_json_is_redacted_and_never_written_back_as_its_mark(models, url):
    result = json.dumps({"file": 'password = "s3cr3tP4ssw0rdXyz9"', "log": "[REDACTED]"})
    models.steps["chief"] = {"tool": ("weather", {"city": 'password = "[REDACTED]"'})}

    with pytest.raises(openai.InternalServerError, match="redacted"):
        chat(url, messages=[*HELLO, {"role": "tool", "tool_call_id": "1", "content": result}], tools=TOOLS)

    assert not any("s3cr3t" in request.text for request in models.requests)


def test_stopping_the_server_ends_its_calls_and_tells_their_clients(world, models):
    world.script("ann", "time.sleep(600)")
    with ThreadPoolExecutor() as pool, world.serving() as url:
        asked = pool.submit(send, url, "/fuse", {"prompt": "Why?", "panel": "cli"})
        until(lambda: len(world.calls()) == 2)

    assert (asked.result()[1]["error"]["code"], world.processes()) == ("stopping", [])


@pytest.mark.parametrize(
    ("step", "why"),
    [
        ({"tool": ("shell", {})}, "no tool named shell"),
        ({"tool": ("weather", {"city": 5})}, "do not fit"),
        ({"text": "No."}, "it had to"),
    ],
)
def test_an_invalid_action_never_reaches_the_client(models, url, step, why):
    models.steps = {name: {"tool": ("weather", {"city": name})} for name in ("one", "two")} | {"chief": step}

    with pytest.raises(openai.InternalServerError, match=why):
        chat(url, tools=TOOLS, tool_choice="required")


def test_a_schema_makes_the_server_fetch_nothing(models, url):
    models.steps = {name: {"tool": ("weather", {})} for name in ("one", "two", "chief")}
    models.pages["/schema"] = {"type": "object"}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": {"$ref": f"{models.url}/schema"}}}]

    with pytest.raises(openai.InternalServerError, match="Unresolvable"):
        chat(url, tools=tools)


def test_bad_requests_get_openais_errors(models, url):
    with pytest.raises(openai.NotFoundError, match="fusion/api"):
        chat(url, "gpt-5")
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]
    deep = [{"type": "function", "function": {"name": "f", "parameters": json.loads('{"a":' * 99 + "1" + "}" * 99)}}]
    written = [{"type": "function", "function": {"name": "f", "parameters": "{}"}}]
    for options in (
        {"tools": written},
        {"messages": []},
        {"messages": picture},
        {"n": 2},
        {"tool_choice": "required"},
        {"tools": deep},
    ):
        with pytest.raises(openai.BadRequestError):
            chat(url, **options)
    for body in ("{", "[" * 100_000, '{"prompt": " ", "panel": "api"}', '{"prompt": "x"}'):
        assert send(url, "/fuse", body)[1]["error"]["type"] == "invalid_request_error"
    assert send(url, "/fuse", {"prompt": "x", "panel": "budget"})[0] == 503
    assert models.requests == []


def test_fuse_picks_only_from_the_operators_panels(world, models, url):
    own = {"prompt": "Why?", "members": ["one", "ann", "one"], "judge": "two", "template": "creative"}

    status, fusion = send(url, "/fuse", own)

    assert (status, fusion["answer"]) == (200, "Said owt.")
    assert [member["participant"] for member in fusion["members"]] == ["one", "ann", "one#2"]
    assert "one voice" in models.requests[-1].text
    secret = str(write(world.top / "secret.md", "Secret."))
    for change in ({"members": ["outsider"]}, {"judge": "claude:x"}, {"template": secret}, {"url": models.url}):
        assert send(url, "/fuse", own | change)[0] == 400
    assert send(url, "/fuse", own | {"members": ["one"] * 60})[1]["error"]["code"] == "budget"
    assert (
        send(url, "/fuse", own | {"prompt": "x" * 5_000_000, "members": ["claude"]})[1]["error"]["code"]
        == "context_length_exceeded"
    )
    assert "cap of 60" in send(url, "/fuse", own | {"members": ["one"] * 60})[1]["error"]["message"]
    assert len(models.requests) == 3


def test_fuse_streams_members_then_words_then_the_result(url):
    events = send(url, "/fuse", {"prompt": "Why?", "panel": "api", "stream": True})[1].split("data: ")[1:]

    assert [next(iter(json.loads(event))) for event in events[:-1]] == ["member", "member", "text", "text", "result"]


def test_a_web_page_cannot_spend(models, url):
    body = {"prompt": "Why?", "panel": "api"}

    assert send(url, "/fuse", body, Origin="https://elsewhere.example")[0] == 403
    assert send(url, "/fuse", body, Origin="null")[0] == 403
    assert send(url, "/fuse", body, Host="localhost.rebound.example")[0] == 403
    assert send(url, "/fuse", body, Content_Type="text/plain")[0] == 415
    assert models.requests == []
    assert send(url, "/fuse", body, Origin=url)[0] == 200


def test_any_other_address_needs_a_key_which_no_participant_gets(world, models):
    assert "FUSION_SERVER_API_KEY" in world.pipe("serve", "--host", "0.0.0.0", "--port", 0, code=2).stderr
    world.env["FUSION_SERVER_API_KEY"] = "the-servers-key"

    with world.serving() as url:
        with pytest.raises(openai.AuthenticationError):
            chat(url, key="wrong")
        assert (send(url, "/panels")[0], send(url, "/health")[0]) == (401, 200)
        chat(url, "fusion/cli", key="the-servers-key")
        assert "cannot listen" in world.pipe("serve", "--port", url.rpartition(":")[2], code=2).stderr
    assert "the-servers-key" not in json.dumps(world.calls())


def test_programs_see_an_empty_folder_unless_the_operator_gave_one(world, models):
    world.script("ann", "answer(f'I see {sorted(os.listdir())}')")
    seen = []
    for args in ((), ("--dir", world.repo)):
        with world.serving(*args) as url:
            seen.append(send(url, "/fuse", {"prompt": "What?", "panel": "cli"})[1]["members"][0]["text"])
            if args:
                world.script("bob", "open('app.py', 'w').write('mine'); answer()")
                assert send(url, "/fuse", {"prompt": "What?", "panel": "cli"})[0] == 500

    assert seen == ["I see []\n", "I see ['.git', 'app.py', 'docs']\n"]
    assert world.git("status", "--porcelain", "--ignored") == ""


def test_size_and_concurrency_have_limits(world, models):
    world.script("ann", "wait_for('go'); answer()")
    body = {"prompt": "Why?", "panel": "cli"}
    with world.serving("--max-concurrent", 1) as url, ThreadPoolExecutor() as pool:
        assert send(url, "/fuse", "{}", Content_Length="8000001")[0] == 413
        assert send(url, "/fuse", (b" " * 8_000_001 for _ in range(1)))[0] == 413
        first = pool.submit(send, url, "/fuse", body)
        until(world.calls)
        assert (send(url, "/fuse", body)[0], send(url, "/health")[0]) == (429, 200)
        write(world.stage / "go", "")
        assert (first.result()[0], send(url, "/fuse", body)[0]) == (200, 200)


def test_the_budget_counts_for_each_request(world, models):
    world.configure(budget={"calls": 3, "seconds": 2})
    with world.serving() as url:
        assert [chat(url).fusion["fused"] for _ in range(2)] == [True, True]
        models.steps["two"] = {"delay": 60}
        assert "two: budget" in chat(url).fusion["notes"][1]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_calls(world, url, stream):
    world.script("ann", "time.sleep(600)")
    body = json.dumps({"model": "fusion/cli", "messages": HELLO, "stream": stream})
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    head += f"Content-Length: {len(body)}"

    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
        client.sendall(f"{head}\r\n\r\n{body}".encode())
        until(lambda: len(world.calls()) == 2)

    until(lambda: len(world.processes()) == 1 and not any((world.home / ".cache/fusion-pipe/copies").iterdir()))
    assert world.called() == ["ann", "bob"]
