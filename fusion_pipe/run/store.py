"""The store that keeps a round's calls in a run's folder. Nothing that it has written is ever overwritten."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any

import anyio
from msgspec.structs import asdict, replace

from fusion_pipe import adapter
from fusion_pipe.config import Config
from fusion_pipe.endings import MISSING
from fusion_pipe.errors import RUNNING, FusionError
from fusion_pipe.model import HOST, Call, Outcome, Participant, Pool, Reply, Round, Seat, Workspace
from fusion_pipe.providers import process, provider
from fusion_pipe.run import Run, budget, now
from fusion_pipe.run.budget import Spending
from fusion_pipe.run.status import CallRecord, Member, RoundRecord, Status
from fusion_pipe.util import files, redact
from fusion_pipe.util.text import listed, note, slug, unique
from fusion_pipe.workspace import copies

_MOST_LINES = 12  # a larger round prints no line for each call
_BATCH_SECONDS = 0.0001  # for each seat


class RunStore:
    """A `rounds.CallStore`, for one command. Closing `held` checks the frozen copy and deletes the throwaway ones."""

    def __init__(self, run: Run, config: Config, token: str) -> None:
        self.run, self.config, self.token = run, config, token
        self.status, self.pool, self.held = run.load(), Pool(), ExitStack()
        self.seed = self.status.seed
        self.is_quiet = False
        self.table = ExitStack()  # closing it ends the live table, if there is one
        self.reading: dict[str, str] = {}  # by seat, the path or command of its agent's latest tool
        self._names: dict[tuple[str, str], str] = {}  # of the rounds that are open, by role and key
        self._stems: dict[tuple[str, Seat], str] = {}  # by round and seat, the name of its answer's file
        self._skipped: set[tuple[str, Seat]] = set()
        self._calls: dict[tuple[str, Seat], Call] = {}
        self._changes: list[Callable[[Status], None]] = []
        self._shared: Workspace | None = None

    def name_of(self, round_: Round) -> str:
        return self._names[round_.role.name, round_.key]

    def open(self, round_: Round) -> None:
        """Mark the seats that have no answer as running. Opening it again does nothing."""
        name = self._names.get((round_.role.name, round_.key))
        seats = [seat for seat in round_.seats if (name, seat) not in self._stems]
        if name and not seats:
            return
        with self.run.edit() as self.status:
            status = self.status
            name = status.round_name(round_.role, round_.key) or unique(round_.role.folder, status.rounds)
            self._require_free(name, round_)
            self._add_seats(name, round_, seats)
            status.latest = [*dict.fromkeys([*(status.latest if status.running else ()), name])]
            status.running[f"{self.token}.{name}"] = name
        self._names[round_.role.name, round_.key] = name

    def _add_seats(self, name: str, round_: Round, seats: list[Seat]) -> None:
        status = self.status
        pending = dict.fromkeys(unanswered(status, replace(round_, seats=seats)))
        skipped = {seat for seat in pending if is_exhausted(status, round_, seat.participant)}
        paid = [seat.participant.name for seat in pending if seat not in skipped and seat.participant.name != HOST]
        self.spending().require(paid)
        record = self._open_record(name, round_)
        if round_.role.counts_for_coverage:
            _pin(status.roster, [seat.participant for seat in pending])
        for seat in seats:
            self._stems[name, seat] = _file_stem(status, record, seat)
            if seat in pending:
                self._ask(record, self._stems[name, seat], seat, is_called=seat not in skipped)
        self._skipped |= {(name, seat) for seat in skipped}
        if paid:
            status.spans.setdefault(self.token, [time.time()])

    def _require_free(self, name: str, round_: Round) -> None:
        """One command at a time plays rounds in the frozen copy. Spikes have copies of their own."""
        for key, busy in self.status.running.items():
            is_independent = busy != name and (round_.role.writes or self.status.rounds[busy].role.writes)
            if not key.startswith(self.token) and not is_independent:
                raise FusionError(f"{busy} is still running. Wait with `status --wait`, or `cancel` it.", RUNNING)

    def _open_record(self, name: str, round_: Round) -> RoundRecord:
        status = self.status
        if name in self._names.values():
            return status.rounds[name]
        record = status.rounds.get(name) or RoundRecord(
            role_name=round_.role.name, key=round_.key, turn=0, asked=[], calls=[]
        )
        for call in record.answers():
            self.run.text(call)  # raises if it was changed since it was sealed
        kept = dict.fromkeys(call.seat for call in (*record.answers(), *record.unclear()))
        turn = max((other.turn for other in status.rounds.values()), default=0) + 1
        status.rounds[name] = replace(
            record, **asdict(round_.facts), turn=turn, asked=list(kept), report=[], failed=False
        )
        status.mode = round_.role.mode if round_.role.mode != "plan" else status.mode
        return status.rounds[name]

    def _ask(self, record: RoundRecord, stem: str, seat: Seat, is_called: bool) -> None:
        if stem not in record.asked:  # else it has an unclear reply, and is asked only for the ending
            record.asked.append(stem)
            record.calls.append(replace(_new_record(stem, seat, seat.participant), called=is_called))

    def lookup(self, round_: Round, seat: Seat) -> Reply | None:
        name = self.name_of(round_)
        calls = self._attempts(self.status, name, seat)
        if calls[-1].status == "ok":
            return Reply(**_outcome(calls[-1]), text=self.run.text(calls[-1]))
        if unclear := [call for call in calls if call.verdict == MISSING and call.partial]:
            return Reply(**_outcome(unclear[-1]), text="\n\n".join(self.run.text(call) for call in unclear))
        return None

    def spending(self) -> Spending:
        return self.status.spending(self.config.budget)

    def is_exhausted(self, round_: Round, seat: Seat, participant: Participant) -> bool:
        name = self.name_of(round_)
        if participant is seat.participant:
            return (name, seat) in self._skipped
        is_repeat = len(self._attempts(self.status, name, seat)) > 1
        return participant.quota in self.status.exhausted and (
            participant.quota == seat.participant.quota or not is_repeat
        )

    def shared_workspace(self) -> Workspace:
        if not self._shared:
            self._shared = copies.workspace(self.run, self.held.enter_context(copies.frozen(self.run)))
        return self._shared

    @asynccontextmanager
    async def started(self, round_: Round, seat: Seat, call: Call) -> AsyncIterator[Call]:
        name, participant = self.name_of(round_), call.participant
        stem, module = self._stems[name, seat], provider(participant.kind)
        if round_.role.writes or module.own_copy:
            workspace = copies.workspace(self.run, self.held.enter_context(copies.throwaway(self.run)))
        else:
            workspace = self.shared_workspace()
        work = self.run.work / files.digest([name, stem, call.prompt, participant.name, participant.model])[:16]
        call = replace(call, workspace=workspace, work=work, on_step=partial(self.reading.__setitem__, stem))
        if module.with_files:
            call = module.with_files(call, self.run.brief(self.status))
        self._calls[name, seat] = call
        secrets = adapter.secrets_of(call, {})
        sent = adapter.outgoing(call, secrets).prompt
        redacted = redact.marks_added(call.prompt, redact.redact(call.prompt, secrets, call.spared))
        sha256 = files.sha256(sent.encode(errors="replace"))
        prompt_file = f"prompts/{sha256[:16]}.md"
        if not (self.run.path / prompt_file).exists():
            files.write(self.run.path / prompt_file, sent)

        def record_start(status: Status) -> None:
            if self._attempts(status, name, seat)[-1].status != "running":
                status.rounds[name].calls.append(_new_record(stem, seat, participant))
                status.spans.setdefault(self.token, [time.time()])
            record = self._attempts(status, name, seat)[-1]
            record.prompt, record.prompt_sha256 = prompt_file, sha256
            record.saw, record.web_search = call.saw, call.web_search
            record.redacted = redacted

        record_start(self.status)  # so that the budget counts this call at once
        await self._commit(record_start)
        yield call

    async def finished(self, round_: Round, seat: Seat, reply: Reply) -> None:
        name = self.name_of(round_)
        stem, call = self._stems[name, seat], self._calls.pop((name, seat), None)
        raw = f"raw/{name}/{stem}.{len(self._attempts(self.status, name, seat))}"
        answer = f"{'spikes' if round_.role.writes else name}/{stem}.md"
        text_file = f"{raw}.txt" if reply.reason else answer
        try:
            for path, text in ((text_file, reply.text), (f"{raw}.out", reply.stdout), (f"{raw}.err", reply.stderr)):
                if text.strip():
                    files.write(self.run.path / path, text)
            await self._commit(partial(self._record_end, name, seat, reply, text_file))
        except OSError:
            if call:
                process.set_aside(call, reply)
            raise
        if call:
            files.remove(call.work)
        if not reply.reason and reply.called and round_.role.name not in ("spike", "selftest"):
            budget.remember_costs({reply.stand_in or seat.participant.name: reply.cost})
        if len(round_.seats) <= _MOST_LINES and not (round_.stream and reply.text):
            self.say(f"{name}: {_progress(seat, reply)}")

    def _record_end(self, name: str, seat: Seat, reply: Reply, text_file: str, status: Status) -> None:
        record = self._attempts(status, name, seat)[-1]
        if record.status != "running":
            return
        for key, value in _outcome(reply).items():
            setattr(record, key, value)
        record.status = reply.status
        if reply.reason:
            record.partial = text_file if reply.text.strip() else None
        else:
            record.answer, record.answer_sha256 = text_file, files.sha256(reply.text)
            if status.rounds[name].role.counts_for_coverage and not reply.stand_in:
                status.roster[record.participant].answered = True
        if record.quota and reply.reason in (None, "quota"):
            others = [quota for quota in status.exhausted if quota != record.quota]
            status.exhausted = sorted([*others, record.quota] if reply.reason else others)

    async def _commit(self, change: Callable[[Status], None]) -> None:
        """Changes that come together are written together: in a large round, writing the status is most of the work."""
        self._changes.append(change)
        with anyio.CancelScope(shield=True):
            await anyio.sleep(_BATCH_SECONDS * len(self._stems))
        if change in self._changes:
            with self.run.edit() as self.status:
                for waiting in self._changes:
                    waiting(self.status)
            self._changes.clear()

    def _attempts(self, status: Status, name: str, seat: Seat) -> list[CallRecord]:
        stem = self._stems[name, seat]
        return [call for call in status.rounds[name].calls if call.seat == stem]

    def say(self, progress: str) -> None:
        if not self.is_quiet:
            note(progress)

    def waiting_for(self) -> str:
        calls = (call for name in self._names.values() for call in self.status.rounds[name].calls)
        return listed((call.author for call in calls if call.status == "running"), _MOST_LINES)


def unanswered(status: Status, round_: Round) -> list[Seat]:
    record = status.rounds.get(status.round_name(round_.role, round_.key) or "")
    done = {(call.participant, call.subject) for call in record.answers()} if record else set()
    return [seat for seat in round_.seats if (seat.participant.name, seat.subject) not in done]


def is_exhausted(status: Status, round_: Round, member: Participant) -> bool:
    """Whether its quota ran out earlier in the run. Repeating a command is the user's way to say that it is back."""
    if member.quota not in status.exhausted:
        return False
    record = status.rounds.get(status.round_name(round_.role, round_.key) or "")
    is_repeat = record and any(call.participant == member.name for call in record.calls)
    # Only the member itself can lift its objection. If its backup answered, there would be nothing left to repeat.
    must_answer_itself = member.backup and member.name in status.votes.standing
    return not is_repeat and not must_answer_itself


