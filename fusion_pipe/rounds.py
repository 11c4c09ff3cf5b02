"""The one engine for a round: admit everyone, call them at once, and see each seat through to its end."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache, partial
from typing import Protocol

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from fusion_pipe import adapter, host, prompts
from fusion_pipe.config import Config
from fusion_pipe.endings import MISSING
from fusion_pipe.errors import NESTED, FusionError, OverBudget
from fusion_pipe.model import Call, Participant, Pool, Reply, Round, Seat
from fusion_pipe.providers import process, provider
from fusion_pipe.providers.failures import REMEDIES
from fusion_pipe.run.budget import Spending
from fusion_pipe.util.text import fenced

ASKED_AGAIN = "\n\n[Asked for the ending alone, it wrote:]\n\n"


class CallStore(Protocol):
    """Where a round's calls are kept: in a run's folder, in memory, or in an eval's journal."""

    config: Config
    pool: Pool
    seed: int

    def open(self, round_: Round) -> None:
        """Raises OverBudget if the seats that have no answer would pass a cap."""

    def lookup(self, round_: Round, seat: Seat) -> Reply | None:
        """The seat's answer, or its unclear reply, from an earlier command."""

    def spending(self) -> Spending: ...

    def is_exhausted(self, round_: Round, seat: Seat, participant: Participant) -> bool:
        """Whether the participant's quota is known to have run out."""

    def started(self, round_: Round, seat: Seat, call: Call) -> AbstractAsyncContextManager[Call]:
        """The call with a place to work in, for as long as it runs."""

    async def finished(self, round_: Round, seat: Seat, reply: Reply) -> None: ...


