"""The rules of any round, in a run or in memory: everyone at once, the quorum, and when a backup is called."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar

import anyio

from fusion_pipe import adapter
from fusion_pipe.calling.calls import Call, Participant, Reply, Round

Key = TypeVar("Key")


async def together(
    round_: Round, seats: Iterable[Key], fill: Callable[[Key], Awaitable[Reply]], answered: int = 0
) -> dict[Key, Reply]:
    """Each seat's reply, but for those that the quorum did not wait for."""
    replies: dict[Key, Reply] = {}

    def count(more: int) -> None:
        nonlocal answered
        answered += more
        if round_.quorum and answered >= round_.quorum:
            group.cancel_scope.deadline = min(group.cancel_scope.deadline, anyio.current_time() + round_.grace)

    async def one(seat: Key) -> None:
        replies[seat] = await fill(seat)
        count(replies[seat].reason is None)

    async with anyio.create_task_group() as group:
        count(0)
        for seat in seats:
            group.start_soon(one, seat)
    return replies


def late(round_: Round) -> Reply:
    return Reply(reason="late", detail=f"not waited for beyond {round_.grace:g} s after {round_.quorum} had answered")


def backup_for(call: Call, reply: Reply) -> Participant | None:
    """Never for an unclear reply, which may have been a no; nor once a listener has heard part of one."""
    backup = call.participant.backup
    needed = reply.reason not in (None, "no_ending") and not (call.on_text and reply.text)
    return backup if needed and backup and not adapter.refusal(replace(call, participant=backup)) else None


async def within(seconds_left: float, call: Call, run: Callable[[Call], Awaitable[Reply]]) -> Reply:
    """Make the call, stopping it where the budget's seconds end."""
    reply = await run(replace(call, timeout=seconds_left) if seconds_left < call.timeout else call)
    if reply.reason == "timeout" and seconds_left < call.timeout:
        reply.failed("budget", "the run's seconds ran out")
    return reply