def _progress(seat: Seat, reply: Reply) -> str:
    outcome = f"gave no answer ({reply.reason})" if reply.reason else "answered"
    took = "" if reply.seconds is None else f" in {reply.seconds:.0f} s"
    return f"{reply.stand_in or seat.participant.name} {outcome}{took}"


def _outcome(source: Outcome) -> dict[str, Any]:
    return {key: getattr(source, key) for key in Outcome.__struct_fields__}


def _pin(roster: dict[str, Member], participants: list[Participant]) -> None:
    """A member keeps the model and options that it first answered with."""
    slugs = [member.slug for member in roster.values()]
    for one in participants:
        pinned = roster.get(one.name)
        if pinned and pinned.answered:
            continue
        slugs.append(pinned.slug if pinned else unique(slug(one.name), slugs))
        roster[one.name] = Member(
            slug=slugs[-1],
            family=one.family,
            model=one.model,
            quota=one.quota,
            compound=one.compound,
            effort=one.effort,
            timeout=one.timeout,
            max_tokens=one.max_tokens,
            context=one.context,
            backup=one.backup.name if one.backup else None,
        )


def _file_stem(status: Status, record: RoundRecord, seat: Seat) -> str:
    name, roster = seat.participant.name, status.roster
    for call in record.calls:
        if (call.participant, call.subject) == (name, seat.subject):
            return call.seat
    stem = roster[name].slug if name in roster else slug(name)
    if seat.subject:
        stem += f"-on-{roster[seat.subject].slug if seat.subject in roster else seat.subject}"
    # All spikes share one folder.
    same_folder = [other for other in status.rounds.values() if other.role.writes] if record.role.writes else [record]
    return unique(stem, (call.seat for other in same_folder for call in other.calls))


def _new_record(stem: str, seat: Seat, called: Participant) -> CallRecord:
    return CallRecord(
        seat=stem,
        participant=seat.participant.name,
        stand_in=None if called is seat.participant else called.name,
        subject=seat.subject,
        started=now(),
        began=round(time.time(), 2),
        configured_model=called.model,
        effort=called.effort,
        family=called.family,
        quota=called.quota,
        scripted=called.scripted,
    )
