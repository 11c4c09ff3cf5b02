"""status.json: what a run has recorded, and what follows from that. runs/README.md describes each key."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from fusion_pipe.endings import MISSING
from fusion_pipe.model import HOST, Budget, Options, Outcome, Role, RoundFacts, role_named
from fusion_pipe.run.budget import Spending, Totals
from fusion_pipe.util import files

FORMAT = 2


class CallRecord(Outcome, kw_only=True):
    seat: str  # the name of its answer's file
    participant: str
    subject: str | None = field(default=None, name="of")
    status: str = "running"
    started: str
    began: float | None = None
    configured_model: str | None = None
    effort: str | None = None
    family: str | None = None
    quota: str = ""
    scripted: bool = False
    web_search: bool = False
    redacted: int = 0
    saw: list[str] | None = None
    prompt: str | None = None
    prompt_sha256: str | None = None
    answer: str | None = None
    answer_sha256: str | None = None
    partial: str | None = None  # the file with whatever text a failed call gave

    @property
    def author(self) -> str:
        """Who was really called: the seat's participant, or its backup."""
        return self.stand_in or self.participant

    @property
    def file(self) -> str:
        return self.answer or self.partial or ""


class Ranking(Struct):
    wins: dict[str, int]
    ties: int
    unjudged: int
    best: str | None


class RoundRecord(RoundFacts, kw_only=True):
    role_name: str = field(name="role")
    key: str
    turn: int  # the latest command's round has the highest
    asked: list[str]  # seats
    calls: list[CallRecord]
    ranking: Ranking | None = None
    report: list[str] = field(default_factory=list)  # further lines for a command to print
    failed: bool = False  # for a cause other than its calls

    @property
    def role(self) -> Role:
        return role_named(self.role_name)

    def latest_calls(self) -> list[CallRecord]:
        """One for each seat that the round asks for."""
        latest = {call.seat: call for call in self.calls}
        return [latest[seat] for seat in self.asked]

    def answers(self) -> list[CallRecord]:
        return [call for call in self.latest_calls() if call.status == "ok"]

    def unclear(self) -> list[CallRecord]:
        """The replies with no clear ending, of the seats that have given none since."""
        answered = {call.seat for call in self.answers()}
        return [call for call in self.calls if call.verdict == MISSING and call.partial and call.seat not in answered]


class Member(Options, kw_only=True):
    """A participant as the run's first `fan` pinned it."""

    slug: str
    family: str
    model: str | None = None
    quota: str = ""
    compound: bool = False
    answered: bool = False


class Layer(Struct):
    """The frozen state of one git repo: the user's own, or one inside it."""

    tree: str  # the work, as `git add -A` would have it
    head: str | None = None
    staged: str | None = None  # the same tree, but with what is staged where that is neither committed nor on disk
    objects: str | None = None  # the user's folder of git objects
    withheld: list[str] = field(default_factory=list)  # changed files whose content was not stored
    absent: list[str] = field(default_factory=list)  # what a sparse checkout lacks; a folder ends in a slash

    @property
    def object_format(self) -> str:
        return "sha1" if len(self.tree) == 40 else "sha256"


class Snapshot(Struct):
    head: str | None = None
    tree: str | None = None
    end: str | None = None  # the name of the commit that was frozen in place of the working tree, or ":staged"
    layers: dict[str, Layer] = field(default_factory=dict)  # by folder, ending in a slash; the top's is empty
    left_out: dict[str, str] = field(default_factory=dict)  # by path, why
    carry: list[str] = field(default_factory=list)
    is_fetched: bool = False  # `end` is a pull request's last commit


class Brief(Struct):
    file: str
    sha256: str
    key: str  # a digest of the request that it was made from
    redacted: int = 0
    role: str = "draft"  # for a `fan` that names none
    sections: dict[str, tuple[int, int]] = field(default_factory=dict)  # where the part on each file starts and ends


class Author(Struct):
    """Who wrote the work under review."""

    name: str
    family: str
    model: str | None = None


class Standing(Struct, omit_defaults=True):
    exit: int | None
    status: str
    reason: str | None = None


class Coverage(Struct):
    requested: int = 0
    ok: int = 0
    families: int = 0
    degraded: bool = True
    reasons: list[str] = field(default_factory=list)


class Votes(Struct):
    plan: str | None = None
    by: dict[str, str] = field(default_factory=dict)
    standing: dict[str, str] = field(default_factory=dict)  # by voter, the file of its objection or unclear vote


