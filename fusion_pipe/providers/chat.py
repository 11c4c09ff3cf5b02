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

from fusion_pipe.base.files import Json
from fusion_pipe.calling.calls import MAX_OUTPUT, Call, Reply
from fusion_pipe.calling.failures import classify
from fusion_pipe.providers import basics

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
    participant, parts = call.participant, urlsplit(base)
    body: Json = {"model": participant.model, "messages": [{"role": "user", "content": call.prompt}], "stream": True}
    body |= {"stream_options": {"include_usage": True}} | extra | (call.chat or {})
    body["tools"] = [*(extra.get("tools") or []), *(call.chat or {}).get("tools", [])] or None
    try:
        async with (await session(call)).post(
            parts._replace(
                path=parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
            ).geturl(),
            json={name: value for name, value in body.items() if value is not None},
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
    reply.retry = reply.reason in ("rate_limit", "server") and not reply.text
    basics.check_model(reply, participant)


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
            reply.wait = float(wait) if wait[0].isdigit() else parsedate_to_datetime(wait).timestamp() - time.time()
        except ValueError:
            return
        if reply.wait > _LONGEST_WAIT and reply.reason in ("rate_limit", "server"):
            reply.failed("quota", f"told to wait {reply.wait:.0f} s: {reply.detail}")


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


async def _read(response: aiohttp.ClientResponse, reply: Reply, call: Call) -> None:
    pieces, sources, finish, actions = [], dict[str, None](), None, list[Json]()
    # Once the answer is whole only its usage is to come, which is not worth a long wait or a failure.
    with anyio.CancelScope() as rest:
        try:
            async for event in _events(response, reply):
                choice = (event.get("choices") or [{}])[0]
                if error := event.get("error") or choice.get("error") or (event.get("object") == "error" and event):
                    return _fail(reply, error, None)
                reply.model = str(event.get("model") or "") or reply.model
                _count(event.get("usage") or {}, reply)
                message = choice.get("delta") or choice.get("message") or {}
                pieces.append(_text(message.get("content")))
                if call.on_text:
                    call.on_text(pieces[-1])
                actions += message.get("tool_calls") or []
                cited = (note["url_citation"] for note in message.get("annotations") or [] if "url_citation" in note)
                sources |= {source["url"]: None for source in cited}
                if not finish and (finish := choice.get("finish_reason") or ("stop" if "message" in choice else None)):
                    rest.deadline = anyio.current_time() + _USAGE_WAIT
        except aiohttp.ClientError:
            if not finish:
                raise
        finally:
            reply.text = "".join(pieces)
            reply.text += "\n\nSources:\n" + "".join(f"- {url}\n" for url in sources) if sources and reply.text else ""
    reply.action = _first_action(actions) if "tools" in (call.chat or {}) else None
    if finish not in ("stop", "eos", "end_turn", *["tool_calls"] * bool(reply.action)) and not reply.reason:
        reply.failed("truncated" if finish in (None, "length") else "failed", f"the finish reason is {finish}")


def _first_action(parts: list[Json]) -> Json | None:
    """A stream gives a tool call in parts. Some servers number every call 0, and only a new id starts the next."""
    own: list[Json] = []
    for part in parts:
        if part.get("index") == parts[0].get("index"):
            if part.get("id") and part["id"] != parts[0].get("id"):
                break
            own.append(part.get("function") or {})
    given = [function.get("arguments") or "" for function in own]
    arguments = "".join(piece if isinstance(piece, str) else json.dumps(piece) for piece in given)
    return {"name": own[0].get("name"), "arguments": arguments or "{}"} if own else None


def _count(usage: Json, reply: Reply) -> None:
    """Whatever is not a plain number stays unknown."""
    cost, read, written = (usage.get(key) for key in ("cost", "prompt_tokens", "completion_tokens"))
    cost = cost.get("total_cost") if isinstance(cost, dict) else cost
    if isinstance(cost, int | float) and 0 <= cost < math.inf:
        reply.cost = cost
    if isinstance(read, int) and isinstance(written, int):
        reply.tokens = {"input": read, "output": written}


async def _events(response: aiohttp.ClientResponse, reply: Reply) -> AsyncIterator[Json]:
    """Server-sent events, or the one JSON object of a server that does not stream."""
    streamed, pending, size, is_error = response.content_type == "text/event-stream", bytearray(), 0, False
    while chunk := await response.content.readany() or (b"\n" if streamed and pending else b""):
        if (size := size + len(chunk)) > MAX_OUTPUT:
            reply.failed("output_limit", f"over {MAX_OUTPUT:,} bytes of output")
            return
        pending += chunk
        if not streamed or b"\n" not in chunk:
            continue
        *lines, pending = pending.split(b"\n")
        for field, _, value in (line.decode(errors="replace").partition(":") for line in lines):
            is_error = value.strip() == "error" if field == "event" else is_error
            if field == "data" and value.strip() == "[DONE]":
                return
            if field == "data" and value.strip():
                yield {"error": value} if is_error else json.loads(value)
    if not streamed:
        reply.stdout = pending.decode(errors="replace")
        yield json.loads(reply.stdout)


def _text(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type", "text") == "text")
    return content or ""
