"""Reading what a model wrote: its ending, whether it is an answer at all, and who it says it is."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from fusion_pipe.calling.failures import classify

ENDINGS = {
    "cross": ("VERDICT", ("verified", "issues-found", "blocked")),
    "spike": ("VERDICT", ("confirmed", "refuted", "inconclusive")),
    "vote": ("VOTE", ("accept", "object", "abstain")),
    "rebuttal": ("VERDICT", ("stands", "withdrawn", "blocked")),
    "judge": ("WINNER", ("first", "second", "tie")),
    "grade": ("GRADE", ("correct", "incorrect")),
}
REVIEW_ROLES = ("review", "adversarial")
FREE_ROLES = ("answer", "judge")  # any text may be the answer, since the user's question sets its form
ENDINGS["selftest"] = ENDINGS["spike"]
MISSING = "missing"

_YES = ("accept", "verified", "confirmed", "correct")
_HEDGE = re.compile(r"\b(if|unless|provided|once|after|but|except|only|pending|assuming|conditional\w*|subject)\b|\?")
_CONDITION = re.compile(r"would accept if\s*:\s*(?!n/?a\b|none\b|nothing\b|not applicable|already|as is)\w")
_BLOCK = re.compile(r"^[ \t]*\{(?=\s*[\"'])", re.M)
_FENCE = re.compile(r" {0,3}(?:(?:[-*+]|\d+[.)]) )?(`{3,}|~{3,})(.*)")
_DECORATION = re.compile(r"[*_`]+|</?(?:b|strong|em)>|[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]")


def verdict(text: str, role: str) -> str | None:
    """How a reply in this role ends, or None if the role asks for no ending."""
    if role not in REVIEW_ROLES:
        return ending(text, role) if role in ENDINGS else None
    if (block := review_block(text)) is None:
        return MISSING
    nothing_read = block.get("not_covered") and not (block.get("covered") or block["findings"])
    return "abstain" if nothing_read or str(block.get("abstain")).lower() not in ("none", "false", "") else "reviewed"


def review_block(text: str) -> dict[str, Any] | None:
    """The last JSON block of findings that is not a quotation. An earlier one is no substitute for a broken one."""
    own = "\n".join(_own_lines(text, code=("", "json", "jsonc")))
    decoder, found, position, raised = json.JSONDecoder(strict=False), None, 0, set[str]()
    while start := _BLOCK.search(own, position):
        try:
            parsed, position = decoder.raw_decode(own, start.end() - 1)
        except json.JSONDecodeError as error:
            found, position = None, max(error.pos, start.end())
        except (ValueError, RecursionError):
            return None
        else:
            block = {key.lower(): value for key, value in parsed.items()}
            if "findings" in block:
                found = block if isinstance(block["findings"], list) else None
                raised.update(map(repr, found["findings"]) if found else ())
    if not found or (raised and not found["findings"]):  # findings and then none is unclear, and never "no findings"
        return None
    return found | {"superseded": len(raised - {*map(repr, found["findings"])})}


def ending(text: str, role: str) -> str:
    """The value on the last ending line that is not a quotation. Anything unclear is MISSING."""
    tag, values = ENDINGS[role]
    lines = [_DECORATION.sub(" ", line).lower().strip() for line in _own_lines(text)]
    label = re.compile(
        rf"(?:[#+-]+\s*|\d+[.)]\s*)*?(?:(?:my|final)\s+){{0,2}}{tag.lower()}\s*(?:[:\uff1a\u2013\u2014]|- )\s*(.*)"
    )
    for index in reversed(range(len(lines))):
        if match := label.fullmatch(lines[index].lstrip("#+- ")):
            after = lines[index + 1 :]
            value = _value(match[1] or "".join(after[:1]), values)
            return MISSING if value == "accept" and any(map(_CONDITION.search, after)) else value
    return MISSING


def _value(said: str, values: tuple[str, ...]) -> str:
    for value in values:
        if match := re.fullmatch(value.replace("-", "[- ]") + r"\s*(?:$|[.!,;:(\u2013\u2014]|- )(.*)", said):
            others = [other for other in values if re.search(rf"\b{other}\b", match[1]) and other != value]
            doubtful = (others or _HEDGE.search(match[1])) if value in _YES else len(others) == len(values) - 1
            return MISSING if doubtful else value
    return MISSING


def after_thoughts(text: str) -> str:
    """Some servers leave a reasoning model's thoughts in front of its answer."""
    return text.partition("</think>")[2] if text.lstrip().startswith("<think>") else text


