"""Having a case reviewed, in a checkout that holds nothing later, and keeping what each reviewer found."""

import os
import shutil
import subprocess
from pathlib import Path

import msgspec
from msgspec import Struct

from benchmarks.regressions import pipe
from benchmarks.regressions.cases import Case
from benchmarks.regressions.scoring import is_mended_by_the_fix
from benchmarks.regressions.upstream import Upstream
from fusion_pipe.errors import FusionError
from fusion_pipe.review import blocks, findings, records
from fusion_pipe.review.records import CONFIRMED, NOT_RUN, Finding, Wording
from fusion_pipe.run.status import CallRecord, Status
from fusion_pipe.util import files
from fusion_pipe.util.git import private_git
from fusion_pipe.util.text import fenced, slug

PLAIN = "plain"


class Reviewer(Struct, frozen=True):
    """One reading of each case. Arms share them, so each is paid for once."""

    participant: str
    is_plain: bool = False


class Claim(Struct, frozen=True):
    file: str
    line: int | None
    text: str
    is_serious: bool
    proof: str | None = None  # what the pipe made of its proof
    is_mended_by_the_fix: bool = False

    @property
    def key(self) -> str:
        return files.digest([self.file, self.line, self.text])

    @property
    def is_proved(self) -> bool:
        return self.proof == CONFIRMED


class Reading(Struct, frozen=True):
    claims: list[Claim]
    prompt_bytes: int
    tokens: int | None
    seconds: float


class Bench:
    """The folder in which one case is reviewed."""

    def __init__(self, case: Case, work: Path) -> None:
        self.case, self.folder = case, work / "cases" / case.id
        self.checkout = self.folder / case.repo

    def file_of(self, reviewer: Reviewer) -> Path:
        return (
            self.folder / "readings" / (PLAIN if reviewer.is_plain else "pipe") / f"{slug(reviewer.participant)}.json"
        )

    def reading(self, reviewer: Reviewer) -> Reading | None:
        file = self.file_of(reviewer)
        return msgspec.json.decode(file.read_bytes(), type=Reading) if file.exists() else None

    def prepare(self, upstream: Upstream) -> None:
        """A fetch brings only the objects that the commit reaches. A clone would bring the fix."""
        with files.locked(self.folder):
            if self.checkout.exists():
                return
            files.remove(unfinished := self.folder / "unfinished")
            git = private_git(files.private_dir(unfinished))
            git("init", "--template=", "--initial-branch=main")
            fetch = ["git", "fetch", "--no-tags", "--no-write-fetch-head", str(upstream.path), self.case.commit]
            if subprocess.run(fetch, cwd=unfinished, capture_output=True).returncode:
                raise FusionError(f"{upstream.path} lacks {self.case.commit}. Fetch all of its history.")
            git("update-ref", "HEAD", self.case.commit)
            git("read-tree", "--reset", "-u", "HEAD")
            files.write(unfinished / ".git/info/exclude", "".join(f"/{name}/\n" for name in upstream.dependencies))
            for name in upstream.dependencies:
                shutil.copytree(upstream.path / name, unfinished / name, symlinks=True, copy_function=os.link)
            unfinished.rename(self.checkout)

    def review_plainly(self, reviewer: Reviewer, upstream: Upstream, timeout: float) -> None:
        run = self.folder / f"{PLAIN}-{files.sha256(reviewer.participant)[:8]}"
        text = pipe.prompt(PLAIN, commit=fenced(upstream.git("show", "--format=%B", self.case.commit), "diff"))
        status = pipe.ask(reviewer.participant, text, PLAIN, self.checkout, run, timeout)
        calls = _calls(status, reviewer)
        if not calls or not calls[-1].answer:
            raise FusionError(f"{reviewer.participant} did not answer; see {run}")
        said = blocks.read(answer := (run / calls[-1].answer).read_text())
        # Only the pipe asks again for a missing block. Without one, the whole answer is one finding.
        wordings = said.findings if said.has_block and not said.unreadable else [blocks.wording(answer)]
        files.write_json(self.file_of(reviewer), _reading([_claim(one) for one in wordings], calls, run))

    def review(self, reviewers: list[Reviewer], upstream: Upstream, timeout: float) -> None:
        run, members = self.folder / "review", [f"--member={reviewer.participant}" for reviewer in reviewers]
        base = upstream.git("rev-parse", f"{self.case.commit}^")
        status = pipe.call("review", "--diff", base, *members, repo=self.checkout, run=run, timeout=timeout)
        answered = [reviewer for reviewer in reviewers if _has_answered(status, reviewer)]
        for reviewer in answered:
            claims = [
                self._tried(finding, index, upstream)
                for finding in records.read(status).findings
                for index, wording in enumerate(finding.wordings)
                if wording.seat == reviewer.participant
            ]
            files.write_json(self.file_of(reviewer), _reading(claims, _calls(status, reviewer), run))
        if silent := [reviewer.participant for reviewer in reviewers if reviewer not in answered]:
            raise FusionError(f"{' and '.join(silent)} did not answer; see {run}")

    def _tried(self, finding: Finding, index: int, upstream: Upstream) -> Claim:
        wording = finding.wordings[index]
        if not wording.proof:
            return _claim(wording)
        result = next((seen.result for seen in finding.evidence if seen.wording == index), NOT_RUN)
        return _claim(wording, result, is_mended_by_the_fix(upstream, self.case, wording.proof, finding.id))


def _claim(wording: Wording, proof: str | None = None, is_mended: bool = False) -> Claim:
    return Claim(wording.file, wording.line, wording.claim, wording.severity != "minor", proof, is_mended)


def _calls(status: Status, reviewer: Reviewer) -> list[CallRecord]:
    return [
        call for round_ in status.rounds.values() for call in round_.calls if call.participant == reviewer.participant
    ]


def _has_answered(status: Status, reviewer: Reviewer) -> bool:
    """A reply with no clear ending counts, or the pipe would be scored on its better cases alone."""
    rounds = findings.review_rounds(status)
    replied = {call.seat for round_ in rounds for call in (*round_.answers(), *round_.unclear())}
    seats = {call.seat for round_ in rounds for call in round_.calls if call.participant == reviewer.participant}
    return bool(seats) and seats <= replied


def _reading(claims: list[Claim], calls: list[CallRecord], run: Path) -> Reading:
    """A call that an outage lost is left out."""
    calls = [call for call in calls if call.answer or call.verdict]
    tokens = [call.tokens.input + call.tokens.output for call in calls if call.tokens]
    return Reading(
        claims,
        sum((run / call.prompt).stat().st_size for call in calls if call.prompt),
        sum(tokens) if len(tokens) == len(calls) else None,
        sum(call.seconds or 0 for call in calls),
    )
