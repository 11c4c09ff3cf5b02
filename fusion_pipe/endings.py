"""Reading how a model's reply ends. A yes must be exact, last and alone; whatever is unclear is MISSING."""

import re
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from msgspec import Struct

MISSING = "missing"

_FENCE = re.compile(r" {0,3}(?:(?:[-*+]|\d+[.)]) )?(`{3,}|~{3,})(.*)")
_DECORATION = re.compile(r"[*_`\u2705\u2714\ufe0f\U0001f44d\u200b\ufeff]+|</?(?:b|strong|em)>")
_LIST_MARKS = re.compile(r"^(?:[#+\s-]+|\d+[.)])*+")
_THOUGHT_TAG = re.compile(r"<(/?)think(?:ing)?>", re.I)


class Ending(Protocol):
    @property
    def form(self) -> str:
        """What an author is asked for, when its reply was unclear."""

    def read(self, text: str) -> str:
        """The verdict, or MISSING."""

    def appears_in(self, text: str) -> bool:
        """Whether the text has any sign of this ending, clear or not."""


class Line(NamedTuple):
    text: str
    fence: str | None  # the info string of the code block that it is in
    block: int | None  # where that block starts
    start: int

    @property
    def is_block_quote(self) -> bool:
        return self.fence is None and self.text.lstrip().startswith(">")

    @property
    def is_marked_as_quotation(self) -> bool:
        return self.fence is not None or self.is_block_quote

    @property
    def is_quotation(self) -> bool:
        return self.is_marked_as_quotation or self.text.startswith(("    ", "\t"))


class LastLine(Struct, frozen=True):
    """An ending such as `VOTE: accept`."""

    label: str
    values: tuple[str, str, str] | tuple[str, str]  # the yes, the no, and any other
    other_words_for_no: str = "(?!)"  # a pattern
    condition: str = "(?!)"  # a pattern for a line that a reply with a yes must not have

    @property
    def form(self) -> str:
        return f"{self.label}: <{', '.join(self.values[:-1])} or {self.values[-1]}>"

    def appears_in(self, text: str) -> bool:
        return any(self._stated(_own_lines(text)))

    def read(self, text: str) -> str:
        yes, no = self.values[:2]
        own = _own_lines(text)
        stated = list(self._stated(own))
        if not stated:
            return no if own and self._is_plain_no(own[-1]) else MISSING
        values = [self._value(said) for said in stated]
        if values[-1] == no:
            return no
        # An indented line may be an item of a list, so it can raise a doubt, though it cannot give a verdict.
        unquoted = [_undecorated(line.text) for line in lines_of(text) if not line.is_marked_as_quotation]
        if len(set(values)) > 1 or any(map(self._may_say_no, unquoted)):
            return MISSING
        if values[-1] != yes:
            return values[-1]
        has_condition = any(re.search(self.condition, line) for line in unquoted)
        return yes if self._is_exact_and_last(text, own, stated) and not has_condition else MISSING

    def _is_plain_no(self, line: str) -> bool:
        word = f"(?:{self.other_words_for_no})"
        return bool(re.match(rf"i {word}\b|{word}(?:\W*$|\W\W| because)", line))

    def _may_say_no(self, line: str) -> bool:
        """Also where the no follows the label in some other form, as in `I vote to object` or in a table."""
        after_label = rf"\b{self.label.lower()}\b[^.]{{0,16}}\b{self.values[1]}\b"
        return self._is_plain_no(line) or bool(re.search(after_label, line) and not self._is_the_form(line))

    def _is_the_form(self, said: str) -> bool:
        """Whether it is the prompt's own line, repeated."""
        return all(re.search(rf"\b{value}", said) for value in self.values)

    def _is_exact_and_last(self, text: str, own: list[str], stated: list[str]) -> bool:
        last_line = next(line for line in reversed(text.split("\n")) if re.search(r"[^\s*_=`\u200b-]", line))
        is_last = _undecorated(last_line) == own[-1] and own[-1].endswith(stated[-1])
        return is_last and all(re.fullmatch(f"{self.values[0]} ?[.!]?", said) for said in stated)

    def _stated(self, own: list[str]) -> Iterator[str]:
        """What follows each label: on its own line, or on the next as under a heading."""
        label = re.compile(rf"(?:(?:my|final)\s+){{0,2}}{self.label.lower()}\s*(?:$|[:\uff1a\u2013\u2014]|- )\s*(.*)")
        for index, line in enumerate(own):
            if not (match := label.fullmatch(line)):
                continue
            below = own[index + 1] if index + 1 < len(own) else ""
            if match[1]:
                yield match[1]
            elif self._value(below) != MISSING:  # any other heading of that name only starts a section
                yield below

    def _value(self, said: str) -> str:
        if self._is_the_form(said):
            return MISSING
        for value in self.values:
            if re.match(value.replace("-", "[- ]") + r"\b", said):
                return value
        is_no = re.match(rf"(?:i )?(?:{self.other_words_for_no})\b", said.partition(",")[0])
        return self.values[1] if is_no else MISSING


