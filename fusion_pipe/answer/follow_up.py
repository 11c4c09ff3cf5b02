"""`ask --after`: a question that goes on from an earlier run's."""

from dataclasses import replace

from fusion_pipe import prompts
from fusion_pipe.answer import panel
from fusion_pipe.answer.panel import Choices, Panel
from fusion_pipe.answer.question import Question
from fusion_pipe.config import Config, roster
from fusion_pipe.errors import FusionError
from fusion_pipe.run import Run
from fusion_pipe.run.status import CallRecord, RoundRecord, Status
from fusion_pipe.util.text import fenced


def question_after(earlier: Run, asked: Question) -> Question:
    """The earlier brief already holds the exchanges before it, so no older run is needed."""
    earlier.require_idle()
    status = earlier.load()
    answer = earlier.unsigned(status, _final_answer(earlier, status))
    slots = {"earlier": earlier.brief(status).rstrip(), "answer": fenced(answer), "question": asked.text}
    return Question(prompts.render("parts/follow-up", **slots))


def panel_after(earlier: Run, settings: Config, choices: Choices) -> Panel:
    """The same members, judge and template, unless `choices` names others."""
    if not earlier.is_own:
        raise FusionError(f"{earlier.path} was not made here by you. Name the members with -m or --panel.")
    status = earlier.load()
    name, members = _answering(earlier, status).panel, roster.pinned(status.roster, settings)
    chosen = panel.seated(settings, name, members, choices)
    if not (judged := status.fused()):
        return chosen
    template = status.in_order()[-1][1].template
    judge = None if judged.participant == chosen.judge.name else judged.participant
    # A template from a file is kept by its name alone, and the panel's own may be that file.
    template = template if template in panel.templates() and template != chosen.template.name else None
    choices = replace(choices, judge=choices.judge or judge, template=choices.template or template)
    return panel.seated(settings, name, members, choices)


def _answering(earlier: Run, status: Status) -> RoundRecord:
    if not (name := status.roster_rounds().get("answer")):
        raise FusionError(f"{earlier.path} holds no question. Give --after the run of an earlier `ask`.")
    return status.rounds[name]


def _final_answer(earlier: Run, status: Status) -> CallRecord:
    answers = _answering(earlier, status).answers()
    if status.write_leak:
        raise FusionError(f"a participant wrote to the copy in {earlier.path}, so its answer is not safe. Ask anew.")
    if fused := status.fused():
        return fused
    if len(answers) == 1:
        return answers[0]
    remedy = (
        f"Fuse its answers first: fusion-pipe judge --run {earlier.path}" if answers else "Repeat that `ask` first."
    )
    raise FusionError(f"{earlier.path} has no answer to follow up. {remedy}")
