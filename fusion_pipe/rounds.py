"""Playing a round: calling, at once, those of its seats that have no answer yet, and storing each reply as it ends."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from fusion_pipe import adapter, copies, files, host, ledger
from fusion_pipe.calls import Call
from fusion_pipe.config import Config
from fusion_pipe.drift import refresh_drift
from fusion_pipe.errors import RUNNING, FusionError
from fusion_pipe.failures import REMEDIES
from fusion_pipe.ledger import Round, Seat
from fusion_pipe.runs import Run, abandon
from fusion_pipe.text import note

_HEARTBEAT = 60


def admit(seats: list[Seat], config: Config, write: bool = False) -> None:
    """Refuse the whole round if any of its calls cannot work."""
    host.require_able()
    for seat in seats:
        if refused := adapter.refusal(_call(seat, config, write)):
            raise FusionError(f"{seat.participant.name}: {refused.detail}. {REMEDIES[refused.reason or 'failed']}")


def play(run: Run, round_: Round, config: Config, detach: Callable[[], object] | None = None) -> None:
    """With `detach`, this process calls it and exits as soon as the round is on file, and a child plays on."""
    admit(ledger.unanswered(run.load(), round_), config, round_.is_spike)
    with runner(run) as token:
        name, pending = ledger.open_round(run, round_, token)
        if pending and detach:
            _detach(run, detach)
        if pending:
            _play(_Table(run, name, token, pending), round_, config)
        refresh_drift(run)


@contextmanager
def runner(run: Run) -> Iterator[str]:
    """A token that others can see is alive. However the block ends, no call is left running under it."""
    token, problem = os.urandom(8).hex(), None
    with files.locked(run.runner(token)):
        try:
            yield token
        except (FusionError, OSError) as error:
            problem = str(error)
            raise
        finally:
            with suppress(OSError), run.edit() as status:
                abandon(status, token, "failed" if problem else "cancelled", problem)
            files.remove(run.runner(token))


def _call(seat: Seat, config: Config, write: bool) -> Call:
    nowhere, block = Path(os.devnull), config.secrets == "block"
    return Call(seat.participant, seat.prompt, nowhere, nowhere, config.timeout, write, block_secrets=block)


def _detach(run: Run, announce: Callable[[], object]) -> None:
    sys.stdout.flush()
    wait, ready = os.pipe()
    if os.fork():
        os.close(ready)
        os.read(wait, 1)  # until the child has left our session, which a host may kill as soon as we exit
        try:
            announce()
            sys.stdout.flush()
        finally:
            os._exit(RUNNING)
    os.setsid()
    log = os.open(run.path / ".log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for stream, target in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(target, stream)
    os.close(ready)


@dataclass
class _Table:
    """A round while it is being played."""

    run: Run
    name: str
    token: str
    pending: dict[str, Seat]  # by the name of the seat's file
    interrupted: bool = False
    errors: list[Exception] = field(default_factory=list)


def _play(table: _Table, round_: Round, config: Config) -> None:
    run = table.run
    note(f"{table.name}: calling {', '.join(seat.participant.name for seat in table.pending.values())}")
    with (copies.throwaway if round_.is_spike else copies.frozen)(run) as copy:
        hidden, calls = host.hidden_paths(run, copy), {}
        for stem, seat in table.pending.items():
            work = run.work / files.digest([table.name, stem, seat.prompt, seat.participant.model])[:16]
            calls[stem] = replace(_call(seat, config, round_.is_spike), repo=copy, work=work, hidden=hidden)
        anyio.run(_call_all, table, calls)
    with suppress(OSError):
        run.work.rmdir()
    if table.errors:
        raise table.errors[0]
    if table.interrupted:
        raise KeyboardInterrupt


async def _call_all(table: _Table, calls: dict[str, Call]) -> None:
    async with anyio.create_task_group() as watchers:
        everyone = anyio.CancelScope()
        watchers.start_soon(_watch_signals, table, everyone)
        watchers.start_soon(_watch_run, table, everyone)
        with everyone:
            async with anyio.create_task_group() as callers:
                for stem, call in calls.items():
                    callers.start_soon(_call_one, table, stem, call)
        watchers.cancel_scope.cancel()


async def _call_one(table: _Table, stem: str, call: Call) -> None:
    try:
        reply = await adapter._run(call)
        stored = ledger.close_call(table.run, table.name, stem, reply)
    except Exception as error:  # the others are paid for too, so they go on
        table.errors.append(error)
    else:
        files.remove(call.work)
        took = f" in {reply.seconds:.0f} s" if reply.seconds is not None else ""
        note(f"{table.name}: {call.participant.name} {stored['reason'] or 'answered'}{took}")
    del table.pending[stem]


async def _watch_signals(table: _Table, everyone: anyio.CancelScope) -> None:
    numbers = [signal.SIGINT, signal.SIGTERM]
    numbers += [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # nohup
    with anyio.open_signal_receiver(*numbers) as signals:
        async for _ in signals:
            table.interrupted = True
            everyone.cancel()


async def _watch_run(table: _Table, everyone: anyio.CancelScope) -> None:
    """Obey `cancel`, stop if the run is deleted, and show signs of life."""
    folder, began, beats = table.run.runner(table.token), time.monotonic(), 1
    while folder.exists() and not (folder / "cancel").exists():
        await anyio.sleep(0.1)
        if time.monotonic() > began + beats * _HEARTBEAT:
            waiting = ", ".join(seat.participant.name for seat in table.pending.values())
            note(f"{table.name}: {beats} min, waiting for {waiting}")
            beats += 1
    table.interrupted = True
    everyone.cancel()