_OTHER_WORDS_FOR_OBJECT = (
    r"object(?:ion(?=\W*$))?|reject(?:ed)?|against|oppose|veto|no(?=\W*$| because)|(?:do |can ?)?not accept"
)
_NOT_EMPTY = r"(?!\s*(?:n/a|none|-)\W*$)"
_CONDITIONS = (
    # The lines that the prompt asks of an objection.
    rf"^(?:axis|evidence)\s*:{_NOT_EMPTY}",
    rf"accept[ -](?:\w+ ){{0,3}}if\b(?:\s*:{_NOT_EMPTY}|(?!\s*:))",
    # A yes in a sentence of its own is no more allowed a rider than the last line is.
    r"(?:^|\bi (?:\w+ )?)accept\b(?!(?: (?:it|this|th(?:e|is) plan))?(?: as written)? ?(?:$|[.!]))",
)

VOTE = LastLine(
    "VOTE",
    ("accept", "object", "abstain"),
    other_words_for_no=_OTHER_WORDS_FOR_OBJECT,
    condition="|".join(_CONDITIONS),
)
CHECK = LastLine("VERDICT", ("verified", "issues-found", "blocked"))
EXPERIMENT = LastLine("VERDICT", ("confirmed", "refuted", "inconclusive"))
REBUTTAL = LastLine("VERDICT", ("withdrawn", "stands", "blocked"))
WINNER = LastLine("WINNER", ("tie", "first", "second"))
GRADE = LastLine("GRADE", ("correct", "incorrect"))


def concern(vote: str) -> str:
    """What an accepting voter still worries about: its RISK line, or with none all that it wrote."""
    is_ending = re.compile(r"(?:(?:my|final) )*(?:vote\W*)?(?:accept\W*)?").fullmatch
    lines = [line for line in lines_of(vote) if not (_undecorated(line.text) and is_ending(_undecorated(line.text)))]
    for index, line in enumerate(lines):
        if not line.is_marked_as_quotation and (label := re.match(r"(?i)[\W\d_]*risk[*_ ]*:[*_ ]*", line.text)):
            risk = "\n".join(rest.text for rest in lines[index:])[label.end() :].strip()
            return "" if re.fullmatch(r"none\W*", risk, re.I) else risk
    return "\n".join(line.text for line in lines).strip()


def lines_of(text: str) -> Iterator[Line]:
    """A fence's own marks count as lines of its block."""
    marks, info, block, start = "", "", 0, 0
    for line in text.split("\n"):
        fence = _FENCE.match(line)
        if not marks and fence and "`" not in fence[2]:
            marks, info, block, fence = fence[1], fence[2].strip(), start, None
        yield Line(line, info, block, start) if marks else Line(line, None, None, start)
        if marks and fence and fence[1].startswith(marks) and not fence[2].strip():
            marks = ""
        start += len(line) + 1


def _own_lines(text: str) -> list[str]:
    own = (_undecorated(line.text) for line in lines_of(text) if not line.is_quotation)
    return [line for line in own if line.strip("=")]


def _undecorated(line: str) -> str:
    return " ".join(_LIST_MARKS.sub("", _DECORATION.sub(" ", line)).lower().split())


def without_thoughts(text: str) -> str:
    """Some servers leave a reasoning model's thoughts in its reply, and some of those drop the opening tag."""
    if not _THOUGHT_TAG.search(text):
        return text
    kept: list[str] = []
    position, is_thinking, may_lack_opening = 0, False, True
    for line in lines_of(text):
        for tag in _THOUGHT_TAG.finditer(line.text):
            before, start = line.text[: tag.start()], line.start + tag.start()
            if tag[1] and (is_thinking or (may_lack_opening and not _is_mentioned(line, before))):
                position, is_thinking = line.start + tag.end(), False
            elif not (tag[1] or is_thinking or before.strip() or line.fence is not None):
                kept.append(text[position:start])
                position, is_thinking = start, True
            elif tag[1]:
                continue
            may_lack_opening = False
    # An opening tag that is never closed starts thoughts only at the very start of a reply.
    if is_thinking and not "".join(kept).strip():
        return ""
    return "".join([*kept, text[position:]]).lstrip("\n")


def _is_mentioned(line: Line, before: str) -> bool:
    """Whether a tag that follows `before` is part of some code, a string or a sentence."""
    in_string = before.count("`") % 2 or len(re.findall(r'(?<!\\)"', before)) % 2
    return bool(line.fence is not None or in_string or re.search(r"(?:[\w>,:] |['(/=])$", before[-2:]))
