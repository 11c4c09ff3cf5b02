"""The parts of status.json that follow from its calls: who answered, how much that covers, and the votes."""

from fusion_pipe.base.files import Json
from fusion_pipe.calling.replies import MISSING
from fusion_pipe.store import budget


def calls_of(round_: Json) -> list[Json]:
    """The latest call for each seat that the round asks for."""
    latest = {call["seat"]: call for call in round_["calls"]}
    return [latest[seat] for seat in round_["asked"]]


def answers_of(round_: Json) -> list[Json]:
    return [call for call in calls_of(round_) if call["status"] == "ok"]


def answerer(call: Json) -> str:
    """Who was really called: the seat's member, or its backup."""
    return str(call.get("stand_in") or call["participant"])


def is_rosters(round_: Json) -> bool:
    """Spikes, judges, checks and challenges are asides: not everyone is asked, so they do not bear on coverage."""
    return round_["role"] != "spike" and not round_.get("aside")


def latest_rounds(status: Json) -> dict[str, str]:
    """For each role that the roster played, its latest round. The role played last comes last."""
    latest: dict[str, str] = {}
    for name, round_ in sorted(status["rounds"].items(), key=lambda item: item[1]["turn"]):
        if is_rosters(round_):
            latest.pop(round_["role"], None)
            latest[round_["role"]] = name
    return latest


def last_round(status: Json) -> str | None:
    """The one played last, of any kind."""
    rounds: dict[str, Json] = status["rounds"]
    return max(rounds, key=lambda name: rounds[name]["turn"], default=None)


def fused(status: Json) -> Json | None:
    """The call that holds the judge's answer, unless another round was played after it."""
    last = status["rounds"].get(last_round(status), {})
    return next(iter(answers_of(last)), None) if "template" in last else None


def evidence(status: Json) -> list[tuple[Json, Json]]:
    """The answers that voters are shown, each with its round: every spike, and each check that is no all-clear."""
    answers = ((round_, call) for round_ in status["rounds"].values() for call in answers_of(round_))
    return [
        (r, call)
        for r, call in answers
        if r["role"] == "spike" or (r["role"] == "cross" and call["verdict"] != "verified")
    ]


def summarise(status: Json) -> None:
    latest = {role: status["rounds"][name] for role, name in latest_rounds(status).items()}
    status["participants"] = {}
    # With several seats, as in `cross --all`, a participant's worst call stands for it.
    for call in sorted(calls_of([*latest.values()][-1]) if latest else [], key=lambda call: call["status"] != "ok"):
        facts = {key: call[key] for key in ("exit", "status", "reason") if key != "reason" or call["reason"]}
        status["participants"][call["participant"]] = facts
    status["coverage"] = _coverage(status["roster"], latest, status.get("review", {}).get("author"))
    status["votes"] = _votes(status, latest.get("vote"))
    status["totals"] = budget.totals(status)


def _coverage(roster: Json, latest: dict[str, Json], author: Json | None) -> Json:
    absent: dict[str, str] = {}
    for round_ in sorted(latest.values(), key=lambda round_: round_["role"] == "cross"):
        failed = {call["participant"]: call for call in calls_of(round_) if call["status"] != "ok"}
        earlier = {call["participant"]: call for call in round_["calls"] if call["status"] != "ok"}
        for name in roster.keys() - {call["participant"] for call in answers_of(round_)} | failed.keys():
            call = failed.get(name) or earlier.get(name)
            absent.setdefault(name, call["reason"] or call["status"] if call else "left out")
    present = roster.keys() - absent.keys()
    # A backup's family is its own, so count the families of whoever really answered, in the round that had fewest.
    answered = ([call for call in answers_of(round_) if call["participant"] in present] for round_ in latest.values())
    also = {author["family"]} if author and "vote" not in latest else set()  # in a review, the author is one
    sat = [{call.get("family") or roster[call["participant"]]["family"] for call in calls} for calls in answered]
    families = min((len(own | also) if own else 0 for own in sat), default=0)
    reasons = [f"{name}: {absent[name]}" for name in roster if name in absent]
    if families < 2 and (not absent or len({member["family"] for member in roster.values()} | also) < 2):
        reasons.append("one family" if roster else "nobody was asked")
    return {
        "requested": len(roster),
        "ok": len(present),
        "families": families,
        "degraded": bool(reasons),
        "reasons": reasons,
    }


def _votes(status: Json, latest: Json | None) -> Json:
    if latest is None:
        return {"plan": None, "by": {}, "standing": {}}
    cast = {call["participant"]: call["verdict"] for call in answers_of(latest)}
    # Only the objector's own later accept lifts an objection: not its absence, its abstention or its backup.
    standing: dict[str, str] = {}
    for round_ in sorted(status["rounds"].values(), key=lambda round_: round_["turn"]):
        for call in answers_of(round_) if round_["role"] == "vote" else []:
            voter = answerer(call)
            if call["verdict"] == "object":
                standing[voter] = call["answer"]
            elif call["verdict"] == "accept":
                standing.pop(voter, None)
    return {
        "plan": latest["plan"],
        "by": {name: cast.get(name, MISSING) for name in status["roster"]},
        "standing": standing,
    }
