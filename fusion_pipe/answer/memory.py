"""Playing rounds with no run: nothing is stored. For the library, the server and `eval`."""

import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio

from fusion_pipe import adapter
from fusion_pipe.answer import cache, fusing
from fusion_pipe.answer.panel import Panel
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer, Fusion
from fusion_pipe.base import files
from fusion_pipe.base.errors import WRITE_LEAK, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.calling.calls import Call, Participant, Pool, Reply, Round, Seat
from fusion_pipe.frozen import copies
from fusion_pipe.play import admission, briefing, host, seating
from fusion_pipe.play.brief import Request
from fusion_pipe.providers import provider
from fusion_pipe.settings.config import Config
from fusion_pipe.store import budget
from fusion_pipe.store.runs import Run

MAX_PROGRAMS = 16  # at once in one pool; further calls wait
T = TypeVar("T")


class Desk:
    """For one question: the budget counts from here."""

    def __init__(
        self,
        config: Config,
        pool: Pool,
        frozen: tuple[Run, Path] | None = None,
        on_member: Callable[[Answer], object] | None = None,
    ) -> None:
        self.config, self.pool, self.frozen, self.on_member = config, pool, frozen, on_member
        self.reads, self.seed = frozen is not None, int.from_bytes(os.urandom(4))
        self._calls: list[Json] = []
        self._status = {"rounds": {"": {"calls": self._calls}}, "spans": {"": [time.time()]}}  # as `budget` reads it

    def totals(self) -> Json:
        return budget.totals(self._status)

    async def play(self, round_: Round) -> list[Reply]:
        if refused := self._over_budget([seat.participant for seat in round_.seats]):
            return [refused] * len(round_.seats)
        replies = await seating.together(round_, round_.seats, partial(self._fill, round_))
        return [replies.get(seat) or seating.late(round_) for seat in round_.seats]

    async def run(self, call: Call) -> Reply:
        if not provider(call.participant.kind).launch:
            return await adapter._run(call)
        async with (
            self.pool.shared.setdefault(Desk, anyio.Semaphore(MAX_PROGRAMS)),
            _in_thread(self._placed(call)) as placed,
        ):
            return await adapter._run(placed)

    def _over_budget(self, members: list[Participant]) -> Reply | None:
        problem = budget.shortfall(self._status, self.config.budget, [member.name for member in members])
        return Reply(reason="budget", detail=problem, called=False) if problem else None

    async def _fill(self, round_: Round, seat: Seat) -> Reply:
        call = admission.call_for(seat.participant, seat.prompt, round_, self.config, self.pool)
        reply = await self._counted(call)
        if (backup := seating.backup_for(call, reply)) and not self._over_budget([backup]):
            reply = await self._counted(admission.call_for(backup, seat.prompt, round_, self.config, self.pool))
            reply.stand_in = backup.name
        if self.on_member and round_.role == "answer":
            self.on_member(Answer.of(seat.participant, reply))
        return reply

    async def _counted(self, call: Call) -> Reply:
        kept: Json = {"participant": call.participant.name, "cost": None, "tokens": None}
        self._calls.append(kept)
        try:
            reply = await seating.within(budget.seconds_left(self._status, self.config.budget), call, self.run)
        except (FusionError, OSError) as error:  # the others are paid for too, so they go on
            reply = Reply(reason="failed", detail=str(error))
        kept |= {"cost": reply.cost, "tokens": reply.tokens, "called": reply.called}
        return reply

    @contextmanager
    def _placed(self, call: Call) -> Iterator[Call]:
        """A program gets the frozen copy, or else an empty folder that no other call shares."""
        with ExitStack() as held:
            home = held.enter_context(copies.scratch())
            call = replace(call, work=files.private_dir(home / "work"))
            if not self.frozen:
                yield replace(call, repo=files.private_dir(home / "repo"))
                return
            run, copy = self.frozen
            if provider(call.participant.kind).own_copy:
                copy = held.enter_context(copies.throwaway(run))
            hidden, protected = host.guarded_paths(run)
            yield replace(call, repo=copy, hidden=hidden, protected=protected)


async def fuse(
    question: Question,
    panel: Panel,
    config: Config,
    pool: Pool,
    repo: Path | None = None,
    cached: bool = False,
    on_text: Callable[[str], object] | None = None,
    on_member: Callable[[Answer], object] | None = None,
) -> Fusion:
    entry = await anyio.to_thread.run_sync(cache.entry, question, panel, repo) if cached else None
    if entry and (known := cache.load(entry)):
        return known
    fusing.admit(question, panel, config)
    if repo:
        async with _in_thread(_frozen(repo, config)) as frozen:
            fusion = await fusing.fuse(question, panel, Desk(config, pool, frozen, on_member), on_text)
    else:
        fusion = await fusing.fuse(question, panel, Desk(config, pool, None, on_member), on_text)
    if entry:
        cache.store(entry, fusion)
    return fusion


@contextmanager
def _frozen(repo: Path, config: Config) -> Iterator[tuple[Run, Path]]:
    with briefing.scratch_run(Request("A question.\n", verbatim=True), repo, config) as run:
        with copies.frozen(run) as copy:
            yield run, copy
        if run.load()["write_leak"]:
            raise FusionError("a participant wrote to the frozen copy, so the answer cannot be trusted.", WRITE_LEAK)


@asynccontextmanager
async def _in_thread(manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """Making and deleting a copy takes long enough to hold up other requests."""
    held = ExitStack()
    try:
        yield await anyio.to_thread.run_sync(held.enter_context, manager)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(held.close)
