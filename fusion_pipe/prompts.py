"""The prompt templates, which live with the playbook, and hiding who wrote what a prompt quotes."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from string import Template

from fusion_pipe.endings import lines_of
from fusion_pipe.util.files import sha256

_PACKAGED = Path(__file__).with_name("skill")  # in a wheel; an editable install reads the checkout
SKILL_DIR = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[1] / "skills/fusion"
_MODELS = ("claude", "codex", "chatgpt", "gpt", "deepseek", "gemini", "grok", "qwen", "opencode", "smollm")
_MAKERS = "anthropic|openai|google|deepseek|xai|alibaba"


def render(name: str, /, **slots: str) -> str:
    return _template(name).substitute(slots)


@cache
def _template(name: str) -> Template:
    return Template((SKILL_DIR / "prompts" / f"{name}.md").read_text("utf-8"))


def key_of(prompt: str, web_search: bool) -> str:
    """For a round that asks everyone the same. `fan` and `ask` must agree on it, or a repeat would be bought again."""
    return sha256(prompt + "\0web" if web_search else prompt)


def task_in(brief: str) -> str:
    return brief.partition("\n## Files\n")[0].removeprefix("# Brief\n\n## Task")


def with_relative_paths(text: str) -> str:
    """Without the place of the frozen copy."""
    return re.sub(r"/[^\s`'\"(]{0,300}/\d{19}-[0-9a-f]{16}(\.\w+)?/repo/", "", text) if "/repo/" in text else text


def anonymous(text: str, names: Iterable[str]) -> str:
    """Hide where an author speaks of itself or signs. Code, quotations and all other mentions stay as they are."""
    known = "|".join(re.escape(name) for name in sorted({*names, *_MODELS}, key=len, reverse=True))
    name = rf"(?:(?:{_MAKERS})(?:'s)? )?(?:{known})(?:[- ](?:code|opus|sonnet|haiku|fable|v?\d[\w.-]*(?<!\.)))*(?!\w)"
    maker = rf"(?:,? an? [\w ]{{0,30}}(?:made|built|trained|created|developed) by (?:{_MAKERS})\b)?"
    introduction = rf"(?<![\"'`\u201c])\b(I am |I['\u2019]m |my name is |as (?={name},? I\b)){name}{maker}"
    signature = rf"^([*_ ]*(?:(?:author|signed)[*_]*: ?[*_ ]*|[\u2013\u2014] ?|-- ?)){name}(?=[*_. ]*$)"
    # Some CLIs cite absolute paths and some do not, which would tell them apart too.
    text = with_relative_paths(text)
    lines, last_start = [], text.rstrip().rfind("\n") + 1
    for line in lines_of(text):
        shown = line.text if line.is_quotation else re.sub(introduction, r"\1[author]", line.text, flags=re.I)
        if line.start in (0, last_start) and not line.is_quotation:
            shown = re.sub(signature, r"\1[author]", shown, flags=re.I)
        lines.append(shown)
    return "\n".join(lines)
