"""The prompt templates, which live with the playbook."""

import re
from pathlib import Path
from string import Template

from fusion_pipe.files import Json
from fusion_pipe.replies import anonymous
from fusion_pipe.runs import Run

_PACKAGED = Path(__file__).with_name("skill")  # in a wheel; an editable install reads the checkout
SKILL_DIR = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[1] / "skills/fusion"


def roles() -> list[str]:
    return [path.stem for path in (SKILL_DIR / "prompts").glob("*.md")]


def render(role: str, **slots: str) -> str:
    return Template((SKILL_DIR / "prompts" / f"{role}.md").read_text("utf-8")).substitute(slots)


def unsigned(run: Run, status: Json, call: Json) -> str:
    """An answer without what would tell a reader who wrote it."""
    # Some CLIs cite absolute paths and some do not, which is a signature too.
    text = re.sub(rf"/[^\s`'\"(]{{0,300}}/{re.escape(status['id'])}(\.\w+)?/repo/", "", run.answer(call))
    return anonymous(text, [*status["roster"], *filter(None, [call.get("stand_in")])])
