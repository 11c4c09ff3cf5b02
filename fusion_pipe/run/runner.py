"""A command's hold on a run while it plays rounds there: in the foreground or detached, and open to `cancel`."""

import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import anyio

from fusion_pipe import rounds
from fusion_pipe.config import Config
from fusion_pipe.errors import FusionError
from fusion_pipe.model import Round, Seat
from fusion_pipe.providers import provider
from fusion_pipe.run import REPORTS, Run, abandon, detach, report
from fusion_pipe.run.store import RunStore, unanswered
from fusion_pipe.util import files
from fusion_pipe.util.text import note
from fusion_pipe.workspace import refresh_drift
lazy from fusion_pipe.run import live

_HEARTBEAT = 60


@contextmanager
def holding(run: Run, config: Config) -> Iterator[RunStore]:
    """Others can see that the command is alive. However the block ends, no call is left marked as running."""
    token, problem = os.urandom(8).hex(), None
    with files.locked(run.runner_folder(token)):
        try:
            yield RunStore(run, config, token)
        except (FusionError, OSError) as error:
            problem = str(error)
            raise
        finally:
            with suppress(OSError), run.edit() as status:
                abandon(status, token, "failed" if problem else "cancelled", problem)
            files.remove(run.runner_folder(token))


def play(store: RunStore, round_: Round) -> None:
    if begin(store, round_):
        supervise(store, lambda: rounds.play(round_, store), shows_table=True)
    else:
        refresh_drift(store.run)


def begin(store: RunStore, round_: Round) -> bool:
    """Admit and open a command's first round. Returns whether anyone is to be called."""
    seats = unanswered(store.status, round_)
    rounds.admit(round_, seats, store.config)
    warn(round_, seats)
    store.open(round_)
    return bool(seats)


def end_with_aggregate(store: RunStore, blind: bool) -> None:
    """Collect, and let go of the run, in one step: whoever waits for the run then finds the aggregate."""
    path = store.run.path / REPORTS["aggregate"]
    with store.run.edit() as status:
        abandon(status, store.token, "cancelled")
        status.summarise()
        content = report.render(report.View(store.run, status, blind))
        files.write(path, content)
        status.aggregate = files.sha256(content)
        status.rounds[status.latest[-1]].report.append(f"aggregate: {path}")


def warn(round_: Round, seats: list[Seat]) -> None:
    """Say what was asked for that a participant cannot honour."""
    for member in dict.fromkeys(seat.participant for seat in seats):
        module = provider(member.kind)
        for option, wanted in (("max_tokens", member.max_tokens), ("web_search", round_.web_search)):
            if wanted and option not in module.options:
                note(f"{member.name} has no {option}, and goes without.")
        if round_.reads and (problem := module.why_unconfined()):
            note(f"{member.name} can read files outside its copy, as there is no sandbox around it: {problem}.")


def supervise[T](store: RunStore, work: Callable[[], Awaitable[T]], shows_table: bool) -> T:
    """Do the work until it ends, a signal comes or the run is cancelled. Then check the copy, and look for drift."""
    detach.leave_parent(store.run)
    with ThreadPoolExecutor() as thread, store.held:
        if shows_table and report.is_watched():
            store.held.enter_context(store.table).enter_context(live.showing(store.run, ends_with_block=True))
            store.is_quiet = True
        if waiting := store.waiting_for():
            store.say(f"{', '.join(store.status.latest)}: calling {waiting}")
        results = anyio.run(_until_stopped, store, work)
        drifting = thread.submit(refresh_drift, store.run)
    drifting.result()
    with suppress(OSError):
        store.run.work.rmdir()
    if not results:
        raise KeyboardInterrupt
    return results[0]


async def _until_stopped[T](store: RunStore, work: Callable[[], Awaitable[T]]) -> list[T]:
    """The work's result, or nothing if it was stopped."""
    results: list[T] = []
    failure: Exception | None = None
    async with store.pool, anyio.create_task_group() as group:
        group.start_soon(_stop_on_signal, group.cancel_scope)
        group.start_soon(_stop_on_cancel, store, group.cancel_scope)
        try:
            results.append(await work())
        except Exception as error:  # raised below, where no group wraps it
            failure = error
        group.cancel_scope.cancel()
    while isinstance(failure, ExceptionGroup):
        failure = failure.exceptions[0]
    if failure:
        raise failure
    return results


async def _stop_on_signal(scope: anyio.CancelScope) -> None:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    with anyio.open_signal_receiver(*numbers) as signals:
        async for _ in signals:
            scope.cancel()


async def _stop_on_cancel(store: RunStore, scope: anyio.CancelScope) -> None:
    """Obey `cancel`, stop if the run is deleted, and show signs of life."""
    folder, began, minutes = store.run.runner_folder(store.token), time.monotonic(), 1
    shown: dict[str, str] = {}
    while folder.exists() and not (folder / "cancel").exists():
        with suppress(OSError):
            os.utime(folder)  # if this process is killed, that time says until when the run's seconds were counting
            if store.reading != shown:
                shown = dict(store.reading)
                files.write_json(folder / report.ACTIVITY, shown)
        await anyio.sleep(0.1)
        if time.monotonic() > began + minutes * _HEARTBEAT and store.waiting_for():
            store.say(f"{minutes} min, waiting for {store.waiting_for()}")
            minutes += 1
    scope.cancel()
