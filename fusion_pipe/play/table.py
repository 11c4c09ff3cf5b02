"""A round while it is being played: calling, at once, the seats that have no answer, and storing each reply."""

import json
import os
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial

import anyio

from fusion_pipe import adapter
from fusion_pipe.base import files
from fusion_pipe.base.text import listed, note
from fusion_pipe.calling.calls import Call, Participant, Pool, Reply, Round
from fusion_pipe.frozen import copies
from fusion_pipe.frozen.drift import refresh_drift
from fusion_pipe.play import admission, live, seating
from fusion_pipe.providers import provider
from fusion_pipe.settings.config import Config
from fusion_pipe.store import budget, coverage, ledger
from fusion_pipe.store.runs import Run

_HEARTBEAT, _MOST_LINES = 60, 12
_BATCH_SECONDS = 0.0001  # for each seat


class Table:
    """Making one opens the round in the run."""

    def __init__(self, run: Run, round_: Round, config: Config, token: str) -> None:
        self.run, self.round, self.config, self.token = run, round_, config, token
        self.name, self.pending = ledger.open_round(run, round_, token, config.budget)  # by the seat's file name
        self.interrupted, self.errors, self.held = False, list[Exception](), ExitStack()
        self._ended, self._reading = dict[str, Reply](), dict[str, str]()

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
        self.watched = live.is_watched() and not self.round.on_text  # a table would draw over a streaming answer
        self._say(f"calling {self._waiting()}")
        with self.held:
            if self.watched:
                self.held.enter_context(live.showing(self.run, [self.name]))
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

    def _say(self, line: str) -> None:
        if not self.watched:
            note(f"{self.name}: {line}")

    def _waiting(self) -> str:
        return listed((seat.participant.name for seat in self.pending.values()), _MOST_LINES)

    def _place(self, stem: str, member: Participant) -> tuple[Call, list[str] | None]:
        prompt, copy = self.pending[stem].prompt, self.copy
        if provider(member.kind).own_copy or (self.round.is_spike and member is not self.pending[stem].participant):
            copy = self.held.enter_context(copies.throwaway(self.run))
        call = admission.call_for(member, prompt, self.round, self.config, self.pool)
        call, saw = admission.placed(call, self.run, copy)
        work = self.run.work / files.digest([self.name, stem, prompt, member.name, member.model])[:16]
        return replace(call, work=work, on_step=partial(self._reading.__setitem__, stem)), saw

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
            with suppress(OSError):  # then each is tried alone, so that one too large to store fails no other
                ledger.close_calls(self.run, self.name, self._ended)
                self._ended.clear()
        if self._ended.pop(stem, None):
            try:
                ledger.close_calls(self.run, self.name, {stem: reply})
            except OSError:
                adapter.set_aside(call, reply)
                raise
        files.remove(call.work)
        # Not in the middle of a streaming answer's last line.
        if not (call.on_text and reply.text) and len(self.placed) <= _MOST_LINES:
            outcome = f"gave no answer ({reply.reason})" if reply.reason else "answered"
            took = f" in {reply.seconds:.0f} s" if reply.seconds is not None else ""
            self._say(f"{call.participant.name} {outcome}{took}")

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
        shown: dict[str, str] = {}
        while folder.exists() and not (folder / "cancel").exists():
            with suppress(OSError):
                os.utime(folder)  # if we are killed, this says until when the run's seconds were counting
                if self._reading != shown:
                    files.write(folder / live.ACTIVITY, json.dumps(shown := dict(self._reading)))
            await anyio.sleep(0.1)
            if time.monotonic() > began + beats * _HEARTBEAT and not self.round.on_text:
                self._say(f"{beats} min, waiting for {self._waiting()}")
                beats += 1
        self.interrupted = True
        everyone.cancel()
