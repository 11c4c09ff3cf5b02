"""What each system scores on one item. They are all made of the same calls."""

import random
from collections import Counter
from dataclasses import dataclass, replace

from fusion_pipe import rounds
from fusion_pipe.answer import fusing
from fusion_pipe.answer.panel import Panel
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer, Fusion
from fusion_pipe.config import roster
from fusion_pipe.evals import answers, graders
from fusion_pipe.evals.datasets import Item
from fusion_pipe.evals.journal import FINAL
from fusion_pipe.model import Participant
from fusion_pipe.rounds import CallStore


@dataclass(frozen=True, slots=True)
class Score:
    correct: bool
    failure: str | None  # why there was no answer, or no grade
    cost: float | None  # None if that of any of its calls is unknown
    seconds: float
    fallback: bool  # it was asked for an ANSWER: line and gave none, so its prose was read


@dataclass(frozen=True)
class _Entry:
    text: str | None
    failure: str | None
    members: list[Answer]
    judge: Answer | None = None


def fusion_name(panel: Panel) -> str:
    return f"fusion:{panel.name or 'roster'}"


def calls_needed(panel: Panel, item: Item, samples: int | None) -> int:
    """At most."""
    replies = len(panel.members) + 1 + (panel.judge not in panel.members)
    graded = replies + bool(samples) if item.grader == "model" else 0
    return replies + (samples or 0) + graded


async def usual(item: Item, panel: Panel, store: CallStore, grading: graders.Graders) -> dict[str, Score]:
    question = Question(answers.question(item))
    fusion = await fusing.fuse(question, panel, store)
    [reply] = await rounds.play(fusing.asking(question, replace(panel, members=[panel.judge]), reads=False), store)
    entries = {
        fusion_name(panel): _fused(fusion),
        **{f"single:{member.participant}": _alone(member) for member in fusion.members},
        f"judge_alone:{panel.judge.name}": _alone(Answer.of(panel.judge, reply)),
        f"vote:{panel.name or 'roster'}": _voted(item, fusion.members, store.seed),
    }
    return await _scored(item, entries, store, grading)


async def resampled(
    item: Item, panel: Panel, store: CallStore, grading: graders.Graders, best: Participant, samples: int
) -> dict[str, Score]:
    """The same pipe with one model in every seat: is any gain due to the mix, or only to asking more often?"""
    fusion = await fusing.fuse(
        Question(answers.question(item)), replace(panel, members=roster.sampled([best], samples)), store
    )
    return await _scored(item, {f"self_fusion:{best.name}x{samples}": _fused(fusion)}, store, grading)


def _alone(answer: Answer) -> _Entry:
    return _Entry(None if answer.reason else answer.text, answer.reason, [answer])


def _fused(fusion: Fusion) -> _Entry:
    """A lone survivor is no fusion, so it earns fusion no point."""
    reasons = [answer.reason for answer in ([fusion.judge] if fusion.judge else fusion.members) if answer.reason]
    failure = min(reasons, key=FINAL.__contains__, default=None)
    return _Entry(None if failure else fusion.answer, failure, fusion.members, fusion.judge)


def _voted(item: Item, members: list[Answer], seed: int) -> _Entry:
    """The commonest answer. A tie is drawn by lot."""
    texts = [member.text for member in members if not member.reason]
    random.Random(f"{seed} {item.id}").shuffle(texts)
    stated = [answers.stated(item, text) for text in texts]
    votes = Counter(value for value in stated if value is not None)
    winner = max(range(len(texts)), key=lambda index: votes[stated[index]], default=None)
    return _Entry(None, members[0].reason, members) if winner is None else _Entry(texts[winner], None, members)


async def _scored(
    item: Item, entries: dict[str, _Entry], store: CallStore, grading: graders.Graders
) -> dict[str, Score]:
    texts = dict.fromkeys(entry.text for entry in entries.values() if entry.text is not None)
    grades: dict[str | None, bool | None] = {text: await grading.grade(item, text, store) for text in texts}
    scores = {}
    for name, entry in entries.items():
        costs = [answer.cost for answer in (*entry.members, entry.judge) if answer]
        seconds = max(member.seconds or 0 for member in entry.members) + ((entry.judge and entry.judge.seconds) or 0)
        failure = entry.failure or ("not graded" if grades[entry.text] is None else None)
        cost = None if None in costs else sum(filter(None, costs))
        fallback = entry.text is not None and answers.lacks_line(item, entry.text)
        scores[name] = Score(bool(grades.get(entry.text)), failure, cost, seconds, fallback)
    return scores
