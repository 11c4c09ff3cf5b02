"""`serve`, through the official OpenAI client and plain HTTP."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion_pipe.answer.limits import Cutter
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


def reply(url, *args, stream=False, **options):
    """The content and the finish reason."""
    if not stream:
        [choice] = chat(url, *args, **options).choices
        return choice.message.content, choice.finish_reason
    choices = [chunk.choices[0] for chunk in chat(url, *args, stream=True, **options)]
    return "".join(choice.delta.content or "" for choice in choices), choices[-1].finish_reason


def test_the_listings_name_no_command_or_url(url):
    assert send(url, "/health")[1]["status"] == "ok"
    assert "fusion/api" in [model.id for model in openai.OpenAI(base_url=f"{url}/v1", api_key="x").models.list()]
    assert send(url, "/panels/cli")[1]["members"] == [
        {"name": "ann", "family": "acme"},
        {"name": "bob", "family": "bolt"},
    ]
    assert not any(word in json.dumps(send(url, "/panels")[1]) for word in ("127.0.0.1", "actor.py"))
    assert {"/fuse", "/v1/chat/completions"} <= send(url, "/openapi.json")[1]["paths"].keys()
    assert send(url, "/panels/nope")[0] == 404
    assert "max_completion_tokens" in (docs := send(url, "/docs")[1]) and "://" not in docs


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


def test_a_repeat_after_a_failed_judge_calls_only_the_judge(models, url):
    models.steps["chief"] = {"error": "auth"}
    with pytest.raises(openai.InternalServerError):
        chat(url)
    models.steps = {}

    other, repeat, fresh = chat(url, temperature=0), chat(url), chat(url)

    assert [completion.fusion["totals"]["calls"] for completion in (other, repeat, fresh)] == [3, 1, 3]
    assert "were not called again" in repeat.fusion["notes"][0] and "Said eno." in models.requests[6].text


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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_budget_counts_for_each_request(world, models):
    world.configure(budget={"calls": 3, "seconds": 2})
    with world.serving() as url:
        assert [chat(url).fusion["fused"] for _ in range(2)] == [True, True]
        models.steps["two"] = {"delay": 60}
        assert "two: budget" in chat(url).fusion["notes"][1]


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_reply_ends_before_a_stop_sequence(world, models, url):
    models.go.set()
    models.steps["one"] = {"text": "Action: depth\nObservation: one's own invention"}
    models.steps["chief"] = {"pieces": ["Action: depth \nObs", "ervation: made ", "up"]}
    world.script("cat", "answer('Action: depth \\nObservation: made up')")

    for stream in (False, True):
        for panel in ("api", "cli"):
            assert reply(url, panel, stop=["none", "\nObservation:"], stream=stream) == ("Action: depth ", "stop")
        assert reply(url, stop="up to", stream=stream)[0].endswith("made up")
    assert "invention" not in models.requests[2].text
    models.steps["chief"]["tool"] = ("weather", {"city": "Oslo"})
    assert reply(url, stop=" \nObs", tools=TOOLS) == ("Action: depth", "stop")


@given(st.lists(st.text("abé", max_size=4), max_size=8), st.lists(st.text("abé", min_size=1, max_size=4), max_size=3))
def test_a_text_is_cut_at_the_same_place_however_it_is_split(pieces, stop):
    text = "".join(pieces)
    before_stop = text[: min((text.find(sequence) for sequence in stop if sequence in text), default=len(text))]
    cutter = Cutter(tuple(stop), 9)

    passed = "".join(map(cutter.feed, pieces)) + cutter.feed("", is_last=True)

    assert passed == before_stop.encode()[:9].decode(errors="ignore")
    assert cutter.ended_by == ("length" if passed != before_stop else "stop" if passed != text else None)


@pytest.mark.slow
def test_max_tokens_is_sent_to_those_who_count_tokens_and_estimated_for_the_rest(world, models, url):
    models.steps = {name: {"text": "Uncharacteristically long", "truncated": True} for name in ("one", "chief")}
    world.script("cat", "answer('One two three four five')")

    for stream in (False, True):
        assert reply(url, max_tokens=3, stream=stream) == ("Uncharacteristically long", "length")
        assert reply(url, "cli", max_completion_tokens=2, stream=stream) == ("One two ", "length")
    assert [request.body["max_tokens"] for request in models.requests] == [3] * 6
    assert reply(url, "cli", max_tokens=32_000) == ("One two three four five\n", "stop")

    models.steps = {"chief": {"text": "Half", "cut": "eof"}}
    with pytest.raises(openai.InternalServerError, match="truncated"):
        chat(url, max_tokens=100)
    models.steps = {"two": {"error": "auth"}}
    assert reply(url, max_tokens=4) == reply(url, stop="\n") == ("Said eno.", "stop")
    assert reply(url, max_tokens=32_000)[0].startswith("[Not fused")
    assert "max_tokens" not in models.requests[-1].body


@pytest.mark.slow
def test_an_option_goes_to_whoever_takes_it_and_is_refused_if_nobody_does(world, models):
    world.configure(panels=world.settings["panels"] | {"mixed": {"members": ["one", "ann"], "judge": "chief"}})
    options = {"temperature": 0, "top_p": 0.5, "seed": 7, "presence_penalty": 1, "reasoning_effort": "low"}
    unsupported = {"n": 2, "logprobs": True, "logit_bias": {"5": 1}, "modalities": ["audio"], "top_k": 5}
    with world.serving("--ignore", "frequency_penalty", "--ignore", "min_p") as url:
        for name, value in (options | unsupported | {"web_search_options": {}}).items():
            with pytest.raises(openai.BadRequestError, match=f"--ignore {name}") as raised:
                chat(url, "cli", extra_body={name: value})
            assert (raised.value.code, raised.value.param) == ("unsupported_parameter", name)
        assert world.calls() == []

        harmless = {"temperature": 1, "n": 1, "logprobs": False, "user": "me", "store": True, "audio": None}
        chat(url, "cli", extra_body=harmless | {"frequency_penalty": 1, "min_p": 0.1})
        assert chat(url, **options).fusion["notes"] == []
        assert all(options.items() <= request.body.items() for request in models.requests)
        assert "`temperature` was not applied to ann" in chat(url, "mixed", temperature=0).fusion["notes"][0]


class Place(pydantic.BaseModel):
    city: str


@pytest.mark.slow
def test_json_mode_gives_json_that_fits_or_an_error(models, url):
    good, any_object = '{"city": "Oslo"}', {"type": "json_object"}
    form = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")

    models.steps["chief"] = {"text": f"Here it is:\n\n```json\n{good}\n```\n"}
    parsed = client.chat.completions.parse(model="api", messages=HELLO, response_format=Place)
    assert parsed.choices[0].message.parsed == Place(city="Oslo")
    assert reply(url, response_format=any_object, stream=True) == (good, "stop")

    for text, wanted in (('{"city": 5}', form), ("[1]", any_object), ('{"a": NaN}', any_object), ("Oslo", form)):
        models.steps["chief"] = {"text": text}
        with pytest.raises(openai.InternalServerError, match="bad_json"):
            reply(url, response_format=wanted, stream=True)

    models.steps = {"one": {"text": good}, "two": {"error": "auth"}}
    assert reply(url, response_format=form) == (good, "stop")
    models.steps["one"] = {"text": "Oslo"}
    with pytest.raises(openai.InternalServerError, match="bad_json"):
        chat(url, response_format=form)

    calls = len(models.requests)
    for bad in ({"type": "yaml"}, {"type": "json_schema"}, form | {"json_schema": {"schema": {"type": "city"}}}):
        with pytest.raises(openai.BadRequestError, match="response_format"):
            chat(url, response_format=bad)
    assert len(models.requests) == calls


def test_a_judge_whose_json_does_not_fit_is_told_why_once(models, url):
    models.script = lambda request: {"text": '{"city": "Oslo"}' if "required property" in request.text else "{}"}

    completion = chat(url, response_format={"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}})

    assert (completion.choices[0].message.content, completion.fusion["totals"]["calls"]) == ('{"city": "Oslo"}', 4)
    assert ["response_format" in request.body for request in models.requests] == [False, False, False, True]


def test_a_tool_loop_goes_on_in_both_forms_with_no_tool_turn_for_a_strict_member_to_refuse(models, url):
    asking = {"tool": ("weather", {"city": "Oslo"})}
    models.script = lambda request: {"text": "It rains."} if "Rain, 4 degrees" in request.text else asking
    functions = [TOOLS[0]["function"]]

    first = chat(url, tools=TOOLS).choices[0].message
    result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "Rain, 4 degrees"}
    assert reply(url, messages=[*HELLO, first, result], tools=TOOLS) == ("It rains.", "stop")

    [older] = chat(url, functions=functions, function_call={"name": "weather"}).choices
    assert (older.finish_reason, older.message.function_call.arguments) == ("function_call", '{"city": "Oslo"}')
    assert models.requests[-1].body["tool_choice"] == "required"
    result = {"role": "function", "name": "weather", "content": "Rain, 4 degrees"}
    assert reply(url, messages=[*HELLO, older.message, result], functions=functions) == ("It rains.", "stop")

    for request in (models.requests[3], models.requests[9]):
        [turn] = request.body["messages"]
        assert turn.keys() == {"role", "content"} and request.body["tools"] == TOOLS
        assert all(words in turn["content"] for words in ("Hello", "weather", '{"city": "Oslo"}', "Rain"))
    assert list(chat(url, functions=functions, stream=True))[1].choices[0].delta.function_call.name == "weather"


def test_usage_is_the_size_of_the_conversation_and_the_spend_is_beside_it(url):
    counted, estimated = chat(url), chat(url, "cli", [{"role": "user", "content": "word " * 800}])

    assert (counted.usage.prompt_tokens, counted.usage.completion_tokens) == (100, 20)
    assert counted.fusion["totals"]["tokens"] == {"input": 300, "output": 60}
    assert estimated.usage.prompt_tokens == 1000 and estimated.fusion["totals"]["tokens"] is None
    assert (counted.fusion["usage_estimated"], estimated.fusion["usage_estimated"]) == (False, True)


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_a_retry_joins_the_fusion_that_its_client_gave_up_on(world, models, stream):
    world.script("ann", "wait_for('go'); answer()")

    def release_on_retry(request):
        if request.headers["x-stainless-retry-count"] == "1":
            write(world.stage / "go", "")
            request.extensions["timeout"] = {"read": 60}

    with world.serving("--max-concurrent", 1) as url:
        hooked = openai.DefaultHttpxClient(event_hooks={"request": [release_on_retry]})
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", timeout=2, http_client=hooked)
        completion = client.chat.completions.create(model="cli", messages=HELLO, stream=stream)

        assert (list(completion)[-1] if stream else completion).fusion["fused"]
        assert world.called() == ["ann", "bob", "cat"]


@pytest.mark.slow
def test_another_question_gets_its_own_answer_and_the_place_of_one_with_no_client(world, models):
    world.script("ann", "time.sleep(15 if prompt == 'Hello' else 0); answer()")
    with world.serving("--max-concurrent", 1) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", timeout=1, max_retries=0)
        with pytest.raises(openai.APITimeoutError):
            client.chat.completions.create(model="cli", messages=HELLO)

        assert chat(url, "cli", [{"role": "user", "content": "Goodbye"}]).fusion["fused"]
        assert "Goodbye" in world.calls("fuse")[0]["prompt"]


def test_other_apis_and_unusable_panels_are_explained_in_the_servers_terms(world, models):
    world.env["FUSION_SERVER_API_KEY"], key = "the-key", {"Authorization": "Bearer the-key"}
    missing = {"gone": {"command": [str(world.top / "private/llm")]}}
    world.configure(participants=world.settings["participants"] | missing, budget={"calls": 3})
    world.configure(panels={"gone": {"members": ["gone", "ann"]}, "large": {"members": ["ann", "bob", "cat"]}})
    with world.serving() as url:
        for path in ("/v1/responses", "/v1/messages"):
            assert "/v1/chat/completions" in send(url, path, {})[1]["error"]["message"]
        assert send(url, "/panels/gone", **key)[1]["problem"].startswith("gone: llm was not found. Install it on the")
        with pytest.raises(openai.BadRequestError, match="raise `budget` in the server's configuration"):
            chat(url, "large", key="the-key")
