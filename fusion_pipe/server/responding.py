"""Sending one job to its client: whole, or as server-sent events."""

import asyncio
import json

from fastapi import Response
from starlette.types import Receive, Scope, Send

from fusion_pipe.server.errors import ApiError, as_json
from fusion_pipe.server.jobs import Job, Jobs

_QUIET_SECONDS = 15  # before a sign of life, for proxies and clients that give up on silence
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]
_GONE = ApiError(499, "client_gone", "The client closed the connection.")  # among the events, but never sent


class Pending(Response):
    def __init__(self, jobs: Jobs, job: Job, stream: bool, may_be_retried: bool) -> None:
        super().__init__()
        self._jobs, self._job, self._stream, self._may_be_retried = jobs, job, stream, may_be_retried
        self._begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watching = asyncio.create_task(self._notice_leaving(receive))
        try:
            last = await (self._send_events(send) if self._stream else self._job.events.get())
        finally:
            watching.cancel()
        if last is _GONE and self._may_be_retried and not self._begun:  # no client retries a reply that has begun
            self._jobs.keep_for_retry(self._job)
        elif last is _GONE:
            self._jobs.cancel(self._job)
        elif not self._begun:
            await (last.response() if isinstance(last, ApiError) else as_json(last))(scope, receive, send)

    async def _notice_leaving(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._job.events.put_nowait(_GONE)

    async def _send_events(self, send: Send) -> ApiError | None:
        """The status is sent with the first event, so that a failure before it is a plain HTTP error."""
        while True:
            try:
                async with asyncio.timeout(_QUIET_SECONDS):
                    event = await self._job.events.get()
            except TimeoutError:
                await self._send(send, ": working")
                continue
            if isinstance(event, dict):
                await self._send(send, f"data: {json.dumps(event)}")
                continue
            if event is None or (self._begun and event is not _GONE):
                await self._send(send, f"data: {json.dumps(event.body) if event else '[DONE]'}", is_last=True)
            return event

    async def _send(self, send: Send, line: str, is_last: bool = False) -> None:
        if not self._begun:
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            self._begun = True
        await send({"type": "http.response.body", "body": f"{line}\n\n".encode(), "more_body": not is_last})
