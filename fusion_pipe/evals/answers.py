"""Asking for a final ANSWER: line, and reading what a reply states: from that line, or else from its prose."""

import re
from fractions import Fraction

from fusion_pipe import prompts
from fusion_pipe.evals import reading
from fusion_pipe.evals.datasets import Item

_FORMS = {"numeric": "the number alone", "multiple_choice": "the letter alone", "exact_match": "the answer alone"}


def question(item: Item) -> str:
    """What every system is asked."""
    return f"{item.prompt.rstrip()}\n\n{_request(item)}\n" if item.grader in _FORMS else item.prompt


def lacks_line(item: Item, text: str) -> bool:
    return item.grader in _FORMS and reading.answer_line(_own(item, text)) is None


def number(item: Item, text: str) -> Fraction | None:
    return reading.number(_conclusion(item, text))


def letter(item: Item, text: str) -> str | None:
    """An ANSWER: line may also give an option's text."""
    line = reading.answer_line(_own(item, text))
    options = re.findall(r"(?m)^\W*([A-J])[).:] +(.+)", item.prompt)
    named = (name for name, option in options if line and reading.normal(option) == reading.normal(line))
    return reading.letter(_conclusion(item, text)) or next(named, None)


def phrases(item: Item, text: str) -> list[str]:
    """The readings that may be the exact answer, the likeliest first."""
    own = _own(item, text)
    if line := reading.answer_line(own):
        return [reading.normal(line), reading.phrase(f"ANSWER: {line}")]
    return [reading.phrase(own), reading.normal(own)]


def stated(item: Item, text: str) -> object:
    """What a vote counts: two replies with the same value gave the same answer."""
    if item.grader == "numeric":
        return number(item, text)
    return letter(item, text) if item.grader == "multiple_choice" else phrases(item, text)[0]


def _request(item: Item) -> str:
    return prompts.render("parts/answer-line", form=_FORMS[item.grader]).strip()


def _own(item: Item, text: str) -> str:
    """Small models repeat what they were asked."""
    if item.grader not in _FORMS:
        return text
    return text.replace(_request(item), "").replace(_request(item).rpartition("\n")[2], "")


def _conclusion(item: Item, text: str) -> str:
    own = _own(item, text)
    return f"ANSWER: {line}" if (line := reading.answer_line(own)) else own
