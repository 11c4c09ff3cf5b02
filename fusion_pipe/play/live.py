"""The table that a terminal shows while a run is calling. It is drawn from the run's files, by whoever watches."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import one_line
from fusion_pipe.store import budget, coverage
from fusion_pipe.store.runs import Run

if TYPE_CHECKING:
    from rich.table import Table

ACTIVITY = "activity.json"  # in a runner's folder: what each of its seats is reading
_HOSTS = ("CLAUDECODE", "CODEX_THREAD_ID", "AI_AGENT")  # some give a command a terminal, and pay for every frame
_WIDE = 76  # columns
_COLOURS = {"running": "yellow", "ok": "green"}


def is_watched() -> bool:
    terminal = bool(sys.stderr) and sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb"
    return terminal and not any(name in os.environ for name in _HOSTS)


@contextmanager
def showing(run: Run, rounds: list[str] | None = None) -> Iterator[None]:
    """Of these rounds, which end with the block; by default, of those of the latest command, which may go on."""
    from rich.console import Console
    from rich.live import Live

    console, unfinished = Console(stderr=True), "working"
    live = Live(
        get_renderable=lambda: _table(run, rounds, console.width, unfinished), console=console, redirect_stdout=False
    )
    live.start(refresh=True)
    try:
        yield
    finally:
        unfinished = "cancelled" if rounds else unfinished
        with suppress(OSError):  # a closed terminal must not cost a paid call
            live.stop()


def _table(run: Run, rounds: list[str] | None, width: int, unfinished: str) -> "Table":
    from rich.table import Table
    from rich.text import Text

    # Short of the edge, or the ^C that a terminal echoes would start a new line.
    table, wide = Table(box=None, pad_edge=False, expand=True, width=min(width - 3, 120)), width >= _WIDE
    with suppress(FusionError, OSError):  # the round itself reports a run that has gone
        status = run.load()
        names = rounds or status["latest"]
        table.add_column(", ".join(names), no_wrap=True, max_width=width // 3)
        for title in ("state", "time", *["tokens", "cost"] * wide):
            table.add_column(title, no_wrap=True, justify="left" if title == "state" else "right")
        table.add_column("reading" if wide else "", no_wrap=True, ratio=1, style="dim")
        for name in names:
            reading = _activity(run, status, name)
            for call in coverage.calls_of(status["rounds"][name]):
                who, state, elapsed, *spent = map(Text, _cells(call, unfinished))
                state.style = _COLOURS.get(call["status"], "red")
                doing = Text(one_line(reading.get(call["seat"], "")) * (call["status"] == "running"))
                ended = Text(" ".join(cell.plain for cell in spent if cell.plain != "?"))
                table.add_row(who, state, elapsed, *((*spent, doing) if wide else [doing or ended]))
    return table


def _activity(run: Run, status: Json, name: str) -> Json:
    for token in (token for token, playing in status["running"].items() if playing == name):
        with suppress(FileNotFoundError):
            return dict(json.loads((run.runner(token) / ACTIVITY).read_bytes()))
    return {}


def _cells(call: Json, unfinished: str) -> list[str]:
    who, running = one_line(coverage.answerer(call)), call["status"] == "running"
    seconds = time.time() - call.get("began", time.time()) if running else call["seconds"]
    elapsed = "" if seconds is None else "{}:{:02}".format(*divmod(int(seconds), 60))
    tokens = f"{sum(call['tokens'].values()):,}" if call["tokens"] else "?"
    cost = "?" if call["cost"] is None else budget.money(call["cost"])
    state = unfinished if running else call["reason"] or "answered"
    return [who, state, elapsed, *(("", "") if running else (tokens, cost))]
