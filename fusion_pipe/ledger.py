"""Writing rounds and their calls into a run. Nothing that was written is ever overwritten."""

from dataclasses import dataclass, field

from fusion_pipe import coverage, files, replies
from fusion_pipe.calls import Participant, Reply
from fusion_pipe.errors import RUNNING, FusionError
from fusion_pipe.files import Json
from fusion_pipe.redact import redact
from fusion_pipe.runs import Run, now
from fusion_pipe.text import slug, unique


@dataclass(frozen=True)
class Seat:
    participant: Participant
    prompt: str
    of: str | None = None  # in a cross-check, the draft's author


@dataclass(frozen=True)
class Round:
    role: str
    key: str  # the same key is the same round, whose answers are not bought again
    seats: list[Seat]
    facts: Json = field(default_factory=dict)

    @property
    def is_spike(self) -> bool:
        return self.role == "spike"


def name_of(status: Json, role: str, key: str) -> str | None:
    return next((name for name, kept in status["rounds"].items() if (kept["role"], kept["key"]) == (role, key)), None)


def unanswered(status: Json, round_: Round) -> list[Seat]:
    name = name_of(status, round_.role, round_.key)
    done = {(call["participant"], call["of"]) for call in coverage.answers_of(status["rounds"][name])} if name else ()
    return [seat for seat in round_.seats if (seat.participant.name, seat.of) not in done]


def open_round(run: Run, round_: Round, token: str) -> tuple[str, dict[str, Seat]]:
    """Mark the unanswered seats as running under this runner. Returns the round's name, and them by file name."""
    with run.edit() as status:
        rounds = status["rounds"]
        name = name_of(status, round_.role, round_.key) or unique(round_.role, rounds)
        for busy in status["running"].values():
            if busy == name or not (round_.is_spike or rounds[busy]["role"] == "spike"):
                raise FusionError(f"{busy} is still running. Wait with `status --wait`, or `cancel` it.", RUNNING)
        seats = unanswered(status, round_)
        turn = max((kept["turn"] for kept in rounds.values()), default=0) + 1
        kept = rounds.setdefault(name, {"role": round_.role, "key": round_.key, "asked": [], "calls": []})
        for call in coverage.answers_of(kept):
            run.answer(call)  # still as sealed
        kept |= {**round_.facts, "turn": turn, "asked": [call["seat"] for call in coverage.answers_of(kept)]}
        if not round_.is_spike:
            _pin(status["roster"], [seat.participant for seat in seats])
        pending, prompts = {}, dict[str, Json]()
        for seat in seats:
            stem = _file_name(status, kept, seat)
            pending[stem] = seat
            if seat.prompt not in prompts:
                prompts[seat.prompt] = _store_prompt(run, seat.prompt)
            kept["asked"].append(stem)
            kept["calls"].append(_new_call(stem, seat) | prompts[seat.prompt])
        status["latest"] = sorted({name, *(status["latest"] if status["running"] else ())})
        status["running"][token] = name
    return name, pending


def close_call(run: Run, name: str, stem: str, reply: Reply) -> Json:
    with run.edit() as status:
        round_ = status["rounds"][name]
        attempts = [call for call in round_["calls"] if call["seat"] == stem]
        call: Json = attempts[-1]
        if round_["role"] in replies.ENDINGS and reply.reason is None:
            call["verdict"] = replies.ending(reply.text, round_["role"])
            if call["verdict"] == replies.MISSING and call["participant"] != "self":
                reply.reason = "no_ending"
        raw = f"raw/{name}/{stem}.{len(attempts)}"
        if reply.reason is None:
            call["answer"] = f"{'spikes' if round_['role'] == 'spike' else name}/{stem}.md"
            call["answer_sha256"] = files.sha256(reply.text)
            files.write(run.path / call["answer"], reply.text)
            if round_["role"] != "spike":
                status["roster"][call["participant"]]["answered"] = True
        elif reply.text.strip():
            call["partial"] = f"{raw}.txt"
            files.write(run.path / call["partial"], reply.text)
        for suffix, printed in (("out", reply.stdout), ("err", reply.stderr)):
            if printed.strip() and printed != reply.text:
                files.write(run.path / f"{raw}.{suffix}", printed)
        call |= {
            key: getattr(reply, key) for key in ("status", "reason", "detail", "exit", "seconds", "tokens", "cost")
        }
        call["observed_model"] = reply.model
    return call


def _pin(roster: Json, participants: list[Participant]) -> None:
    for member in participants:
        if member.name not in roster:
            free = unique(slug(member.name), (other["slug"] for other in roster.values()))
            roster[member.name] = {"slug": free, "answered": False}
        if not roster[member.name]["answered"]:
            roster[member.name] |= {"family": member.family, "model": member.model, "effort": member.effort}


def _file_name(status: Json, kept: Json, seat: Seat) -> str:
    name, roster = seat.participant.name, status["roster"]
    for call in kept["calls"]:
        if (call["participant"], call["of"]) == (name, seat.of):
            return str(call["seat"])
    wanted = roster[name]["slug"] if name in roster else slug(name)
    spikes = [other for other in status["rounds"].values() if other["role"] == "spike"]
    taken = (call["seat"] for other in (spikes if kept["role"] == "spike" else [kept]) for call in other["calls"])
    return unique(f"{wanted}-on-{roster[seat.of]['slug']}" if seat.of else wanted, taken)


def _store_prompt(run: Run, prompt: str) -> Json:
    sent, redacted = redact(prompt)
    content = sent.encode(errors="replace")
    sha256 = files.sha256(content)
    name = f"prompts/{sha256[:16]}.md" if content else None
    if name:
        files.write(run.path / name, content)
    return {"prompt": name, "prompt_sha256": sha256 if name else None, "redacted": redacted}


def _new_call(stem: str, seat: Seat) -> Json:
    member = seat.participant
    unknown = ("reason", "detail", "exit", "verdict", "answer", "answer_sha256", "partial", "seconds", "tokens", "cost")
    return {
        "seat": stem,
        "participant": member.name,
        "of": seat.of,
        "status": "running",
        "started": now(),
        **dict.fromkeys(unknown),
        "configured_model": member.model,
        "observed_model": None,
        "effort": member.effort,
    }
