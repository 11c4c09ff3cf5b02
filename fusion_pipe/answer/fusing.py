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
from fusion_pipe.model import ROLES, Participant, Reply, Round, RoundFacts, Seat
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
    replies = await rounds.play(first, store)
    survivors = [reply for reply in replies if not reply.reason]
    if len(survivors) == 1:
        question.require_json(survivors[0])
    members = list(map(Answer.of, panel.members, replies, strict=True))
    answered = {member: answer for member, answer in zip(panel.members, members, strict=True) if answer.status == "ok"}
    answers, judge = list(answered.values()), None
    if len(answers) >= 2:
        chosen = next(iter(answered)) if panel.any_judge else panel.judge
        second = replace(judging(question, answers, chosen, panel.template, store.seed), reads=reads)
        judge = Answer.of(chosen, await _judged(question, second, store, on_text))
    return _fusion(members, judge, Totals(**msgspec.to_builtins(store.spending().totals())))


async def _judged(
    question: Question, round_: Round, store: CallStore, on_text: Callable[[str], object] | None
) -> Reply:
    [seat] = round_.seats
    # JSON is checked before anyone hears it, and an agent's request for a tool is in its text.
    is_heard = question.schema is None and (not question.tools or provider(seat.participant.kind).chats)
    stream = AnswerStream(on_text, question.limits.cutter(seat.participant)) if on_text and is_heard else None
    [reply] = await rounds.play(replace(round_, stream=stream), store)
    if reply.reason == "bad_json":
        [corrected] = await rounds.play(_correcting(question, round_, reply), store)
        return reply if corrected.reason else corrected
    return reply


def _correcting(question: Question, round_: Round, reply: Reply) -> Round:
    """One more call costs less than a client's repeat. Only this one has `response_format`, which some refuse."""
    [seat] = round_.seats
    prompt = prompts.render(
        "parts/json-again", prompt=seat.prompt, reply=fenced(reply.text), problem=reply.detail or ""
    )
    chat = question.chat([{"role": "user", "content": prompt}]) or {}
    chat["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": question.schema}}
    return replace(round_, key=files.digest(prompt), seats=[Seat(seat.participant, prompt)], chat=chat)


def _fusion(members: list[Answer], judge: Answer | None, totals: Totals) -> Fusion:
    final = final_answer(members, judge)
    notes = notes_on(members, judge, lambda answer: answer.failure)
    if not final:
        return Fusion(None, False, members, judge, totals, notes)
    return Fusion(final.text, final is judge, members, judge, totals, notes, final.tool_call)


def final_answer(members: list[Answer], judge: Answer | None) -> Answer | None:
    """The judge's, or with no judge the lone survivor's."""
    return next((answer for answer in ([judge] if judge else members) if answer.status == "ok"), None)


def notes_on(members: list[Answer], judge: Answer | None, explain: Callable[[Answer], str | None]) -> list[str]:
    """Why it is not fused, and who is missing. `explain` gives the cause and the remedy of a failed call."""
    answers = [member for member in members if member.status == "ok"]
    notes = [f"{member.participant}: {explain(member)}" for member in members if member.reason]
    notes += [f"{member.stand_in} stood in for {member.participant}." for member in members if member.stand_in]
    if not answers:
        return ["Not fused: nobody answered.", *notes]
    if not judge:
        return [f"Not fused: only {listed([answers[0].stand_in or answers[0].participant])} answered.", *notes]
    if judge.reason:
        return [f"Not fused: the judge, {judge.participant}, failed: {explain(judge)}", *notes]
    if len(answers) < len(members):
        return [f"Fused from {len(answers)} of {len(members)} members.", *notes]
    return notes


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
        validate=question.validate_final,
    )


def _candidate(answer: Answer, names: list[str]) -> str:
    text = prompts.anonymous(answer.text, names).strip()
    return f"{text}\n\nIt proposes this call: {json.dumps(answer.tool_call)}".strip() if answer.tool_call else text