def _own_lines(text: str, code: tuple[str, ...] = ()) -> Iterator[str]:
    """Lines outside block quotes, a reasoning model's thoughts, and code blocks in any language but `code`."""
    fence, wanted = "", True
    for line in after_thoughts(text).split("\n"):
        mark = _FENCE.match(line)
        if fence and mark and mark[1].startswith(fence) and not mark[2].strip():
            fence, wanted = "", True
        elif not fence and mark and "`" not in mark[2]:
            fence, wanted = mark[1], mark[2].strip().lower() in code
        elif (
            wanted
            and line.strip()
            and not line.lstrip().startswith(">")
            and (code or not line.startswith(("    ", "\t")))
        ):
            yield line


_INTENT = re.compile(
    r"\b(?:let me|let's|i'll|i will|i'm going to|i am going to|i need to|i'm|i am)"
    r"(?: (?:now|first|just|also|quickly|go))* "
    r"(?:take a|have a|look|check|read|start|begin|explor|examin|inspect|search|investigat|review|analy[sz]|open|"
    r"scan|trac|verify|see|find|dig|gather|think|run)",
    re.I,
)
_ERROR_TEXT = re.compile(
    r"""\W*(?:(?:api|fatal|execution|authentication)\ ?error\b(?=:|\W*$|\ \d)|error(?::|\ \d{3}\b|\W*$)|fatal:
      |traceback\ \(most|error"\s*:|type":\s*"error"|not\ logged\ in\W*(?:$|please)|please\ (?:run\ /login|log\ ?in)
      |invalid\ api\ key\W*(?:$|fix|please)|(?:your\ )?credit\ balance\ is\ too\ low
      |you.?(?:ve|\ have)?\ (?:hit|reached|exceeded)\ your\b.{0,30}(?:limit|quota)
      |(?:claude\ ai\ )?(?:usage\ limit|rate\ limit|quota)\ (?:exceeded|reached)
      |[45]\d\d\ (?:unauthorized|too\ many|internal)
    )""",
    re.I | re.X,
)


def non_answer(text: str, free: bool = False) -> str | None:
    """Why a reply that its program called a success is none. A `free` one may be "[]", or quote an error."""
    text = after_thoughts(text).strip()
    if not (text if free else any(character.isalnum() for character in text)):
        return "empty"
    if len(text) < 1000 and _ERROR_TEXT.match(text) and not re.search('VOTE|VERDICT|WINNER|"findings"', text):
        return "error_text" if not free or classify(text) != "failed" or re.match(r"(?i)api ?error", text) else None
    if len(text) < 300 and _INTENT.search((sentences := re.split(r"(?<=[.!?])\s+|\n", text))[-1]):
        if free:
            return "narration" if all(map(_INTENT.match, sentences)) and not re.search(r"[:=] ?\w", text) else None
        return None if re.search(r"VOTE|VERDICT|WINNER|findings|^\s*(\d+[.)]|#)", text, re.M | re.I) else "narration"
    return None


def with_relative_paths(text: str) -> str:
    """Without the place of the frozen copy."""
    return re.sub(r"/[^\s`'\"(]{0,300}/\d{19}-[0-9a-f]{16}(\.\w+)?/repo/", "", text) if "/repo/" in text else text


_MODELS = ("claude", "codex", "chatgpt", "gpt", "deepseek", "gemini", "grok", "qwen", "opencode", "smollm")
_MAKERS = "anthropic|openai|google|deepseek|xai|alibaba"


def anonymous(text: str, names: Iterable[str]) -> str:
    """Hide an author's mentions of itself. Other mentions stay: the task may be about these very tools."""
    text = with_relative_paths(text)  # some CLIs cite absolute ones and some do not, which is a signature too
    known = "|".join(re.escape(name) for name in sorted({*names, *_MODELS}, key=len, reverse=True))
    name = rf"(?:(?:{_MAKERS})(?:'s)? )?(?:{known})(?:[- ](?:code|opus|sonnet|haiku|fable|v?\d[\w.-]*(?<!\.)))*(?!\w)"
    for pattern in (
        rf"(\b(?:I am|I['\u2019]m|my name is|(?:written|drafted|generated|prepared|plan|draft) by) ){name}",
        rf"(\b(?:as|this is|I,) ){name}(?=,| I\b| here)",
        rf"^([#*_ ]{{0,9}}(?:(?:author|by|from|model|signed)[*_]*: ?[*_ ]*|[\u2013\u2014] ?|-- ?)){name}(?=[*_. ]*$)",
        rf"^(#+ ){name}(?=['\u2019]s (?:plan|draft))",
        rf"((?:\b(?:model|assistant|AI)|\[author\]),? (?:made|built|trained|created|developed) by )(?:{_MAKERS})\b",
    ):
        text = re.sub(pattern, r"\1[author]", text, flags=re.I | re.M)
    return text
