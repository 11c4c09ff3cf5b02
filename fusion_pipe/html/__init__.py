"""The templates of everything that a browser shows. Every value in one is escaped."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fusion_pipe.html.text import code, direction, markdown, unfenced
from fusion_pipe.run import budget
from fusion_pipe.util.text import counted, plain

__all__ = ["markdown", "render"]


@cache
def _environment() -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    made = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    made.filters |= {"markdown": markdown, "code": code, "unfenced": unfenced, "direction": direction}
    made.filters |= {"money": budget.money, "counted": counted}
    return made


def render(name: str, **values: object) -> str:
    return plain(_environment().get_template(name).render(values)) + "\n"
