"""Keeping text as text: in a terminal, in Markdown and in a file name."""

import json
import re
import sys
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import count

import msgspec

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NAME_BYTES = 100  # two slugs and "-on-" must fit a file name


def plain(text: str) -> str:
    """Without terminal escapes, control characters or anything that UTF-8 cannot hold."""
    return _CONTROLS.sub("\ufffd", _ESCAPES.sub("", text.replace("\r\n", "\n")))


def one_line(text: str, limit: int = 300) -> str:
    line = " ".join(plain(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def listed(names: Iterable[str], most: int = 5) -> str:
    shown = [one_line(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def counted(number: int, noun: str) -> str:
    plural = re.sub("y$", "ie", noun) + "s"
    return f"{number} {noun if number == 1 else plural}"


def columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def fenced(text: str, language: str = "text") -> str:
    """A code block that nothing inside can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def slug(name: str) -> str:
    safe = re.sub(r"[\x00-\x20/:\\\x7f-\x9f\ud800-\udfff]|^\.", "_", name.replace("#", "-"))
    return safe.encode()[:_NAME_BYTES].decode(errors="ignore") or "_"


def unique(name: str, taken: Iterable[str]) -> str:
    """`name`, or `name-2` and so on: free even on a disk that ignores case and Unicode form."""
    used = set(map(_folded, taken))
    free, numbers = name, count(2)
    while _folded(free) in used:
        free = f"{name}-{next(numbers)}"
    return free


@lru_cache(4096)
def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def say(as_json: bool, facts: object, *lines: str) -> None:
    """A command's result."""
    print(json.dumps(msgspec.to_builtins(facts)) if as_json else plain("\n".join(lines)), flush=True)


def note(message: str) -> None:
    """Progress and warnings. A closed terminal must not cost a paid call."""
    try:
        print(plain(message), file=sys.stderr, flush=True)
    except OSError:
        return
