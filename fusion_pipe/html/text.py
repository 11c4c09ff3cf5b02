"""A model's text as HTML. It can neither run nor load anything, and code in it keeps its characters."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from types import FunctionType, ModuleType

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from fusion_pipe import prompts
from fusion_pipe.util.text import plain

_LONG_LINE, _LONG_CELL = 72, 40  # characters
_DUNDERS = {name.strip("_") for kind in (type, int, list, FunctionType, ModuleType) for name in dir(kind)}
_DUNDERS |= {"all", "file", "future", "main", "path", "pycache", "slots", "version", "enter", "exit", "next", "set"}
_DUNDERS |= {"aenter", "aexit", "aiter", "anext", "await", "del", "cause", "getattr", "tablename", "tests", "proto"}


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Anything else is a file that the reader does not have, or code such as `handlers[name](request)`."""
        return url.lower().startswith(("http://", "https://", "mailto:"))


# Escapes, entities and link definitions would each drop characters from code that has no backticks around it.
_PARSER = _Parser("commonmark", {"html": False, "breaks": True})
_PARSER.enable(["table", "strikethrough"]).disable(["image", "escape", "entity", "reference"])


def markdown(text: str) -> Markup:
    tokens = _PARSER.parse(prompts.with_relative_paths(plain(text)))
    _set_directions(tokens)
    for cell, content in pairwise(tokens):
        if cell.type in ("td_open", "th_open") and len(content.content) > _LONG_CELL:
            cell.attrSet("class", "long")
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):  # below the page's own, so that none can pass for one
            token.tag = f"h{min(6, int(token.tag[1]) + 3)}"
        elif token.type in ("fence", "code_block"):
            token.type, token.content = "html_block", f"{code(token.content)}\n"
        elif token.children:
            _undo_false_emphasis(token.children)
    rendered = _PARSER.renderer.render(tokens, _PARSER.options, {})
    return Markup(rendered.replace("<table", '<div class="scroll"><table').replace("</table>", "</table></div>"))


def code(text: object) -> Markup:
    """Exactly as it is. A long line gets an element of its own, so that a mark can show where it has to wrap."""
    lines = str(text).replace("\r\n", "\n").split("\n")
    long = Markup('<span class="long">{}</span>')
    shown = (long.format(line) if len(line.expandtabs(4)) > _LONG_LINE else escape(line) for line in lines)
    return Markup("<pre><code>{}</code></pre>").format(Markup("\n").join(shown))


def unfenced(text: str) -> str:
    """The content, if the whole text is one fenced block."""
    tokens = _PARSER.parse(text)
    return tokens[0].content if [token.type for token in tokens] == ["fence"] else text


def direction(text: str) -> str:
    """That of most of its words. A browser goes by the first letter, which may be that of a Latin name."""
    classes = [unicodedata.bidirectional(word[0]) for word in re.findall(r"[^\W\d_]\S*", re.sub("`.*?`", "", text))]
    right_to_left = classes.count("R") + classes.count("AL")
    return "rtl" if right_to_left and right_to_left >= classes.count("L") else "ltr"


def _set_directions(tokens: list[Token]) -> None:
    if all(direction(token.content) == "ltr" for token in tokens if token.type == "inline"):
        return
    open_blocks: list[tuple[Token, list[str]]] = []
    for token in tokens:
        if token.nesting == 1:
            open_blocks.append((token, []))
        elif token.nesting == -1:
            block, texts = open_blocks.pop()
            block.attrSet("dir", direction("\n".join(texts)))
        elif token.type == "inline":
            for _, texts in open_blocks:
                texts.append(token.content)


def _undo_false_emphasis(tokens: list[Token]) -> None:
    """Give back the marks that Markdown took from `w*h*d`, `src/*.py, tests/*.py` or `__init__.py`."""
    for start, end in _emphases(tokens):
        before = tokens[start - 1].content[-1:] if start else ""
        inside = "".join(token.content for token in tokens[start:end])
        after = tokens[end + 1].content if end + 1 < len(tokens) else ""
        if _is_code(tokens[start].markup, before, inside, after):
            for mark in (tokens[start], tokens[end]):
                mark.type, mark.content = "text", mark.markup


def _emphases(tokens: list[Token]) -> Iterator[tuple[int, int]]:
    starts = []
    for index, token in enumerate(tokens):
        if token.type in ("em_open", "strong_open"):
            starts.append(index)
        elif token.type in ("em_close", "strong_close"):
            yield starts.pop(), index


def _is_code(mark: str, before: str, inside: str, after: str) -> bool:
    if re.match(r"[\w)\]/\\.]", before, re.ASCII):  # in the middle of a product, a path or a pattern
        return True
    if mark == "*":
        return inside.endswith("/")
    is_name = mark == "__" and inside.isidentifier()
    return is_name and (inside in _DUNDERS or "_" in inside or bool(re.match(r"\.\w|[(/\[]| ?=", after)))
