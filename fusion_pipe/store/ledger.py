"""Writing rounds and their calls into a run. Nothing that was written is ever overwritten."""

import time

from fusion_pipe.base import files
from fusion_pipe.base.errors import RUNNING, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.redact import redact
from fusion_pipe.base.text import note, slug, unique
from fusion_pipe.calling import replies
from fusion_pipe.calling.calls import Call, Participant, Reply, Round, Seat
from fusion_pipe.store import budget, coverage
from fusion_pipe.store.runs import Run, now

_PINNED = ("family", "model", "effort", "quota", "compound", "timeout", "max_tokens", "context")


def name_of(status: Json, role: str, key: str) -> str | None:
    return next((name for name, kept in status["rounds"].items() if (kept["role"], kept["key"]) == (role, key)), None)


def unanswered(status: Json, round_: Round) -> list[Seat]:
    name = name_of(status, round_.role, round_.key)
    done = {(call["participant"], call["of"]) for call in coverage.answers_of(status["rounds"][name])} if name else ()
    return [seat for seat in round_.seats if (seat.participant.name, seat.of) not in done]


def is_exhausted(status: Json, round_: Round, seat: Seat) -> bool:
    """Whether its quota ran out earlier in the run. Repeating a command is the user's way to say that it is back."""
    name, member = name_of(status, round_.role, round_.key), seat.participant
    tried = name and any(call["participant"] == member.name for call in status["rounds"][name]["calls"])
    # Its backup would answer, leaving nothing to repeat; and only it can lift an objection of its own.
    needed = member.backup and member.name in status["votes"]["standing"]
    return member.quota in status.get("exhausted", ()) and not tried and not needed


def open_round(run: Run, round_: Round, token: str, caps: Json) -> tuple[str, dict[str, Seat]]:
    """Mark the unanswered seats as running under this runner. Returns the round's name, and them by file name."""
    with run.edit() as status:
        rounds = status["rounds"]
        name = name_of(status, round_.role, round_.key) or unique(round_.role, rounds)
        for busy in (playing for runner, playing in status["running"].items() if runner != token):
            if busy == name or not (round_.is_spike or rounds[busy]["role"] == "spike"):
                raise FusionError(f"{busy} is still running. Wait with `status --wait`, or `cancel` it.", RUNNING)
        seats = unanswered(status, round_)
        skipped = [seat for seat in seats if is_exhausted(status, round_, seat)]
        paid = [seat.participant.name for seat in seats if seat not in skipped and seat.participant.kind != "self"]
        budget.require(status, caps, paid)
        turn = max((kept["turn"] for kept in rounds.values()), default=0) + 1
        kept = rounds.setdefault(name, {"role": round_.role, "key": round_.key, "asked": [], "calls": []})
        for call in coverage.answers_of(kept):
            run.answer(call)  # still as sealed
        kept |= {**round_.facts, "turn": turn, "asked": [call["seat"] for call in coverage.answers_of(kept)]}
        if coverage.is_rosters(kept):
            _pin(status["roster"], [seat.participant for seat in seats])
        pending = {}
        for seat in seats:
            stem = _file_name(status, kept, seat)
            pending[stem] = seat
            kept["asked"].append(stem)
            kept["calls"].append(_new_call(stem, seat.participant, seat.of) | {"called": seat not in skipped})
        if paid:
            status.setdefault("spans", {}).setdefault(token, [time.time()])
        status["latest"] = sorted({name, *(status["latest"] if status["running"] else ())})
        status["running"][token] = name
    return name, pending


def open_backup(run: Run, name: str, stem: str, backup: Participant, caps: Json) -> bool:
    """Seat the backup where a call has just failed, unless its quota or the run's budget is gone."""
    with run.edit() as status:
        calls = status["rounds"][name]["calls"]
        failed = [call for call in calls if call["seat"] == stem][-1]
        repeated = sum(call["seat"] == stem for call in calls) > 1
        if backup.quota in status.get("exhausted", ()) and (backup.quota == failed["quota"] or not repeated):
            return False
        if problem := budget.shortfall(status, caps, [backup.name]):
            note(f"{backup.name} cannot stand in: {problem}.")
            return False
        calls.append(
            _new_call(stem, backup, failed["of"]) | {"participant": failed["participant"], "stand_in": backup.name}
        )
    return True


