"""Who checks whose draft, and `fan --cross`, which starts each check as soon as its draft is there."""

import random
from functools import partial

import anyio
from msgspec.structs import replace

from fusion_pipe import prompts, rounds
from fusion_pipe.model import ROLES, Participant, Reply, Round, RoundFacts, Seat
from fusion_pipe.providers.failures import explain
from fusion_pipe.run import Run
from fusion_pipe.run.status import Status
from fusion_pipe.run.store import RunStore
from fusion_pipe.util import redact
from fusion_pipe.util.text import fenced


def pair(members: list[Participant], seed: int) -> list[tuple[Participant, Participant]]:
    """(checker, author): each checks one and is checked once, with as few pairs within a family as there can be."""
    shuffle, families = random.Random(seed).sample, [member.family for member in members]
    order = shuffle(sorted(set(families)), len(set(families)))
    by_name = sorted(members, key=lambda member: member.name)
    line = sorted(shuffle(by_name, len(members)), key=lambda member: order.index(member.family))
    # Families stand together, so stepping over the largest lands in another one wherever that is possible.
    step = max(map(families.count, order)) % len(line) or 1
    return [(member, line[(index + step) % len(line)]) for index, member in enumerate(line)]


def round_of(run: Run, status: Status, source: str, pairs: list[tuple[Participant, Participant]], seed: int) -> Round:
    """The checks of these authors' answers in the round `source`."""
    drafts = {call.participant: call for call in status.rounds[source].answers()}
    texts = {author.name: run.unsigned(status, drafts[author.name]) for _, author in pairs}
    asks = {name: prompts.render("cross", brief=run.brief(status), draft=fenced(text)) for name, text in texts.items()}
    seats = [Seat(checker, asks[author.name], author.name) for checker, author in pairs]
    facts, spared = RoundFacts(of=source, seed=seed), redact.examples_in(texts.values())
    return Round(ROLES["cross"], status.check_key(source), seats, facts, spared=spared)


async def play(store: RunStore, drafting: Round) -> None:
    refusals = await _DraftsAndChecks(store, drafting).play()
    with store.run.edit() as status:
        record = status.rounds[store.name_of(drafting)]
        record.failed = bool(refusals)
        record.report = [f"A draft was not checked: {explain('budget', reply.detail)}" for reply in refusals[:1]]
        if len(drafting.seats) < 2:
            record.report.append("The draft was not checked, as nobody else is seated. Name a second participant.")


class _DraftsAndChecks:
    def __init__(self, store: RunStore, drafting: Round) -> None:
        self.store, self.drafting = store, drafting
        self.members = [seat.participant for seat in drafting.seats]
        self._checker_of = {author: checker for checker, author in pair(self.members, store.seed)}
        self._has_ended = {member: anyio.Event() for member in self.members}
        self._without_draft: set[Participant] = set()
        self._refusals: list[Reply] = []

    async def play(self) -> list[Reply]:
        """Returns the refusals of the checks that a cap left no room for."""

        def on_draft(seat: Seat, reply: Reply) -> None:
            if reply.reason:
                self._without_draft.add(seat.participant)
            else:
                tasks.start(partial(self._check, seat.participant))
            self._has_ended[seat.participant].set()

        async def draft() -> None:
            try:
                await rounds.play(replace(self.drafting, on_reply=on_draft), self.store)
            finally:
                for event in self._has_ended.values():
                    event.set()

        async with rounds.side_by_side() as tasks:
            tasks.start(draft)
        return self._refusals

    async def _check(self, author: Participant) -> None:
        """If its checker turns out to be unable even to draft, the draft goes to another."""
        store, first = self.store, self._checker_of[author]
        others = [member for member in self.members if member not in (author, first)]
        for checker in (first, *sorted(others, key=lambda member: member.family == author.family)):
            if checker in self._without_draft or checker == author:
                continue
            check = round_of(store.run, store.status, store.name_of(self.drafting), [(checker, author)], store.seed)
            [reply] = await rounds.play(check, store)
            if reply.reason == "budget" and not reply.called:
                self._refusals.append(reply)
            if not reply.reason or reply.verdict or reply.reason == "budget":
                return
            await self._has_ended[checker].wait()
            if checker not in self._without_draft:
                return
