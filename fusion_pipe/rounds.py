"""Playing a round: calling, at once, those of its seats that have no answer yet, and storing each reply as it ends."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

import anyio

from fusion_pipe import adapter, admission, budget, copies, files, ledger
from fusion_pipe.calls import Call, Participant, Pool, Reply
from fusion_pipe.config import Config
from fusion_pipe.drift import refresh_drift
from fusion_pipe.errors import RUNNING, FusionError
from fusion_pipe.ledger import Round, Seat
from fusion_pipe.providers import provider
from fusion_pipe.runs import Run, abandon
from fusion_pipe.text import note

Step = Callable[[], object]
_HEARTBEAT = 60


def play(run: Run, round_: Round, config: Config, announce: Step | None = None, after: Step | None = None) -> None:
    """With `announce`, the round is detached. `after` runs before anyone can see that the round is over."""
    seats = ledger.unanswered(run.load(), round_)
    admission.admit(seats, round_, config)
    admission.warn(seats, round_)
    with runner(run) as token:
        name, pending = ledger.open_round(run, round_, token, config.budget)
        if pending and announce:
            detach(run, announce)
        if pending:
            _Table(run, round_, config, name, token, pending).play()
        if after:
            after()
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


def detach(run: Run, announce: Step) -> None:
    """This process announces the round and exits 4. A child returns, and plays on."""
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
    round: Round
    config: Config
    name: str
    token: str
    pending: dict[str, Seat]  # by the name of the seat's file
    interrupted: bool = False
    errors: list[Exception] = field(default_factory=list)
    held: ExitStack = field(default_factory=ExitStack)
    pool: Pool = field(default_factory=Pool)

    def play(self) -> None:
        status = self.run.load()
        self.deadline = time.monotonic() + budget.seconds_left(status, self.config.budget)
        self.skipped = {
            call["seat"]
            for call in status["rounds"][self.name]["calls"]
            if not call.get("called", True) and call["status"] == "running"
        }
        note(f"{self.name}: calling {self._waiting()}")
        with self.held:
            self.copy = self.held.enter_context((copies.throwaway if self.round.is_spike else copies.frozen)(self.run))
            placed = {stem: self._place(stem, seat.participant) for stem, seat in self.pending.items()}
            ledger.note_prompts(self.run, self.name, placed)
            anyio.run(self._call_all, {stem: call for stem, (call, _) in placed.items()})
        with suppress(OSError):
            self.run.work.rmdir()
        if self.errors:
            raise self.errors[0]
        if self.interrupted:
            raise KeyboardInterrupt

    def _waiting(self) -> str:
        return ", ".join(seat.participant.name for seat in self.pending.values())

    def _place(self, stem: str, member: Participant) -> tuple[Call, list[str] | None]:
        prompt, copy = self.pending[stem].prompt, self.copy
        if provider(member.kind).own_copy or (self.round.is_spike and member is not self.pending[stem].participant):
            copy = self.held.enter_context(copies.throwaway(self.run))
        call, saw = admission.placed(admission.call_for(member, prompt, self.round, self.config), self.run, copy)
        work = self.run.work / files.digest([self.name, stem, prompt, member.name, member.model])[:16]
        return replace(call, work=work, pool=self.pool), saw

    async def _call_all(self, calls: dict[str, Call]) -> None:
        async with self.pool, anyio.create_task_group() as watchers:
            everyone = anyio.CancelScope()
            watchers.start_soon(self._watch_signals, everyone)
            watchers.start_soon(self._watch_run, everyone)
            with everyone:
                async with anyio.create_task_group() as callers:
                    for stem, call in calls.items():
                        callers.start_soon(self._fill_seat, stem, call)
            watchers.cancel_scope.cancel()

    async def _fill_seat(self, stem: str, call: Call) -> None:
        try:
            reply = await self._call(stem, call, stem in self.skipped)
            backup = call.participant.backup  # never for an unclear reply, which may have been a no
            if (
                reply.reason not in (None, "no_ending")
                and backup
                and not adapter.refusal(replace(call, participant=backup))
                and ledger.open_backup(self.run, self.name, stem, backup, self.config.budget)
            ):
                placed = self._place(stem, backup)
                ledger.note_prompts(self.run, self.name, {stem: placed})
                await self._call(stem, placed[0])
        except Exception as error:  # the others are paid for too, so they go on
            self.errors.append(error)
        del self.pending[stem]

    async def _call(self, stem: str, call: Call, skip: bool = False) -> Reply:
        left = self.deadline - time.monotonic()
        if skip:
            reply = Reply(reason="quota", detail=f"not called: {call.participant.quota} ran out earlier", called=False)
        else:
            reply = await adapter._run(replace(call, timeout=min(call.timeout, left)))
        if reply.reason == "timeout" and left < call.timeout:
            reply.failed("budget", "the run's seconds ran out")
        ledger.close_call(self.run, self.name, stem, reply)
        files.remove(call.work)
        took = f" in {reply.seconds:.0f} s" if reply.seconds is not None else ""
        note(f"{self.name}: {call.participant.name} {reply.reason or 'answered'}{took}")
        return reply

    async def _watch_signals(self, everyone: anyio.CancelScope) -> None:
        numbers = [signal.SIGINT, signal.SIGTERM]
        numbers += [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # nohup
        with anyio.open_signal_receiver(*numbers) as signals:
            async for _ in signals:
                self.interrupted = True
                everyone.cancel()

    async def _watch_run(self, everyone: anyio.CancelScope) -> None:
        """Obey `cancel`, stop if the run is deleted, and show signs of life."""
        folder, began, beats = self.run.runner(self.token), time.monotonic(), 1
        while folder.exists() and not (folder / "cancel").exists():
            with suppress(OSError):
                os.utime(folder)  # if we are killed, this says until when the run's seconds were counting
            await anyio.sleep(0.1)
            if time.monotonic() > began + beats * _HEARTBEAT:
                note(f"{self.name}: {beats} min, waiting for {self._waiting()}")
                beats += 1
        self.interrupted = True
        everyone.cancel()
