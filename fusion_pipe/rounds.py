"""Playing a round: calling, at once, those of its seats that have no answer yet, and storing each reply as it ends."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import anyio

from fusion_pipe import adapter, admission, budget, copies, coverage, files, ledger, seating
from fusion_pipe.calls import Call, Participant, Pool, Reply, Round
from fusion_pipe.config import Config
from fusion_pipe.drift import refresh_drift
from fusion_pipe.errors import RUNNING, FusionError
from fusion_pipe.providers import provider
from fusion_pipe.runs import Run, abandon
from fusion_pipe.text import note

Step = Callable[[], object]
_HEARTBEAT = 60
_BATCH_SECONDS = 0.0001  # for each seat


def play(run: Run, round_: Round, config: Config, announce: Step | None = None, after: Step | None = None) -> None:
    """With `announce`, the round is detached. `after` runs before anyone can see that the round is over."""
    seats = ledger.unanswered(run.load(), round_)
    admission.admit(seats, round_, config)
    admission.warn(seats, round_)
    with runner(run) as token:
        table = Table(run, round_, config, token)
        if table.pending and announce:
            detach(run, announce)
        if table.pending:
            table.play()
        else:
            refresh_drift(run)
        if after:
            after()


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


class Table:
    """A round while it is being played. Making one opens the round in the run."""

    def __init__(self, run: Run, round_: Round, config: Config, token: str) -> None:
        self.run, self.round, self.config, self.token = run, round_, config, token
        self.name, self.pending = ledger.open_round(run, round_, token, config.budget)  # by the seat's file name
        self.interrupted, self.errors, self.held = False, list[Exception](), ExitStack()
        self._ended: dict[str, Reply] = {}

    def play(self) -> None:
        async def in_pool() -> None:
            async with self.pool:
                await self.call_all()

        with ThreadPoolExecutor() as thread, self.laid(Pool()):
            anyio.run(in_pool)
            drifting = thread.submit(refresh_drift, self.run)  # while leaving checks the copy
        drifting.result()

    @contextmanager
    def laid(self, pool: Pool) -> Iterator[None]:
        """With the copies built and the prompts stored, ready for `call_all`."""
        status, self.pool = self.run.load(), pool
        self.deadline = time.monotonic() + budget.seconds_left(status, self.config.budget)
        calls = coverage.calls_of(status["rounds"][self.name])
        self.skipped = {call["seat"] for call in calls if call["status"] == "running" and not call["called"]}
        self.answered = len(calls) - len(self.pending)
        note(f"{self.name}: calling {self._waiting()}")
        with self.held:
            self.copy = self.held.enter_context((copies.throwaway if self.round.is_spike else copies.frozen)(self.run))
            self.placed = {stem: self._place(stem, seat.participant) for stem, seat in self.pending.items()}
            ledger.note_prompts(self.run, self.name, self.placed)
            yield
        with suppress(OSError):
            self.run.work.rmdir()
        if self.errors:
            raise self.errors[0]
        if self.interrupted:
            raise KeyboardInterrupt

    async def call_all(self) -> None:
        async with anyio.create_task_group() as watchers:
            everyone = anyio.CancelScope()
            watchers.start_soon(self._watch_signals, everyone)
            watchers.start_soon(self._watch_run, everyone)
            with everyone:
                await seating.together(self.round, [*self.pending], self._fill_seat, self.answered)
            watchers.cancel_scope.cancel()
        for stem in () if self.interrupted else self.pending:
            await self._end(stem, self.placed[stem][0], seating.late(self.round))

    def _waiting(self) -> str:
        return ", ".join(seat.participant.name for seat in self.pending.values())

    def _place(self, stem: str, member: Participant) -> tuple[Call, list[str] | None]:
        prompt, copy = self.pending[stem].prompt, self.copy
        if provider(member.kind).own_copy or (self.round.is_spike and member is not self.pending[stem].participant):
            copy = self.held.enter_context(copies.throwaway(self.run))
        call = admission.call_for(member, prompt, self.round, self.config, self.pool)
        call, saw = admission.placed(call, self.run, copy)
        work = self.run.work / files.digest([self.name, stem, prompt, member.name, member.model])[:16]
        return replace(call, work=work), saw

    async def _fill_seat(self, stem: str) -> Reply:
        try:
            reply = await self._call(stem, stem in self.skipped)
            backup = seating.backup_for(self.placed[stem][0], reply)
            if backup and ledger.open_backup(self.run, self.name, stem, backup, self.config.budget):
                self.placed[stem] = self._place(stem, backup)
                ledger.note_prompts(self.run, self.name, {stem: self.placed[stem]})
                reply = await self._call(stem)
        except Exception as error:  # the others are paid for too, so they go on
            self.errors.append(error)
            reply = Reply(reason="failed")
        del self.pending[stem]
        return reply

    async def _call(self, stem: str, skip: bool = False) -> Reply:
        call = self.placed[stem][0]
        if skip:
            reply = Reply(reason="quota", detail=f"not called: {call.participant.quota} ran out earlier", called=False)
        else:
            reply = await seating.within(self.deadline - time.monotonic(), call, adapter._run)
        await self._end(stem, call, reply)
        return reply

    async def _end(self, stem: str, call: Call, reply: Reply) -> None:
        """Calls that end together are stored together: in a large round, rewriting the status is most of the work."""
        self._ended[stem] = reply
        with anyio.CancelScope(shield=True):
            await anyio.sleep(_BATCH_SECONDS * len(self.placed))
        if stem in self._ended:
            try:
                ledger.close_calls(self.run, self.name, self._ended)
            except Exception:
                del self._ended[stem]  # the others get a try of their own
                adapter.set_aside(call, reply)
                raise
            self._ended.clear()
        files.remove(call.work)
        if not (call.on_text and reply.text):  # or this would land in the middle of the answer's last line
            took = f" in {reply.seconds:.0f} s" if reply.seconds is not None else ""
            note(f"{self.name}: {call.participant.name} {reply.reason or 'answered'}{took}")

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
            if time.monotonic() > began + beats * _HEARTBEAT and not self.round.on_text:
                note(f"{self.name}: {beats} min, waiting for {self._waiting()}")
                beats += 1
        self.interrupted = True
        everyone.cancel()
