"""Fan, then judge. `ask`, the library, the server and `eval` all call `fuse`."""

import json
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from fusion_pipe.answer.panel import Panel, Template
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer, Fusion, Totals
from fusion_pipe.base import files
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import fenced, listed
from fusion_pipe.calling import replies
from fusion_pipe.calling.calls import Participant, Reply, Round, Seat, key_of
from fusion_pipe.play import admission, prompts
from fusion_pipe.settings.config import Config
from fusion_pipe.store import budget


class Desk(Protocol):
    """Where rounds are played: in a run's folder, or in memory."""

    reads: bool  # whether participants have a repo to read
    seed: int

    async def play(self, round_: Round) -> list[Reply]: ...

    def totals(self) -> Json: ...


async def fuse(question: Question, panel: Panel, desk: Desk, on_text: Callable[[str], object] | None = None) -> Fusion:
    said = zip(panel.members, await desk.play(asking(question, panel, desk.reads)), strict=True)
    members = [Answer.of(member, question.settle(reply, member)) for member, reply in said]
    answered = [member for member in members if member.status == "ok"]
    judge = None
    if len(answered) >= 2:
        able = (seat for seat, answer in zip(panel.members, members, strict=True) if answer.status == "ok")
        chosen = next(able) if panel.any_judge else panel.judge
        round_ = judging(question, answered, chosen, panel.template, desk.seed)
        # An agent asks for a tool in its text, which the listener must not take for the answer.
        heard = on_text if not question.tools or admission.chats(chosen) else None
        [verdict] = await desk.play(replace(round_, reads=desk.reads, on_text=heard))
        judge = Answer.of(chosen, question.settle(verdict, chosen))
    fused = bool(judge and judge.status == "ok")
    final = judge if fused else answered[0] if len(answered) == 1 else None
    return Fusion(
        answer=final.text if final else None,
        fused=fused,
        members=members,
        judge=judge,
        totals=Totals(**desk.totals()),
        notes=_notes(members, judge),
        tool_call=final.tool_call if final else None,
    )


def admit(question: Question, panel: Panel, config: Config) -> None:
    """The judge too, so that no member is paid for an answer that nobody can fuse."""
    round_, prompt = asking(question, panel, True), question.prompt(question.text)
    judges = [Seat(panel.judge, prompt)] if len(panel.members) > 1 else []
    admission.admit(round_.seats, round_, config)
    admission.admit(judges, Round("judge", "", judges), config)
    budget.require({"rounds": {}}, config.budget, [seat.participant.name for seat in (*round_.seats, *judges)])


def asking(question: Question, panel: Panel, reads: bool) -> Round:
    """Members get the question as it was asked."""
    prompt = question.prompt(question.text)
    return Round(
        "answer",
        key_of(prompt, panel.web_search),
        [Seat(member, prompt) for member in panel.members],
        {"panel": panel.name} if panel.name else {},
        panel.web_search,
        panel.quorum,
        panel.grace,
        reads,
        question.chat(question.messages),
    )


def judging(question: Question, answers: list[Answer], judge: Participant, template: Template, seed: int) -> Round:
    """The answers are unnamed, and in an order that differs from question to question."""
    names = [name for answer in answers for name in (answer.participant, answer.stand_in) if name]
    texts = sorted(_candidate(answer, names) for answer in answers)
    random.Random(f"{seed} {files.sha256(question.text)}").shuffle(texts)
    shown = "\n\n".join(f"### Candidate {number}\n\n{fenced(text)}" for number, text in enumerate(texts, 1))
    prompt = prompts.render("judge", instructions=template.text, question=fenced(question.text), answers=shown)
    return Round(
        "judge",
        files.digest([judge.name, prompt]),
        [Seat(judge, question.prompt(prompt))],
        {"aside": True, "template": template.name},
        chat=question.chat([{"role": "user", "content": prompt}]),
    )


def _candidate(answer: Answer, names: list[str]) -> str:
    text = replies.anonymous(replies.after_thoughts(answer.text), names).strip()
    return f"{text}\n\nIt proposes this call: {json.dumps(answer.tool_call)}".strip() if answer.tool_call else text


def _notes(members: list[Answer], judge: Answer | None) -> list[str]:
    answered = [member.stand_in or member.participant for member in members if member.status == "ok"]
    notes = [f"{member.participant}: {member.failure}" for member in members if member.failure]
    notes += [f"{member.stand_in} stood in for {member.participant}." for member in members if member.stand_in]
    if judge and judge.failure:
        return [f"Not fused: the judge, {judge.participant}, failed: {judge.failure}", *notes]
    if not judge:
        return [f"Not fused: only {listed(answered)} answered." if answered else "Not fused: nobody answered.", *notes]
    return [f"Fused from {len(answered)} of {len(members)} members."] * (len(answered) < len(members)) + notes
