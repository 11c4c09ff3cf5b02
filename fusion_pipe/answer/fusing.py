"""Fan, then judge. `ask`, the library, the server and `eval` all call `fuse`."""

import json
import random
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from fusion_pipe import prompts, rounds
from fusion_pipe.answer.panel import Panel, Template
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer, Fusion, Totals
from fusion_pipe.answer.streaming import AnswerStream
from fusion_pipe.config import Config
from fusion_pipe.model import ROLES, Participant, Round, RoundFacts, Seat
from fusion_pipe.providers import provider
from fusion_pipe.rounds import CallStore
from fusion_pipe.run.budget import Spending
from fusion_pipe.util import files, redact
from fusion_pipe.util.text import fenced, listed


async def fuse(
    question: Question,
    panel: Panel,
    store: CallStore,
    reads: bool = False,
    on_text: Callable[[str], object] | None = None,
    on_member: Callable[[Answer], object] | None = None,
) -> Fusion:
    """`reads` says whether participants have a repo to read."""
    first = asking(question, panel, reads)
    if on_member:
        first = replace(first, on_reply=lambda seat, reply: on_member(Answer.of(seat.participant, reply)))
    members = list(map(Answer.of, panel.members, await rounds.play(first, store)))
    answered = {member: answer for member, answer in zip(panel.members, members, strict=True) if answer.status == "ok"}
    answers, judge = list(answered.values()), None
    if len(answers) >= 2:
        chosen = next(iter(answered)) if panel.any_judge else panel.judge
        second = replace(judging(question, answers, chosen, panel.template, store.seed), reads=reads)
        # An agent asks for a tool in its text, which the listener must not take for the answer.
        if on_text and (not question.tools or provider(chosen.kind).chats):
            second = replace(second, stream=AnswerStream(on_text))
        [reply] = await rounds.play(second, store)
        judge = Answer.of(chosen, reply)
    return _fusion(members, judge, Totals(**msgspec.to_builtins(store.spending().totals())))


def _fusion(members: list[Answer], judge: Answer | None, totals: Totals) -> Fusion:
    answers = [member for member in members if member.status == "ok"]
    notes = [f"{member.participant}: {member.failure}" for member in members if member.failure]
    notes += [f"{member.stand_in} stood in for {member.participant}." for member in members if member.stand_in]
    if judge and not judge.failure:
        missing = [f"Fused from {len(answers)} of {len(members)} members."] if len(answers) < len(members) else []
        return Fusion(judge.text, True, members, judge, totals, missing + notes, judge.tool_call)
    if judge or not answers:
        why = f"the judge, {judge.participant}, failed: {judge.failure}" if judge else "nobody answered."
        return Fusion(None, False, members, judge, totals, [f"Not fused: {why}", *notes])
    [survivor] = answers
    why = f"Not fused: only {listed([survivor.stand_in or survivor.participant])} answered."
    return Fusion(survivor.text, False, members, None, totals, [why, *notes], survivor.tool_call)


def admit(question: Question, panel: Panel, config: Config) -> None:
    """The judge too, so that no member is paid for an answer that nobody can fuse."""
    first = asking(question, panel, True)
    judges = [Seat(panel.judge, first.seats[0].prompt)] if len(panel.members) > 1 else []
    rounds.admit(first, first.seats, config)
    rounds.admit(Round(ROLES["judge"], "", judges), judges, config)
    Spending(config.budget, [], []).require([seat.participant.name for seat in (*first.seats, *judges)])


def asking(question: Question, panel: Panel, reads: bool) -> Round:
    """Members get the question as it was asked."""
    prompt = question.prompt(question.text)
    return Round(
        ROLES["answer"],
        prompts.key_of(prompt, panel.web_search),
        [Seat(member, prompt) for member in panel.members],
        RoundFacts(panel=panel.name),
        web_search=panel.web_search,
        quorum=panel.quorum,
        grace=panel.grace,
        reads=reads,
        chat=question.chat(question.messages),
        validate=question.validate,
    )


def judging(question: Question, answers: list[Answer], judge: Participant, template: Template, seed: int) -> Round:
    """The answers are unnamed, and in an order that differs from question to question."""
    names = [name for answer in answers for name in (answer.participant, answer.stand_in) if name]
    texts = sorted(_candidate(answer, names) for answer in answers)
    random.Random(f"{seed} {files.sha256(question.text)}").shuffle(texts)
    shown = "\n\n".join(f"### Candidate {number}\n\n{fenced(text)}" for number, text in enumerate(texts, 1))
    prompt = prompts.render("judge", instructions=template.text, question=fenced(question.text), answers=shown)
    return Round(
        ROLES["judge"],
        files.digest([judge.name, prompt]),
        [Seat(judge, question.prompt(prompt))],
        RoundFacts(template=template.name),
        spared=redact.examples_in(texts),
        chat=question.chat([{"role": "user", "content": prompt}]),
        validate=question.validate,
    )


def _candidate(answer: Answer, names: list[str]) -> str:
    text = prompts.anonymous(answer.text, names).strip()
    return f"{text}\n\nIt proposes this call: {json.dumps(answer.tool_call)}".strip() if answer.tool_call else text
