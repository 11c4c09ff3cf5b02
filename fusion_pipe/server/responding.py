"""Sending one fusion: whole or as server-sent events, and cancelled if its client leaves."""

import json
import math
from collections.abc import Awaitable, Callable
from typing import Protocol

import anyio
from fastapi import Response
from starlette.types import Receive, Scope, Send

from fusion_pipe.server.errors import ApiError, as_json
from fusion_pipe.util.files import Json

_QUIET_SECONDS = 15  # before a sign of life, for proxies and clients that give up on silence
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class Emit(Protocol):
    def __call__(self, event: Json, /) -> None: ...


class Pending(Response):
    """`work` returns the body. Given a function for events, it passes them all to that instead."""

    def __init__(self, work: Callable[[Emit | None], Awaitable[Json | None]], stream: bool) -> None:
        super().__init__()
        self.work, self.stream = work, stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def until_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(until_gone)
            try:
                await (self._stream(send) if self.stream else as_json(await self.work(None))(scope, receive, send))
            except ApiError as error:
                await error.response()(scope, receive, send)
            group.cancel_scope.cancel()

    async def _stream(self, send: Send) -> None:
        """The status is sent with the first event, so that a failure before it is a plain HTTP error."""
        outbox, inbox = anyio.create_memory_object_stream[Json | ApiError | None](math.inf)

        async def produce() -> None:
            try:
                await self.work(outbox.send_nowait)
                outbox.send_nowait(None)
            except ApiError as error:
                outbox.send_nowait(error)

        begun, ended = False, False
        with outbox, inbox:
            async with anyio.create_task_group() as group:
                group.start_soon(produce)
                while not ended:
                    data = b": working\n\n"
                    with anyio.move_on_after(_QUIET_SECONDS):
                        event = await inbox.receive()
                        ended = not isinstance(event, dict)
                        body = event.body if isinstance(event, ApiError) else event
                        data = f"data: {json.dumps(body) if body else '[DONE]'}\n\n".encode()
                    if ended and isinstance(event, ApiError) and not begun:
                        break
                    if not begun:
                        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
                    await send({"type": "http.response.body", "body": data, "more_body": not ended})
                    begun = True
        if not begun and isinstance(event, ApiError):
            raise event
