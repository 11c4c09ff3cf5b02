"""A plan's text, and the plan gate: the decision that the playbook's table gives for what the files show."""

import os

from msgspec import Struct

from fusion_pipe import endings
from fusion_pipe.errors import FusionError
from fusion_pipe.model import SealedFile
from fusion_pipe.run import Run
from fusion_pipe.run.status import Status
from fusion_pipe.util import files
from fusion_pipe.util.text import listed


class Verdict(Struct, frozen=True):
    """The first row of a gate's table that fits."""

    decision: str | None  # None if nothing can be recorded
    facts: list[str]  # all that stands against the best decision


class PlanFacts(Struct, frozen=True, kw_only=True):
    write_leak: bool = False
    has_draft: bool = True
    votes: dict[str, str]  # of each member, in the latest vote; empty if there was none
    is_same_text: bool = True  # the final plan is what that vote was on
    standing: tuple[str, ...] = ()  # the voters whose objection or unclear vote stands
    unweighed: tuple[str, ...] = ()  # evidence that came after the vote
    degraded: tuple[str, ...] = ()  # the reasons


def gate(facts: PlanFacts, has_ruling: bool) -> Verdict:
    against = _against_consensus(facts)
    is_current = facts.is_same_text and not facts.unweighed
    is_split = bool(facts.standing) or (
        bool(facts.votes) and not (is_current and set(facts.votes.values()) == {"accept"})
    )
    if facts.write_leak or not facts.has_draft:
        return Verdict("blocked", against)
    if has_ruling and is_split:
        return Verdict("operator_decision", against)
    if facts.standing or "object" in facts.votes.values():
        return Verdict("blocked", against)
    if not against:
        return Verdict("consensus", against)
    return Verdict("degraded" if is_current and "accept" in facts.votes.values() else "blocked", against)


def _against_consensus(facts: PlanFacts) -> list[str]:
    against = [f"{name}'s vote is {vote}" for name, vote in facts.votes.items() if vote != "accept"]
    against += [
        f"{name}'s objection or unclear vote stands" for name in facts.standing if facts.votes.get(name) != "object"
    ]
    others = {
        "nobody has written a draft": not facts.has_draft,
        "nobody has voted": not facts.votes,
        "the plan has changed since the vote, so the votes no longer count": facts.votes and not facts.is_same_text,
        f"{listed(facts.unweighed)} came after the vote, so no voter has weighed it; vote again": facts.unweighed,
        "a participant wrote to the frozen copy": facts.write_leak,
        f"the run is degraded ({listed(facts.degraded)})": facts.degraded,
    }
    return against + [fact for fact, holds in others.items() if holds]


def facts_of(run: Run, status: Status, plan: str | None) -> PlanFacts:
    """For the plan with this hash. The votes are counted again from the sealed answers."""
    vote, votes, unweighed = status.latest_vote(), {}, []
    if vote:
        cast = {call.participant: endings.VOTE.read(run.text(call)[call.ending_at :]) for call in vote.answers()}
        votes = {name: cast.get(name, endings.MISSING) for name in status.roster}
        evidence = [call.file for _, call in status.evidence()]
        unweighed = [file for file in evidence if file not in (evidence if vote.evidence is None else vote.evidence)]
    return PlanFacts(
        write_leak=status.write_leak,
        has_draft=any(
            kept.answers() for kept in status.rounds.values() if kept.role.for_fan and kept.role_name != "locate"
        ),
        votes=votes,
        is_same_text=bool(vote and vote.plan == plan),
        standing=tuple(status.votes.standing),
        unweighed=tuple(unweighed),
        degraded=tuple(status.coverage.reasons),
    )


def text_of(content: bytes, name: str) -> str:
    if not (text := files.decode(content, name)).strip():
        raise FusionError(f"{name} is empty. Write the plan in it.")
    return text


def keep(run: Run, content: bytes) -> SealedFile:
    """Store it byte for byte, but for values that are known to be secrets."""
    stored = run.without_secrets(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    kept = SealedFile(f"plans/{files.sha256(stored)[:16]}.md", files.sha256(stored))
    files.write(run.path / kept.file, stored)
    return kept


def latest(run: Run, status: Status, named: str | None) -> tuple[str | None, bytes | None]:
    """The final plan's hash and content: the named file, else the voted file as it is now, else its copy."""
    vote = status.latest_vote()
    if vote and not named and os.path.isfile(vote.plan_file or ""):
        named = vote.plan_file
    if named:
        content = files.read_input(named)
        text_of(content, named)
        return files.sha256(content), content
    if vote and vote.plan_copy:
        return vote.plan, run.sealed(vote.plan_copy.file, vote.plan_copy.sha256)
    return None, None
