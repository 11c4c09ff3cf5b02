"""The review mode's part of status.json. findings.json is the list of `Finding`s."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Struct, field

from fusion_pipe.errors import FAILED, FusionError
from fusion_pipe.run import Run
from fusion_pipe.run.status import Author, Status
from fusion_pipe.util import files

SEVERITIES = ("blocker", "major", "minor")
DISMISSED = ("rejected", "waived")
# What a check or a proof can show.
NOT_RUN = "could not run"
PASSED, BROKEN, OLD_FAILURES, NOT_COMPARED = "passed", "failed", "fails on the base too", "cannot be compared"
CONFIRMED, REPRODUCED, GONE = "confirmed", "reproduced", "gone"
NOT_REPRODUCED, INCONCLUSIVE = "not reproduced", "inconclusive"
PLAN = "PLAN"  # a finding's file, where it quotes the plan that the work is held to


class Pull(Struct):
    remote: str
    number: int
    branch: str | None = None  # the base, if the user named it


class PlanLink(Struct, kw_only=True):
    run: str
    decision: str
    sha256: str  # of the plan
    receipt: str  # the hash of that run's receipt


class Review(Struct, kw_only=True):
    """What is reviewed, and how hard. The defaults are for a run that was briefed with a task alone."""

    task: str = ""
    asked: str = "adaptive"  # the preset that the user named
    preset: str = "balanced"
    reviewers: int = 2
    role: str = "review"
    packs: list[str] = field(default_factory=list)
    needs_proof: bool = False
    author: Author | None = None
    after: str | None = None  # the id of the earlier review
    asked_about: list[str] = field(default_factory=list)  # the ids of its findings that the brief lists
    is_since_earlier: bool = False  # the brief shows only what has changed since that review
    rest_by_one_family: bool = False  # and only one family has read the rest
    end: str | None = None  # of a range of commits, or workspace.STAGED
    pull: Pull | None = None
    plan: PlanLink | None = None
    plan_file: str | None = None  # the run's copy of the plan
    excluded: list[str] = field(default_factory=list)  # globs
    bases: dict[str, str | None] | None = None  # by layer, the commit to compare with; None if it is no diff
    files: dict[str, str | None] = field(default_factory=dict)  # by path, the hash of each reviewed file
    frozen: dict[str, str | None] = field(default_factory=dict)  # the same in the copy, where that is a range's end
    renamed: dict[str, str] = field(default_factory=dict)  # by path, the old one
    artifacts: dict[str, str] = field(default_factory=dict)  # by path, the run's copy of each file that the user named
    not_shown: list[str] = field(default_factory=list)  # the changed files that reviewers do not see whole
    unseen: dict[str, str] = field(default_factory=dict)  # by path, why: those of them that stand against `ship`
    staged: list[str] = field(default_factory=list)  # where the index held a third version, shown beside the work
    suites: list[str] = field(default_factory=list)  # the checks that must run, unless the configuration names others
    waivers: dict[str, str] = field(default_factory=dict)  # by "check NAME", "file PATH", "file GLOB" or "preset"

    @property
    def base(self) -> str | None:
        return (self.bases or {}).get("")


class Scope(Struct):
    """What one review says of itself."""

    participant: str
    abstained: bool
    covered: list[str]
    not_covered: list[str]
    remarks: str = ""  # its words outside its blocks
    is_clear: bool = True
    fixed: list[str] = field(default_factory=list)  # the ids of earlier findings that it no longer sees


class Wording(Struct, kw_only=True):
    """A finding as one reviewer wrote it."""

    source: str = ""
    seat: str = ""
    severity: str
    file: str
    line: int | None
    quote: str
    claim: str
    fix: str | None = None
    check: str | None = None
    proof: Any = None  # the reviewer's own JSON
    unparsed: bool = False
    tests: list[str] = field(default_factory=list)  # those of its proof that told two versions apart


class Evidence(Struct, kw_only=True):
    kind: str  # "proof", or "check" for one that the reviewer named
    result: str
    detail: str
    check: str | None = None
    wording: int | None = None
    relation: str | None = None
    command: list[str] | None = None
    runs: dict[str, str] = field(default_factory=dict)  # by version of the code, how the proof went
    logs: list[str | None] = field(default_factory=list)

    def __str__(self) -> str:
        what = f"{self.relation} proof" if self.kind == "proof" else f"check {self.check}"
        if self.result in (CONFIRMED, REPRODUCED, GONE):
            return f"{self.result} by its {what}: {self.detail}"
        return f"{what} {self.result}: {self.detail}"


class Place(Struct, kw_only=True):
    file: str
    line: int | None
    end_line: int | None
    located: bool
    side: str | None  # "head", or "base" for lines that the work removed


class Finding(Place, kw_only=True):
    """One claim. It has several wordings only if they say the very same."""

    id: str
    severity: str
    quote: str
    claim: str
    fix: str | None = None
    check: str | None = None
    proof: Any = None
    sources: list[str] = field(default_factory=list)
    wordings: list[Wording] = field(default_factory=list)
    state: str = "new"  # or, carried from an earlier review, "open" or "gone"
    confirmed: bool = False
    evidence: list[Evidence] = field(default_factory=list)
    was_confirmed: bool = False
    proved: list[int] = field(default_factory=list)  # the wordings whose proof held in an earlier review
    work_changed: bool = False  # since the review that raised it
    edited: bool = False  # the lines that it quotes have changed since then
    said_fixed: bool = False  # by every reviewer of a later review
    disposition: str | None = None
    reason: str | None = None
    waiver: str | None = None
    same_as: str | None = None

    @property
    def is_serious(self) -> bool:
        return self.severity != "minor" and self.state != GONE

    @property
    def is_dismissed(self) -> bool:
        return self.disposition in DISMISSED and bool(self.waiver or not (self.confirmed or self.was_confirmed))

    def settle(self) -> None:
        """Work out whether a finding of an earlier review is fixed. Once a test has shown it, only a test can say."""
        if self.state == "new":
            return
        passing = {seen.wording for seen in self.evidence if seen.result == GONE}
        if self.proved or self.was_confirmed:
            is_fixed = bool(passing) and passing == set(self.proved)
        else:
            is_fixed = self.said_fixed and not any(seen.result == REPRODUCED for seen in self.evidence)
        self.state = GONE if is_fixed and not self.confirmed else "open"

    @property
    def proofs(self) -> list[int]:
        """The indexes of the wordings that have one."""
        return [index for index, wording in enumerate(self.wordings) if wording.proof]

    @property
    def standing(self) -> str:
        words = ["NOT LOCATED" if not self.located else "in removed lines" if self.side == "base" else "located"]
        if self.edited:
            words = ["its lines were edited"]
        if self.confirmed:
            words.append("CONFIRMED")
        elif any(seen.result == REPRODUCED for seen in self.evidence):
            words.append(REPRODUCED)
        if self.state == GONE:
            return "fixed since the earlier review, " + ("as its test shows" if self.proved else "as the reviewers say")
        return ", ".join(words if self.state == "new" else [*words, "open since the earlier review"])


class CheckResult(Struct, kw_only=True):
    result: str
    detail: str
    command: list[str] | None = None
    sandbox: str | None = None
    passing: int = 0  # tests, on the work
    broken: list[str] = field(default_factory=list)  # the ids of the tests that the work broke
    logs: list[str] = field(default_factory=list)


class Records(Struct):
    review: Review
    reviews: dict[str, Scope]  # by the reply's file
    findings: list[Finding]
    checks: dict[str, CheckResult]


def read(status: Status) -> Records:
    stored = {"review": status.review or {}, "reviews": status.reviews or {}, "findings": status.findings or []}
    try:
        return msgspec.convert(stored | {"checks": status.checks or {}}, Records)
    except msgspec.ValidationError as error:
        raise FusionError(
            f"the run's status.json is damaged ({error}). Restore it, or start a new run.", FAILED
        ) from error


def write(run: Run, status: Status, records: Records) -> None:
    """Into a status that is being edited."""
    stored = msgspec.to_builtins(records)
    status.review, status.reviews = stored["review"], stored["reviews"]
    status.findings, status.checks = stored["findings"], stored["checks"]
    files.write_json(run.path / "findings.json", status.findings)


@contextmanager
def edit(run: Run) -> Iterator[tuple[Status, Records]]:
    with run.edit() as status:
        records = read(status)
        yield status, records
        write(run, status, records)