class Status(Struct, kw_only=True):
    format: int = FORMAT
    id: str
    created: str
    repo: str
    seed: int
    mode: str = "plan"
    write_leak: bool = False
    leaked: list[str] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)
    participants: dict[str, Standing] = field(default_factory=dict)
    coverage: Coverage = field(default_factory=Coverage)
    votes: Votes = field(default_factory=Votes)
    totals: Totals = field(default_factory=Totals)
    roster: dict[str, Member] = field(default_factory=dict)
    author: Author | None = None
    brief: Brief
    snapshot: Snapshot = field(default_factory=Snapshot)
    budget: Budget = field(default_factory=Budget)
    spans: dict[str, list[float]] = field(default_factory=dict)
    exhausted: list[str] = field(default_factory=list)
    running: dict[str, str] = field(default_factory=dict)  # by "RUNNER.ROUND", the round
    latest: list[str] = field(default_factory=list)
    rounds: dict[str, RoundRecord] = field(default_factory=dict)
    # The hashes of the reports that `collect` wrote.
    aggregate: str | None = None
    html: str | None = None
    sarif: str | None = None
    github: str | None = None
    # Only the review mode reads these, through the records in review/records.py.
    review: Any = None
    reviews: Any = None
    findings: Any = None
    checks: Any = None

    def round_name(self, role: Role, key: str) -> str | None:
        return next(
            (name for name, kept in self.rounds.items() if (kept.role_name, kept.key) == (role.name, key)), None
        )

    def check_key(self, source: str) -> str:
        return files.digest([self.brief.sha256, source])

    def vote_key(self, facts: RoundFacts) -> str:
        """The same plan on the same evidence is the same vote, so asking again cannot shop for a better one."""
        return files.digest([self.brief.sha256, facts.plan, sorted(facts.evidence or ())])

    def in_order(self) -> list[tuple[str, RoundRecord]]:
        return sorted(self.rounds.items(), key=lambda item: item[1].turn)

    def roster_rounds(self) -> dict[str, str]:
        """For each role that the roster played, the name of its latest round. The role played last comes last."""
        latest: dict[str, str] = {}
        for name, round_ in self.in_order():
            if round_.role.counts_for_coverage:
                latest.pop(round_.role_name, None)
                latest[round_.role_name] = name
        return latest

    def latest_vote(self) -> RoundRecord | None:
        return self.rounds.get(self.roster_rounds().get("vote", ""))

    def fused(self) -> CallRecord | None:
        """The judge's answer, unless another round was played after it."""
        last = self.in_order()[-1][1] if self.rounds else None
        return next(iter(last.answers()), None) if last and last.role_name == "judge" else None

    def evidence(self) -> Iterator[tuple[RoundRecord, CallRecord]]:
        """What voters are shown: every spike, and each check that is not a clear `verified`."""
        for round_ in self.rounds.values():
            if round_.role_name in ("spike", "cross"):
                calls = (*round_.answers(), *round_.unclear())
                yield from ((round_, call) for call in calls if call.verdict != "verified")

    def spending(self, caps: Budget) -> Spending:
        calls = (call for round_ in self.rounds.values() for call in round_.calls if call.participant != HOST)
        return Spending(caps, [(call.author, call) for call in calls], self.spans.values())

    def summarise(self) -> None:
        """Work out the keys that follow from the rounds."""
        latest = [self.rounds[name] for name in self.roster_rounds().values()]
        # With several seats, as in `cross --all`, a participant's worst call stands for it.
        calls = sorted(latest[-1].latest_calls() if latest else [], key=lambda call: call.status != "ok")
        self.participants = {call.participant: Standing(call.exit, call.status, call.reason) for call in calls}
        self.coverage = coverage(self.roster, latest, self.author)
        self.votes = self._votes()
        self.totals = self.spending(self.budget).totals()

    def _votes(self) -> Votes:
        if not (latest := self.latest_vote()):
            return Votes()
        # Only a voter's own later accept lifts its objection: not its absence, its abstention or its backup.
        standing: dict[str, str] = {}
        for _, round_ in self.in_order():
            for call in (*round_.unclear(), *round_.answers()) if round_.role_name == "vote" else ():
                if call.verdict in ("object", MISSING):
                    standing[call.author] = call.file
                elif call.verdict == "accept":
                    standing.pop(call.author, None)
        cast = {call.participant: call.verdict for call in latest.answers()}
        return Votes(latest.plan, {name: cast.get(name) or MISSING for name in self.roster}, standing)


def coverage(roster: dict[str, Member], latest: list[RoundRecord], author: Author | None) -> Coverage:
    """How much of the roster answered these rounds, which are the latest of each role."""
    absent = _absent(roster, latest)
    has_voted = any(round_.role_name == "vote" for round_ in latest)
    authors_family = {author.family} if author and not has_voted else set()
    families = min((_families(round_, roster, absent, authors_family) for round_ in latest), default=0)
    reasons = [f"{name}: {absent[name]}" for name in roster if name in absent]
    seated_families = {member.family for member in roster.values()} | authors_family
    if families < 2 and (not absent or len(seated_families) < 2):
        reasons.append("one family" if roster else "nobody was asked")
    return Coverage(len(roster), len(roster) - len(absent), families, bool(reasons), reasons)


def _absent(roster: dict[str, Member], latest: list[RoundRecord]) -> dict[str, str]:
    """By name, why. Checks come last, since whoever gave no draft is left out of them for that reason."""
    absent: dict[str, str] = {}
    for round_ in sorted(latest, key=lambda round_: round_.role_name == "cross"):
        answered = {call.participant for call in round_.answers()}
        answered -= {call.participant for call in round_.latest_calls() if call.status != "ok"}
        causes = {call.participant: call.reason or call.status for call in round_.calls if call.status != "ok"}
        for name in roster.keys() - answered:
            absent.setdefault(name, causes.get(name, "left out"))
    return absent


def _families(round_: RoundRecord, roster: dict[str, Member], absent: dict[str, str], also: set[str]) -> int:
    """A backup brings its own family, so this counts whoever really answered."""
    present = (call for call in round_.answers() if call.participant not in absent)
    families = {call.family or roster[call.participant].family for call in present}
    return len(families | also) if families else 0