def note_prompts(run: Run, name: str, placed: dict[str, tuple[Call, list[str] | None]]) -> None:
    """Keep what each of these seats is about to be sent."""
    stored = {prompt: _store_prompt(run, prompt) for prompt in {call.prompt for call, _ in placed.values()}}
    with run.edit() as status:
        for kept in coverage.calls_of(status["rounds"][name]):
            if kept["seat"] in placed:
                call, saw = placed[kept["seat"]]
                kept |= stored[call.prompt] | {"saw": saw, "web_search": call.web_search}


def close_calls(run: Run, name: str, ended: dict[str, Reply]) -> None:
    """Store these seats' replies, in one writing of the status."""
    with run.edit() as status:
        calls = [_close(run, status, name, stem, reply) for stem, reply in ended.items()]
    if status["rounds"][name]["role"] not in ("spike", "selftest"):
        budget.remember({coverage.answerer(call): call["cost"] for call in calls if call["answer"] and call["called"]})


def _close(run: Run, status: Json, name: str, stem: str, reply: Reply) -> Json:
    round_ = status["rounds"][name]
    attempts = [call for call in round_["calls"] if call["seat"] == stem]
    call: Json = attempts[-1]
    if reply.reason in (None, "no_ending"):
        call["verdict"] = None if "template" in round_ else replies.verdict(reply.text, round_["role"])
        if call["verdict"] == replies.MISSING and call["participant"] != "self":
            reply.reason = "no_ending"
    raw = f"raw/{name}/{stem}.{len(attempts)}"
    if reply.reason is None:
        call["answer"] = f"{'spikes' if round_['role'] == 'spike' else name}/{stem}.md"
        call["answer_sha256"] = files.sha256(reply.text)
        files.write(run.path / call["answer"], reply.text)
        if coverage.is_rosters(round_) and not call["stand_in"]:
            status["roster"][call["participant"]]["answered"] = True
    elif reply.text.strip():
        call["partial"] = f"{raw}.txt"
        files.write(run.path / call["partial"], reply.text)
    for suffix, printed in (("out", reply.stdout), ("err", reply.stderr)):
        if printed.strip() and printed != reply.text:
            files.write(run.path / f"{raw}.{suffix}", printed)
    call |= {key: getattr(reply, key) for key in ("status", "reason", "detail", "exit", "seconds", "tokens", "cost")}
    call |= {"observed_model": reply.model, "called": reply.called}
    if reply.reason in (None, "quota") and call["quota"]:
        others = {*status.get("exhausted", ())} - {call["quota"]}
        status["exhausted"] = sorted(others | {call["quota"]} if reply.reason else others)
    return call


def _pin(roster: Json, participants: list[Participant]) -> None:
    slugs = [member["slug"] for member in roster.values()]
    for member in participants:
        if member.name not in roster:
            slugs.append(unique(slug(member.name), slugs))
            roster[member.name] = {"slug": slugs[-1], "answered": False}
        if not roster[member.name]["answered"]:
            roster[member.name] |= {key: getattr(member, key) for key in _PINNED} | {
                "backup": member.backup and member.backup.name
            }


def _file_name(status: Json, kept: Json, seat: Seat) -> str:
    name, roster = seat.participant.name, status["roster"]
    for call in kept["calls"]:
        if (call["participant"], call["of"]) == (name, seat.of):
            return str(call["seat"])
    wanted = roster[name]["slug"] if name in roster else slug(name)
    spikes = [other for other in status["rounds"].values() if other["role"] == "spike"]
    taken = (call["seat"] for other in (spikes if kept["role"] == "spike" else [kept]) for call in other["calls"])
    subject = roster[seat.of]["slug"] if seat.of in roster else seat.of
    return unique(f"{wanted}-on-{subject}" if subject else wanted, taken)


def _store_prompt(run: Run, prompt: str) -> Json:
    sent, redacted = redact(prompt)
    content = sent.encode(errors="replace")
    sha256 = files.sha256(content)
    files.write(run.path / f"prompts/{sha256[:16]}.md", content)
    return {"prompt": f"prompts/{sha256[:16]}.md", "prompt_sha256": sha256, "redacted": redacted}


def _new_call(stem: str, member: Participant, of: str | None) -> Json:
    return {
        "seat": stem,
        "participant": member.name,
        "stand_in": None,
        "of": of,
        "status": "running",
        "called": True,
        "started": now(),
        "began": round(time.time(), 2),
        **dict.fromkeys(("reason", "detail", "exit", "verdict", "seconds", "tokens", "cost")),
        **dict.fromkeys(("prompt", "prompt_sha256", "saw", "answer", "answer_sha256", "partial", "observed_model")),
        "configured_model": member.model,
        **{key: getattr(member, key) for key in ("effort", "family", "quota", "scripted")},
        "redacted": 0,
    }
