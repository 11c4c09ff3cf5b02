"""The prompt templates, which live with the playbook."""

from functools import cache
from pathlib import Path
from string import Template

from fusion_pipe.base.files import Json
from fusion_pipe.calling.replies import anonymous
from fusion_pipe.store.runs import Run

_PACKAGED = Path(__file__).parent.with_name("skill")  # in a wheel; an editable install reads the checkout
SKILL_DIR = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[2] / "skills/fusion"


def render(role: str, **slots: str) -> str:
    return _template(role).substitute(slots)


@cache
def _template(role: str) -> Template:
    return Template((SKILL_DIR / "prompts" / f"{role}.md").read_text("utf-8"))


def unsigned(run: Run, status: Json, call: Json) -> str:
    """An answer without what would tell a reader who wrote it."""
    return anonymous(run.answer(call), [*status["roster"], *filter(None, [call.get("stand_in")])])
