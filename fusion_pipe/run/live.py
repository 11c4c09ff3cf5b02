"""The table that a terminal shows while a run is calling. It is drawn from the run's files, by whoever watches."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from fusion_pipe.errors import FusionError
from fusion_pipe.run import Run, budget, report
from fusion_pipe.run.status import CallRecord, Status
from fusion_pipe.util.text import one_line

_WIDE = 76  # columns
_COLOURS = {"running": "yellow", "ok": "green"}


@contextmanager
def showing(run: Run, ends_with_block: bool = False) -> Iterator[None]:
    """The rounds of the latest command."""
    console, unfinished = Console(stderr=True), "working"
    live = Live(get_renderable=lambda: _table(run, console.width, unfinished), console=console, redirect_stdout=False)
    live.start(refresh=True)
    try:
        yield
    finally:
        unfinished = "cancelled" if ends_with_block else unfinished
        with suppress(OSError):  # a closed terminal must not cost a paid call
            live.stop()


def _table(run: Run, width: int, unfinished: str) -> Table:
    # Short of the edge, or the ^C that a terminal echoes would start a new line.
    table, is_wide = Table(box=None, pad_edge=False, expand=True, width=min(width - 3, 120)), width >= _WIDE
    with suppress(FusionError, OSError):  # the round itself reports a run that has gone
        status = run.load()
        table.add_column(", ".join(status.latest), no_wrap=True, max_width=width // 3)
        table.add_column("state", no_wrap=True)
        for title in ("time", "tokens", "cost") if is_wide else ("time",):
            table.add_column(title, no_wrap=True, justify="right")
        table.add_column("reading" if is_wide else "", no_wrap=True, ratio=1, style="dim")
        reading = _activity(run, status)
        for call in (call for name in status.latest for call in status.rounds[name].latest_calls()):
            table.add_row(*_row(call, reading.get(call.seat, ""), unfinished, is_wide))
    return table


def _activity(run: Run, status: Status) -> dict[str, str]:
    reading: dict[str, str] = {}
    for key in status.running:
        with suppress(FileNotFoundError):
            reading |= json.loads((run.runner_folder(key) / report.ACTIVITY).read_bytes())
    return reading


def _row(call: CallRecord, reading: str, unfinished: str, is_wide: bool) -> list[Text]:
    if call.status == "running":
        state, seconds = unfinished, time.time() - call.began if call.began else None
        rest = ["", "", one_line(reading)] if is_wide else [one_line(reading)]
    else:
        state, seconds = call.reason or "answered", call.seconds
        tokens = f"{call.tokens.input + call.tokens.output:,}" if call.tokens else ""
        cost = "" if call.cost is None else budget.money(call.cost)
        rest = [tokens or "?", cost or "?", ""] if is_wide else [f"{tokens} {cost}".strip()]
    elapsed = "" if seconds is None else "{}:{:02}".format(*divmod(int(seconds), 60))
    return [Text(one_line(call.author)), Text(state, _COLOURS.get(call.status, "red")), *map(Text, [elapsed, *rest])]
