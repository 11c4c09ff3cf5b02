"""One streamed request to an OpenAI-compatible chat endpoint. `url`, `openrouter` and `ollama` stand on this."""

import json
import math
import re
import time
from collections.abc import AsyncIterator
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp
import anyio

from fusion_pipe.model import Call, Reply, Tokens, ToolCall
from fusion_pipe.providers import MAX_OUTPUT, common
from fusion_pipe.providers.failures import classify
from fusion_pipe.util.files import Json

_STATUSES = {401: "auth", 402: "quota", 404: "unknown_model", 408: "server", 413: "too_large", 429: "rate_limit"}
_USAGE_WAIT = 2
_LONGEST_WAIT = 120  # seconds; being told to wait longer is a spent quota


async def session(call: Call) -> aiohttp.ClientSession:
    """One for all the calls of a round. Not `trust_env`, which would also send the logins in ~/.netrc."""
    if aiohttp not in call.pool.shared:
        connector, endless = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_connect=30)
        opened = aiohttp.ClientSession(connector=connector, timeout=endless, cookie_jar=aiohttp.DummyCookieJar())
        call.pool.shared[aiohttp] = await call.pool.enter_async_context(opened)
    shared: aiohttp.ClientSession = call.pool.shared[aiohttp]
    return shared


async def complete(call: Call, reply: Reply, base: str, key: str | None, extra: Json) -> None:
    parts = urlsplit(base)
    url = parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions").geturl()
    try:
        async with (await session(call)).post(
            url,
            json=_body(call, extra),
            headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
            proxy=_proxy(base),
            allow_redirects=False,  # the key and the prompt go to this endpoint and no other
        ) as response:
            await (_read(response, reply, call) if response.status == 200 else _refused(response, reply))
    except aiohttp.ClientConnectorError as error:
        reply.failed("connection", str(error))
    except (aiohttp.ClientError, TimeoutError) as error:
        reply.failed("truncated" if reply.text else "server", f"the connection broke: {error!r}")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reply.failed("failed", f"the reply is not a chat completion ({error!r}); check the URL")
    # Half an answer was paid for, so only the user asks for it again.
    is_passing = reply.reason in ("rate_limit", "server") and not reply.text
    reply.retry_after = (reply.retry_after or 0) if is_passing else None
    common.check_model(reply, call.participant)


def _body(call: Call, extra: Json) -> Json:
    chat = call.chat or {"messages": [{"role": "user", "content": call.prompt}]}
    body = {"model": call.participant.model, "stream": True, "stream_options": {"include_usage": True}} | extra | chat
    body["tools"] = [*(extra.get("tools") or []), *chat.get("tools", [])] or None
    return {name: value for name, value in body.items() if value is not None}


def _proxy(url: str) -> str | None:
    """From the environment alone: asking macOS for its settings can crash a detached process."""
    parts = urlsplit(url)
    proxies = {} if parts.hostname in ("localhost", "127.0.0.1", "::1") else getproxies_environment()
    return None if not proxies or proxy_bypass(parts.netloc) else proxies.get(parts.scheme)


async def _refused(response: aiohttp.ClientResponse, reply: Reply) -> None:
    reply.stderr = (await response.content.read(100_000)).decode(errors="replace")
    try:
        said = json.loads(reply.stderr)
    except ValueError:
        said = reply.stderr
    _fail(reply, said.get("error") or said.get("detail") or said if isinstance(said, dict) else said, response.status)
    if wait := response.headers.get("Retry-After"):
        try:
            reply.retry_after = (
                float(wait) if wait[0].isdigit() else parsedate_to_datetime(wait).timestamp() - time.time()
            )
        except ValueError:
            return
        if reply.retry_after > _LONGEST_WAIT and reply.reason in ("rate_limit", "server"):
            reply.failed("quota", f"told to wait {reply.retry_after:.0f} s: {reply.detail}")


def _fail(reply: Reply, error: object, status: int | None) -> None:
    message = str(error)
    if isinstance(error, dict):
        status = status or (error.get("code") if isinstance(error.get("code"), int) else None)
        message = f"{error.get('message', error)} ({error.get('code') or error.get('type')})"
    by_words = classify(message)
    reason = _STATUSES.get(status or 0, "server" if (status or 0) >= 500 else by_words)
    # Several providers say 429 for a spent quota too. A quota for each minute does pass.
    spent = (
        status == 429 and by_words == "quota" and not re.search(r"(?i)per.?(min|sec)|retry in|try again in", message)
    )
    reply.failed("quota" if spent else reason, f"{status or 'error'}: {message}")


