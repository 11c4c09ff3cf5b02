"""Who may ask, and with how large a body. Every request passes here before its body is read."""

import hmac
import os
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fusion_pipe.server.errors import ApiError
from fusion_pipe.util import files

KEY = "FUSION_SERVER_API_KEY"
MAX_BODY = files.MAX_INPUT
OTHER_APIS = ("/v1/responses", "/v1/messages", "/v1/messages/count_tokens", "/v1/completions", "/v1/embeddings")
_OPEN = ("/", "/health", "/docs", "/openapi.json", *OTHER_APIS)  # they spend nothing, and name no panel
_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.I)


class Access:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.key = os.fsencode(os.environ.get(KEY, "").strip())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._check_caller(scope["path"], headers)
            if scope["method"] == "POST":
                _check_body(headers)
                receive = await _bounded(receive)
        except ApiError as error:
            await error.response()(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    def _check_caller(self, path: str, headers: Headers) -> None:
        host = headers.get("host", "")
        if self.key:  # no web page knows it
            scheme, _, given = headers.get("authorization", "").partition(" ")
            known = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), self.key)
            if not known and path not in _OPEN:
                raise ApiError(401, "invalid_api_key", f"Send the server's {KEY} as `Authorization: Bearer KEY`.")
        elif not _LOOPBACK.fullmatch(host):  # a page's own name can be made to point here
            raise ApiError(403, "foreign_host", f"Use 127.0.0.1 or localhost, or start the server with {KEY}.")
        elif headers.get("origin", f"http://{host}") != f"http://{host}":
            raise ApiError(403, "foreign_origin", "Other sites' pages may not use this server.")


def _check_body(headers: Headers) -> None:
    # A page can send a form anywhere, but JSON only with the server's consent.
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "unsupported_media_type", "Send the body with `Content-Type: application/json`.")
    _check_size(int(headers.get("content-length", 0)))


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise ApiError(413, "body_too_large", f"The body is over the limit of {MAX_BODY:,} bytes. Shorten it.")


async def _bounded(receive: Receive) -> Receive:
    """A chunked body states no length, so it is counted as it comes."""
    messages, size = list[Message](), 0
    while not messages or messages[-1].get("more_body"):
        messages.append(await receive())
        _check_size(size := size + len(messages[-1].get("body", b"")))
    messages.reverse()

    async def again() -> Message:
        return messages.pop() if messages else await receive()

    return again
