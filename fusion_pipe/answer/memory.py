"""The store that keeps a question's calls in memory and writes nothing. For the library, the server and `eval`."""

import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path

import anyio
from msgspec.structs import replace

from fusion_pipe import brief
from fusion_pipe.answer import cache, fusing
from fusion_pipe.answer.panel import Panel
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer, Fusion
from fusion_pipe.brief import Request
from fusion_pipe.config import Config
from fusion_pipe.errors import WRITE_LEAK, FusionError
from fusion_pipe.model import Call, Outcome, Participant, Pool, Reply, Round, Seat, Workspace
from fusion_pipe.providers import provider
from fusion_pipe.run import Run
from fusion_pipe.run.budget import Spending
from fusion_pipe.util import files
from fusion_pipe.util.threads import in_thread
from fusion_pipe.workspace import copies

MAX_PROGRAMS = 16  # at once in one pool; further calls wait

Answered = dict[str, Reply]  # by member, the answers to one question


class MemoryStore:
    """A `rounds.CallStore` for one question, whose budget counts from here."""

    def __init__(
        self, config: Config, pool: Pool, frozen: tuple[Run, Path] | None = None, answered: Answered | None = None
    ) -> None:
        self.config, self.pool, self.frozen = config, pool, frozen
        self._answered = {} if answered is None else answered
        self.seed = int.from_bytes(os.urandom(4))
        self._spending = Spending(config.budget, [], [[time.time()]])
        self._running: dict[Seat, int] = {}  # the place of its call in the spending

    def open(self, round_: Round) -> None:
        self._spending.require([seat.participant.name for seat in round_.seats if not self.lookup(round_, seat)])

    def lookup(self, round_: Round, seat: Seat) -> Reply | None:
        return self._answered.get(seat.participant.name) if round_.role.name == "answer" else None

    def spending(self) -> Spending:
        return self._spending

    def is_exhausted(self, round_: Round, seat: Seat, participant: Participant) -> bool:
        return False

    @asynccontextmanager
    async def started(self, round_: Round, seat: Seat, call: Call) -> AsyncIterator[Call]:
        self._running[seat] = len(self._spending.calls)
        self._spending.calls.append((call.participant.name, Outcome()))
        if not provider(call.participant.kind).launch:
            yield call
            return
        programs = self.pool.shared.setdefault(MemoryStore, anyio.Semaphore(MAX_PROGRAMS))
        async with programs, in_thread(self._placed(call)) as placed:
            yield placed

    async def finished(self, round_: Round, seat: Seat, reply: Reply) -> None:
        if (place := self._running.pop(seat, None)) is not None:
            self._spending.calls[place] = (reply.stand_in or seat.participant.name, reply)
        if round_.role.name == "answer" and not reply.reason:
            self._answered[seat.participant.name] = reply

    @contextmanager
    def _placed(self, call: Call) -> Iterator[Call]:
        """A program gets the frozen copy, or else an empty folder that no other call shares."""
        with ExitStack() as held:
            home = held.enter_context(copies.scratch())
            if self.frozen:
                run, copy = self.frozen
                if provider(call.participant.kind).own_copy:
                    copy = held.enter_context(copies.throwaway(run))
                workspace = copies.workspace(run, copy)
            else:
                workspace = Workspace(files.private_dir(home / "repo"))
            yield replace(call, workspace=workspace, work=files.private_dir(home / "work"))


async def fuse(
    question: Question,
    panel: Panel,
    config: Config,
    pool: Pool,
    repo: Path | None = None,
    cached: bool = False,
    on_text: Callable[[str], object] | None = None,
    on_member: Callable[[Answer], object] | None = None,
    answered: Answered | None = None,
) -> Fusion:
    """Members who are in `answered` are not called, and each new answer is added to it."""
    entry = await anyio.to_thread.run_sync(cache.entry, question, panel, repo) if cached else None
    if entry and (known := cache.load(entry)):
        return known
    fusing.admit(question, panel, config)
    async with in_thread(_frozen(repo, config)) if repo else nullcontext() as frozen:
        store = MemoryStore(config, pool, frozen, answered)
        fusion = await fusing.fuse(question, panel, store, bool(repo), on_text, on_member)
    if entry:
        cache.store(entry, fusion)
    return fusion


@contextmanager
def _frozen(repo: Path, config: Config) -> Iterator[tuple[Run, Path]]:
    with brief.scratch_run(Request("A question.\n", verbatim=True), repo, config) as run:
        with copies.frozen(run) as copy:
            yield run, copy
        if run.load().write_leak:
            raise FusionError("a participant wrote to the frozen copy, so the answer cannot be trusted.", WRITE_LEAK)