class _Completion:
    """The parts of an answer, as its events bring them."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.tool_parts: list[Json] = []
        self.sources: dict[str, None] = {}
        self.finish: str | None = None

    def add(self, choice: Json) -> None:
        message = choice.get("delta") or choice.get("message") or {}
        self.pieces.append(_text(message.get("content")))
        self.tool_parts += message.get("tool_calls") or []
        cited = (note["url_citation"] for note in message.get("annotations") or [] if "url_citation" in note)
        self.sources |= {source["url"]: None for source in cited}
        self.finish = self.finish or choice.get("finish_reason") or ("stop" if "message" in choice else None)

    def text(self) -> str:
        text = "".join(self.pieces)
        if text and self.sources:
            text += "\n\nSources:\n" + "".join(f"- {url}\n" for url in self.sources)
        return text


async def _read(response: aiohttp.ClientResponse, reply: Reply, call: Call) -> None:
    completion = _Completion()
    try:
        await _read_events(response, reply, call, completion)
    except aiohttp.ClientError:
        if not completion.finish:
            raise
    finally:
        reply.text = completion.text()
    if "tools" in (call.chat or {}):
        reply.tool_call = _first_tool_call(completion.tool_parts)
    finish = completion.finish
    is_whole = finish in ("stop", "eos", "end_turn") or (finish == "tool_calls" and reply.tool_call)
    if not is_whole and not reply.reason:
        reply.failed("truncated" if finish in (None, "length") else "failed", f"the finish reason is {finish}")


async def _read_events(response: aiohttp.ClientResponse, reply: Reply, call: Call, completion: _Completion) -> None:
    # Once the answer is whole only its usage is to come, which is not worth a long wait or a failure.
    with anyio.CancelScope() as rest:
        async for event in _events(response, reply):
            choice = (event.get("choices") or [{}])[0]
            if error := event.get("error") or choice.get("error") or (event.get("object") == "error" and event):
                return _fail(reply, error, None)
            reply.observed_model = str(event.get("model") or "") or reply.observed_model
            _count(event.get("usage") or {}, reply)
            completion.add(choice)
            if call.stream:
                call.stream.feed(completion.pieces[-1])
            if completion.finish and rest.deadline == math.inf:
                rest.deadline = anyio.current_time() + _USAGE_WAIT


def _first_tool_call(parts: list[Json]) -> ToolCall | None:
    """A stream gives a tool call in parts. Some servers number every call 0, and only a new id starts the next."""
    own: list[Json] = []
    for part in parts:
        if part.get("index") == parts[0].get("index"):
            if part.get("id") and part["id"] != parts[0].get("id"):
                break
            own.append(part.get("function") or {})
    given = [function.get("arguments") or "" for function in own]
    arguments = "".join(piece if isinstance(piece, str) else json.dumps(piece) for piece in given)
    return ToolCall(str(own[0].get("name")), arguments or "{}") if own else None


def _count(usage: Json, reply: Reply) -> None:
    """Whatever is not a plain number stays unknown."""
    cost, read, written = (usage.get(key) for key in ("cost", "prompt_tokens", "completion_tokens"))
    cost = cost.get("total_cost") if isinstance(cost, dict) else cost
    if isinstance(cost, int | float) and 0 <= cost < math.inf:
        reply.cost = cost
    if isinstance(read, int) and isinstance(written, int):
        reply.tokens = Tokens(read, written)


async def _events(response: aiohttp.ClientResponse, reply: Reply) -> AsyncIterator[Json]:
    """Server-sent events, or the one JSON object of a server that does not stream."""
    if response.content_type != "text/event-stream":
        reply.stdout = "\n".join([line async for line in _lines(response, reply)])
        if not reply.reason:
            yield json.loads(reply.stdout)
        return
    is_error = False
    async for line in _lines(response, reply):
        field, _, value = line.partition(":")
        if field == "event":
            is_error = value.strip() == "error"
        elif field == "data" and value.strip() == "[DONE]":
            return
        elif field == "data" and value.strip():
            yield {"error": value} if is_error else json.loads(value)


async def _lines(response: aiohttp.ClientResponse, reply: Reply) -> AsyncIterator[str]:
    pending, size = bytearray(), 0
    while chunk := await response.content.readany():
        size += len(chunk)
        if size > MAX_OUTPUT:
            reply.failed("output_limit", f"over {MAX_OUTPUT:,} bytes of output")
            return
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                yield line.decode(errors="replace")
    yield pending.decode(errors="replace")


def _text(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type", "text") == "text")
    return content or ""
