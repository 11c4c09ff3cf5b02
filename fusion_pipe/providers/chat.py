"""One streamed request to an OpenAI-compatible chat endpoint. `url`, `openrouter` and `ollama` stand on this."""

import json
import time
from collections.abc import AsyncIterator
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp

from fusion_pipe.calls import MAX_OUTPUT, Call, Reply
from fusion_pipe.failures import classify
from fusion_pipe.files import Json
from fusion_pipe.providers import basics

_STATUSES = {401: "auth", 402: "quota", 404: "unknown_model", 408: "server", 413: "too_large", 429: "rate_limit"}
_LONGEST_WAIT = 120  # seconds; being told to wait longer is a spent quota


async def session(call: Call) -> aiohttp.ClientSession:
    """One for all the calls of a round. Not `trust_env`, which would also send the logins in ~/.netrc."""
    if call.pool.session is None:
        connector, endless = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_connect=30)
        call.pool.session = aiohttp.ClientSession(
            connector=connector, timeout=endless, cookie_jar=aiohttp.DummyCookieJar()
        )
        call.pool.push_async_callback(call.pool.session.close)
    shared: aiohttp.ClientSession = call.pool.session
    return shared


async def complete(call: Call, reply: Reply, base: str, key: str | None, extra: Json) -> None:
    participant, parts = call.participant, urlsplit(base)
    body: Json = {"model": participant.model, "messages": [{"role": "user", "content": call.prompt}], "stream": True}
    body |= {"stream_options": {"include_usage": True}} | extra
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
            await (_read(response, reply) if response.status == 200 else _refused(response, reply))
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
    parts, proxies = urlsplit(url), getproxies_environment()
    local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return None if local or not proxies or proxy_bypass(parts.netloc) else proxies.get(parts.scheme)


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
    by_status = _STATUSES.get(status or 0, "server" if (status or 0) >= 500 else by_words)
    # OpenAI says 429 for a spent quota too.
    reply.failed(
        "quota" if status == 429 and "insufficient_quota" in message else by_status, f"{status or 'error'}: {message}"
    )


async def _read(response: aiohttp.ClientResponse, reply: Reply) -> None:
    pieces, sources, finish = [], dict[str, None](), None
    try:
        async for event in _events(response, reply):
            reply.model = event.get("model") or reply.model
            if usage := event.get("usage"):
                reply.cost = usage.get("cost")
                if usage.get("prompt_tokens") is not None:
                    reply.tokens = {"input": usage["prompt_tokens"], "output": usage.get("completion_tokens") or 0}
            choice = (event.get("choices") or [{}])[0]
            if error := event.get("error") or choice.get("error"):
                return _fail(reply, error, None)
            message = choice.get("delta") or choice.get("message") or {}
            pieces.append(_text(message.get("content")))
            cited = (note["url_citation"] for note in message.get("annotations") or [] if "url_citation" in note)
            sources |= {source["url"]: None for source in cited}
            finish = (
                choice.get("finish_reason") or finish or ("stop" if event.get("done") or "message" in choice else None)
            )
    finally:
        reply.text = "".join(pieces)
        reply.text += "\n\nSources:\n" + "".join(f"- {url}\n" for url in sources) if sources and reply.text else ""
    if finish not in ("stop", "eos", "end_turn") and not reply.reason:
        reply.failed("truncated" if finish in (None, "length") else "failed", f"the finish reason is {finish}")


async def _events(response: aiohttp.ClientResponse, reply: Reply) -> AsyncIterator[Json]:
    """Server-sent events, or the one JSON object of a server that does not stream."""
    streamed, pending, size = response.content_type == "text/event-stream", bytearray(), 0
    async for chunk in response.content.iter_any():
        if (size := size + len(chunk)) > MAX_OUTPUT:
            reply.failed("output_limit", f"over {MAX_OUTPUT:,} bytes of output")
            return
        pending += chunk
        if streamed and b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
                if data == b"[DONE]":
                    yield {"done": True}
                    return
                yield json.loads(data.decode(errors="replace") or "{}")
    if not streamed:
        yield json.loads(pending.decode(errors="replace"))


def _text(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type", "text") == "text")
    return content or ""
