"""Running every item through every system, a few items at a time."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

import anyio
from msgspec import structs

from fusion_pipe import rounds
from fusion_pipe.answer import fusing
from fusion_pipe.answer.panel import Panel
from fusion_pipe.answer.question import Question
from fusion_pipe.config import Config, roster
from fusion_pipe.errors import FusionError
from fusion_pipe.evals import answers, journal, systems
from fusion_pipe.evals.datasets import Item
from fusion_pipe.evals.graders import Graders
from fusion_pipe.evals.systems import Score
from fusion_pipe.model import ROLES, Participant, Pool, Round, Seat
from fusion_pipe.providers import names
from fusion_pipe.util.text import counted, note

_PROGRESS_SECONDS = 5
Scores = dict[str, dict[str, Score]]  # by item, then by system
Scorer = Callable[[Item, Panel, rounds.CallStore, Graders], Awaitable[dict[str, Score]]]


def unaided(panel: Panel) -> Panel:
    """Each system is measured as itself: nobody has a stand-in, and nobody is left behind."""
    if len(panel.members) < 2:
        raise FusionError("there is nothing to fuse with one member. Name two, or the same one twice.")
    members = [structs.replace(member, backup=None) for member in panel.members]
    return replace(
        panel, members=members, judge=structs.replace(panel.judge, backup=None), quorum=None, any_judge=False
    )


def outsider(name: str | None, panel: Panel, settings: Config) -> Participant | None:
    grader = roster.participant(name, settings) if name else None
    for member in (*panel.members, panel.judge):
        if grader and names.may_be_one(grader, member.name, member.family, member.model):
            raise FusionError(
                f"{name} would grade its own answers, as {member.name}. Name a model from outside the panel."
            )
    return grader


async def admit(items: list[Item], panel: Panel, settings: Config, grading: Graders, samples: int | None) -> int:
    """Returns the most calls that it can take."""
    for item in items:
        await grading.prepare(item)
    each = [systems.calls_needed(panel, item, samples) for item in items]
    if max(each) > (settings.budget.calls or max(each)):
        raise FusionError(
            f"an item takes {max(each)} calls, over the cap of {settings.budget.calls}. Raise --max-calls."
        )
    fusing.admit(Question(max(map(answers.question, items), key=len)), panel, settings)
    others = [("answer", panel.judge), *([("grade", grading.model)] if grading.model else [])]
    for role, member in others:
        rounds.admit(Round(ROLES[role], "", []), [Seat(member, "")], settings)
    return sum(each)


@dataclass
class Harness:
    items: list[Item]
    panel: Panel
    grading: Graders
    calls: journal.Journal
    seed: int
    concurrency: int

    async def run(self, samples: int | None) -> Scores:
        scores: Scores = {item.id: {} for item in self.items}
        async with Pool() as pool:
            await self._each_item("eval", systems.usual, pool, scores)
            if samples:
                right = {m: sum(row[f"single:{m.name}"].correct for row in scores.values()) for m in self.panel.members}
                best = max(right, key=right.__getitem__)
                await self._each_item(
                    f"resampling {best.name}", partial(systems.resampled, best=best, samples=samples), pool, scores
                )
        return scores

    async def _each_item(self, label: str, score: Scorer, pool: Pool, scores: Scores) -> None:
        waiting, done, shown, errors = iter(self.items), 0, time.monotonic(), list[Exception]()

        async def work() -> None:
            nonlocal done, shown
            try:
                while not errors and (item := next(waiting, None)):
                    store = journal.JournalStore(self.grading.config, pool, self.calls, item, self.seed)
                    scores[item.id] |= await score(item, self.panel, store, self.grading)
                    if (done := done + 1) == len(scores) or time.monotonic() > shown + _PROGRESS_SECONDS:
                        note(f"{label}: {done} of {len(scores)} items, {counted(self.calls.made, 'call')} made")
                        shown = time.monotonic()
            except (FusionError, OSError) as error:  # calls in flight are paid for, so they finish
                errors.append(error)

        async with anyio.create_task_group() as group:
            for _ in range(min(self.concurrency, len(scores))):
                group.start_soon(work)
        if errors:
            raise errors[0]
