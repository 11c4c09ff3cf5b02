"""The fusions that are running. One outlives its client for a moment, so that a retry does not buy it again."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable

import anyio

from fusion_pipe.server.errors import ApiError
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import note

RETRY_SECONDS = 5  # OpenAI's clients wait at most 0.5, 1, 2 and 4 s before their first retries, and Vercel's 2 and 4 s

Emit = Callable[[Json], object]
Work = Callable[[Emit], Awaitable[None]]


class Job:
    def __init__(self, work: Work, request: object) -> None:
        self.request = request
        self.events = asyncio.Queue[Json | ApiError | None]()  # the last is an error, or None
        self.scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._do(work))

    async def _do(self, work: Work) -> None:
        try:
            with self.scope:
                await work(self.events.put_nowait)
            if self.scope.cancelled_caught:
                raise ApiError(503, "stopping", "The server is being stopped. Ask again once it is back.")
            self.events.put_nowait(None)
        except ApiError as error:
            self.events.put_nowait(error)
        except Exception:  # a bug, which must not leave the client waiting
            note(traceback.format_exc())
            self.events.put_nowait(ApiError(500, "internal_error", "The server failed. Its log has the cause."))


class Jobs:
    def __init__(self, most: int) -> None:
        self._most = most
        self._running: set[Job] = set()
        self._left: dict[Job, asyncio.TimerHandle] = {}  # their clients have gone; oldest first

    def start(self, work: Work, request: object) -> Job:
        """The job that a client left behind with this very request, or else a new one."""
        if job := next((job for job in self._left if job.request == request), None):
            self._left.pop(job).cancel()
            return job
        if len(self._running) >= self._most and not self._make_room():
            message = f"The server is at its limit of {self._most} running at once. Ask again when one has ended, or "
            raise ApiError(429, "busy", message + "restart it with a larger --max-concurrent.")
        job = Job(work, request)
        self._running.add(job)
        job.task.add_done_callback(lambda _: self._running.remove(job))
        return job

    def keep_for_retry(self, job: Job) -> None:
        self._left[job] = asyncio.get_running_loop().call_later(RETRY_SECONDS, self.cancel, job)

    def cancel(self, job: Job) -> None:
        if timer := self._left.pop(job, None):
            timer.cancel()
        job.scope.cancel()

    async def stop(self) -> None:
        for job in self._running:
            self.cancel(job)
        await asyncio.gather(*(job.task for job in self._running))

    def _make_room(self) -> bool:
        """A job that is being cancelled takes no room, and one with no client gives way."""
        if sum(not job.scope.cancel_called for job in self._running) < self._most:
            return True
        if job := next((job for job in self._left if job in self._running), None):
            self.cancel(job)
        return job is not None
