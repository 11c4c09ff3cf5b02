"""The templates of everything that a browser shows. Every value in one is escaped."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from fusion_pipe import prompts
from fusion_pipe.run import budget
from fusion_pipe.util.text import plain

# With no raw HTML and no images, a model's text can neither run nor load anything.
_MARKDOWN = (
    MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
)


def markdown(text: str) -> Markup:
    tokens = _MARKDOWN.parse(prompts.with_relative_paths(plain(text)))
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):  # below the page's own, so that none can pass for one
            token.tag = f"h{min(6, int(token.tag[1]) + 3)}"
        for inner in token.children or ():
            if inner.markup == "__":  # from a model, that is __init__.py far more often than bold
                inner.type, inner.content = "text", "__"
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))


@cache
def _environment() -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    made = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    made.filters |= {"markdown": markdown, "money": budget.money}
    return made


def render(name: str, **values: object) -> str:
    return plain(_environment().get_template(name).render(values)) + "\n"
