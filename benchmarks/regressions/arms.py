"""The ways of reviewing that are compared, and what each one made of a case."""

from msgspec import Struct

from benchmarks.regressions import labelling
from benchmarks.regressions.reviewing import Bench, Claim, Reviewer

ARMS = ("plain", "pipe", "twice", "panel")
Arms = dict[str, list[Reviewer]]


class Outcome(Struct, frozen=True):
    claims: list[Claim]
    matches: list[Claim]  # those that are the known bug
    prompt_bytes: int
    tokens: int | None
    seconds: float  # of the slowest member, since all are called at once


def arms_of(roster: list[str], wanted: list[str]) -> Arms:
    first, *others = map(Reviewer, dict.fromkeys(roster))
    twice = [first, Reviewer(f"{first.participant}#2")]
    arms = {
        "plain": [Reviewer(first.participant, is_plain=True)],
        "pipe": [first],
        "twice": twice,
        "panel": [first, *others] if others else twice,
    }
    return {name: arms[name] for name in ARMS if name in wanted}


def reviewers_of(arms: Arms) -> list[Reviewer]:
    return list(dict.fromkeys(reviewer for members in arms.values() for reviewer in members))


def is_finished(bench: Bench, arms: Arms) -> bool:
    reviewers = reviewers_of(arms)
    return all(map(bench.reading, reviewers)) and not labelling.unlabelled(bench, reviewers)


def outcome(bench: Bench, members: list[Reviewer]) -> Outcome:
    """The union of the members' findings."""
    readings, labels = list(filter(None, map(bench.reading, members))), labelling.labels(bench)
    claims = list(dict.fromkeys(claim for reading in readings for claim in reading.claims))
    tokens = [reading.tokens for reading in readings if reading.tokens is not None]
    return Outcome(
        claims,
        [claim for claim in claims if claim.is_mended_by_the_fix or labels.get(claim.key)],
        sum(reading.prompt_bytes for reading in readings),
        sum(tokens) if len(tokens) == len(readings) else None,
        max(reading.seconds for reading in readings),
    )
