"""One HTTP request to a model: the shared connections, a refusal's reason, and the JSON events of the reply."""

import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from fusion_pipe.model import Pool, Reply
from fusion_pipe.providers import MAX_OUTPUT, certificates
from fusion_pipe.providers.failures import LONGEST_WAIT, classify, stated_wait
from fusion_pipe.util.files import Json

certificates.import_aiohttp_without_roots()
import aiohttp  # noqa: E402

END: Json = {"object": "[DONE]"}  # the event that stands for a stream's `data: [DONE]`
_STATUSES = {401: "auth", 402: "quota", 404: "unknown_model", 408: "server", 413: "too_large", 429: "rate_limit"}
_LONGEST_REFUSAL = 100_000  # bytes

BrokenConnection = aiohttp.ClientError
Reader = Callable[[AsyncIterator[Json]], Awaitable[None]]


async def post(pool: Pool, reply: Reply, url: str, key: str | None, body: Json, read: Reader) -> int | None:
    """Hand the reply's events to `read`, or fail the reply. Returns the HTTP status, if one came."""
    status, proxy = None, _proxy(url)
    uses_tls = any(address.lower().startswith("https:") for address in (url, proxy or ""))
    try:
        async with (await _session(pool)).post(
            url,
            json=body,
            headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
            proxy=proxy,
            ssl=certificates.roots() if uses_tls else True,
            allow_redirects=False,  # the key and the prompt go to this endpoint and no other
        ) as response:
            status = response.status
            await (read(_events(response, reply)) if status == 200 else _refused(response, reply))
    except aiohttp.ClientConnectorError as error:
        reply.failed("connection", str(error))
    except (aiohttp.ClientError, TimeoutError) as error:
        reply.failed("truncated" if reply.text else "server", f"the connection broke: {error!r}")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reply.failed("failed", f"the reply is not a chat completion ({error!r}); check the URL")
    # Half an answer was paid for, so only the user asks for it again.
    is_passing = reply.reason in ("rate_limit", "server") and not reply.text
    if reply.reason != "quota":  # whose wait says when it is back
        reply.retry_after = (reply.retry_after or 0) if is_passing else None
    return status


async def _session(pool: Pool) -> aiohttp.ClientSession:
    """One for all the calls of a round. Not `trust_env`, which would also send the logins in ~/.netrc."""
    if aiohttp not in pool.shared:
        connector = aiohttp.TCPConnector(limit=0)
        endless = aiohttp.ClientTimeout(sock_connect=30)
        opened = aiohttp.ClientSession(connector=connector, timeout=endless, cookie_jar=aiohttp.DummyCookieJar())
        pool.shared[aiohttp] = await pool.enter_async_context(opened)
    shared: aiohttp.ClientSession = pool.shared[aiohttp]
    return shared


def _proxy(url: str) -> str | None:
    """From the environment alone: asking macOS for its settings can crash a detached process."""
    parts = urlsplit(url)
    proxies = {} if parts.hostname in ("localhost", "127.0.0.1", "::1") else getproxies_environment()
    return None if not proxies or proxy_bypass(parts.netloc) else proxies.get(parts.scheme)


async def _refused(response: aiohttp.ClientResponse, reply: Reply) -> None:
    body = b""
    while chunk := await response.content.read(_LONGEST_REFUSAL - len(body)):
        body += chunk
    reply.stderr = body.decode(errors="replace")
    fail(reply, reply.stderr, response.status)
    if wait := response.headers.get("Retry-After"):
        try:
            reply.retry_after = (
                float(wait) if wait[0].isdigit() else parsedate_to_datetime(wait).timestamp() - time.time()
            )
        except ValueError:
            return
        if reply.retry_after > LONGEST_WAIT and reply.reason in ("rate_limit", "server"):
            reply.failed("quota", f"told to wait {reply.retry_after:.0f} s: {reply.detail}")


def fail(reply: Reply, error: object, status: int | None = None) -> None:
    """Name the reason for a provider's error, which is text or JSON."""
    error = _innermost(error)
    message = str(error)
    if isinstance(error, dict):
        status = status or (error.get("code") if isinstance(error.get("code"), int) else None)
        message = f"{error.get('message', error)} ({error.get('code') or error.get('type')})"
    by_words = classify(message)
    reason = _STATUSES.get(status or 0, "server" if (status or 0) >= 500 else by_words)
    is_spent = status == 429 and by_words == "quota"  # several providers say 429 for that too
    reply.failed("quota" if is_spent else reason, f"{status or 'error'}: {message}")
    reply.retry_after = stated_wait(message)


def _innermost(error: object) -> object:
    match error:
        case str() if parsed := _parsed(error):
            return _innermost(parsed)
        case [only]:
            return _innermost(only)
        case dict() if "message" not in error and (inner := error.get("error") or error.get("detail")):
            return _innermost(inner)
        case {"error": dict() as inner}:
            return inner
    return error


def _parsed(text: str) -> Json | list[object] | None:
    try:
        found = json.loads(text, strict=False)
    except ValueError:
        return None
    return found if isinstance(found, dict | list) else None


async def _events(response: aiohttp.ClientResponse, reply: Reply) -> AsyncIterator[Json]:
    """Server-sent events, JSON lines or one JSON object. The content type is often wrong, so it is not asked."""
    framing = _Framing()
    pending, size = bytearray(), 0
    while chunk := await response.content.readany():
        if not size:
            reply.stdout = chunk[:2000].decode(errors="replace")  # shows what came, if that is no completion
        size += len(chunk)
        if size > MAX_OUTPUT:
            reply.failed("output_limit", f"over {MAX_OUTPUT:,} bytes of output")
            return
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if event := framing.add(line.decode(errors="replace")):
                    yield event
    if event := framing.add(pending.decode(errors="replace")) or framing.rest():
        yield event


class _Framing:
    """Turns lines into events. Whatever does not start a JSON object, such as a keep-alive, is passed over."""

    def __init__(self) -> None:
        self._event_name = ""
        self._has_data_lines = False
        self._unfinished: list[str] = []  # an object that is spread over lines

    def add(self, line: str) -> Json | None:
        line = line.strip().removeprefix("\ufeff")
        if line.startswith((":", "id:", "retry:")):
            return None
        if line.startswith("event:"):
            self._event_name = line.removeprefix("event:").strip()
        elif self._unfinished and line:
            self._unfinished.append(line.removeprefix("data:"))
        elif line:
            self._has_data_lines = line.startswith("data:")
            return self._start(line.removeprefix("data:").lstrip())
        elif self._has_data_lines:  # a blank line ends a server-sent event, but not a bare object
            return self.rest()
        return None

    def rest(self) -> Json | None:
        """Raises if the object is broken, since some of the answer may be in it."""
        text, self._unfinished = "\n".join(self._unfinished), []
        return self._named(json.loads(text, strict=False)) if text else None

    def _start(self, data: str) -> Json | None:
        if data == "[DONE]":
            return END
        if not data.startswith("{"):
            return self._named({"message": data}) if self._event_name == "error" else None
        if isinstance(event := _parsed(data), dict):
            return self._named(event)
        self._unfinished = [data]
        return None

    def _named(self, event: Json) -> Json:
        name, self._event_name = self._event_name, ""
        return {"error": event or name} if name == "error" else event