class Tasks:
    """A task that fails does not stop the others, whose calls are paid for too."""

    def __init__(self, group: TaskGroup) -> None:
        self.group = group
        self.errors: list[Exception] = []

    def start(self, work: Callable[[], Awaitable[object]]) -> None:
        self.group.start_soon(self._keeping_errors, work)

    async def _keeping_errors(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except Exception as error:
            self.errors.append(error)


@asynccontextmanager
async def side_by_side() -> AsyncIterator[Tasks]:
    """Waits for all the tasks, and then raises the first one's error, if any."""
    async with anyio.create_task_group() as group:
        tasks = Tasks(group)
        yield tasks
    if tasks.errors:
        raise tasks.errors[0]


async def play(round_: Round, store: CallStore) -> list[Reply]:
    """One reply for each seat, in their order."""
    try:
        store.open(round_)
    except OverBudget as error:
        return [Reply(reason="budget", detail=error.cause, called=False) for _ in round_.seats]
    replies: dict[Seat, Reply] = {}

    async def fill(seat: Seat) -> None:
        replies[seat] = await _fill(round_, seat, store)
        if round_.quorum and sum(not reply.reason for reply in replies.values()) >= round_.quorum:
            scope = tasks.group.cancel_scope
            scope.deadline = min(scope.deadline, anyio.current_time() + round_.grace)
        if round_.on_reply:
            round_.on_reply(seat, replies[seat])

    async with side_by_side() as tasks:
        for seat in round_.seats:
            tasks.start(partial(fill, seat))
    for seat in (seat for seat in round_.seats if seat not in replies):
        detail = f"not waited for beyond {round_.grace:g} s after {round_.quorum} had answered"
        replies[seat] = Reply(reason="late", detail=detail)
        await store.finished(round_, seat, replies[seat])
    return [replies[seat] for seat in round_.seats]


async def _fill(round_: Round, seat: Seat, store: CallStore) -> Reply:
    backup = seat.participant.backup
    reply = store.lookup(round_, seat)
    if reply is None:
        reply = await _call(round_, seat, seat.participant, store)
        # A backup never replaces an unclear reply, which may have been a no, or one that a listener has begun to hear.
        is_replaceable = reply.reason and reply.verdict != MISSING and not (round_.stream and reply.text)
        if backup and is_replaceable and _can_add(round_, seat, backup, store):
            reply = await _call(round_, seat, backup, store)
    author = backup if reply.stand_in else seat.participant
    if reply.verdict == MISSING and author and _can_add(round_, seat, author, store):
        reply = await _call(round_, seat, author, store, unclear=reply.text)
    return reply


def _can_add(round_: Round, seat: Seat, participant: Participant, store: CallStore) -> bool:
    """Whether a further call for this seat can work, and fits the budget."""
    if adapter.why_unavailable(call_for(participant, seat.prompt, round_, store.config)):
        return False
    return not store.is_exhausted(round_, seat, participant) and not store.spending().shortfall([participant.name])


async def _call(round_: Round, seat: Seat, participant: Participant, store: CallStore, unclear: str = "") -> Reply:
    """With `unclear`, the participant is shown that reply of its own, and asked only for its ending."""
    prompt, ending = seat.prompt, round_.role.ending
    if unclear and ending:
        prompt = prompts.render("ending", reply=fenced(unclear), form=ending.form)
    if store.is_exhausted(round_, seat, participant):
        reply = Reply(reason="quota", detail=f"not called: {participant.quota} ran out earlier", called=False)
    else:
        reply = await _within_budget(
            round_, seat, call_for(participant, prompt, round_, store.config, store.pool), store
        )
    reply.stand_in = None if participant is seat.participant else participant.name
    if round_.validate and not reply.reason:
        round_.validate(reply, participant)
    _read_ending(reply, round_)
    if unclear and not reply.reason:
        reply.ending_at = len(unclear + ASKED_AGAIN)
        reply.text = unclear + ASKED_AGAIN + reply.text
    await store.finished(round_, seat, reply)
    return reply


async def _within_budget(round_: Round, seat: Seat, call: Call, store: CallStore) -> Reply:
    """Make the call, and stop it where the budget's seconds end."""
    try:
        async with store.started(round_, seat, call) as placed:
            seconds_left = store.spending().seconds_left() if store.config.budget.seconds else math.inf
            reply = await adapter._run(replace(placed, timeout=min(call.timeout, seconds_left)))
    except (FusionError, OSError) as error:
        return Reply(reason="failed", detail=str(error))
    if reply.reason == "timeout" and seconds_left < call.timeout:
        reply.failed("budget", "the run's seconds ran out")
    return reply


def _read_ending(reply: Reply, round_: Round) -> None:
    if not (ending := round_.role.ending) or not reply.text.strip():
        return
    if not reply.reason:
        reply.verdict = ending.read(reply.text)
        reply.reason = "no_ending" if reply.verdict == MISSING else None
    elif reply.reason == "truncated" or ending.appears_in(reply.text):
        reply.verdict = MISSING  # the call failed, but what came may hold a no


def call_for(participant: Participant, prompt: str, round_: Round, config: Config, pool: Pool | None = None) -> Call:
    module = provider(participant.kind)
    return Call(
        participant,
        prompt,
        round_.role,
        config.timeout_for(participant),
        block_secrets=config.secrets == "block",
        web_search=round_.web_search and "web_search" in module.options,
        reads=round_.reads,
        spared=round_.spared,
        chat=round_.chat if module.chats else None,
        stream=round_.stream,
        pool=pool or Pool(),
    )


def why_unavailable(seat: Seat, round_: Round, config: Config) -> FusionError | None:
    """Why neither the seat's participant nor its backup can be called."""
    for candidate in filter(None, (seat.participant.backup, seat.participant)):
        if not (refused := adapter.why_unavailable(call_for(candidate, seat.prompt, round_, config))):
            return None
    assert refused and refused.reason
    return FusionError(f"{refused.detail}. {REMEDIES[refused.reason]}", reason=refused.reason)


def admit(round_: Round, seats: list[Seat], config: Config) -> None:
    """Refuse the whole round if any of these seats cannot be filled."""
    require_able_to_call()
    for seat in seats:
        if error := why_unavailable(seat, round_, config):
            raise FusionError(f"{seat.participant.name}: {error}", reason=error.reason)


@cache
def require_able_to_call() -> None:
    if process.is_below_a_participant():
        raise FusionError(NESTED)
    host.require_outside_sandbox()
