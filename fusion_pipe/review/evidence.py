"""Running a run's checks and proofs, each only until it has a result, and writing down what they show."""

import shlex
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from fusion_pipe import config, prompts, rounds
from fusion_pipe.config import roster
from fusion_pipe.errors import FusionError
from fusion_pipe.model import ROLES, Round, Seat
from fusion_pipe.review import blocks, checks, proofs, records, suites
from fusion_pipe.review.proofs import Judgement, Proof
from fusion_pipe.review.records import (
    CONFIRMED,
    GONE,
    INCONCLUSIVE,
    NOT_COMPARED,
    NOT_RUN,
    PASSED,
    CheckResult,
    Evidence,
    Finding,
    Records,
)
from fusion_pipe.review.suites import Suite
from fusion_pipe.review.trials import Results, TrialRunner
from fusion_pipe.run.store import RunStore
from fusion_pipe.sandbox import tests as sandbox
from fusion_pipe.util import files
from fusion_pipe.util.text import fenced

ROUND = Round(ROLES["check"], "", [])
PATCH = "proofs.patch"
_SHOWN_OUTPUT = 4000  # characters of a log, for the author of a proof that does not load


class Collector:
    """`copy` is the run's frozen copy, which is only read."""

    def __init__(self, store: RunStore, copy: Path, timeout: float | None = None) -> None:
        self.store, self.run, self.config, self.copy = store, store.run, store.config, copy
        self.review = records.read(store.status).review
        self.trials = TrialRunner(self.run, self.config, self.review, timeout)
        self.suites = [
            *suites.configured(self.config),
            *suites.detected_in(self.run, copy, bool(self.config.sandbox.image)),
        ]
        self._checked: list[str] = []
        self._tried: list[tuple[str, int]] = []
        self._unloaded: list[tuple[str, Evidence]] = []

    def begin(self) -> None:
        self.store.open(ROUND)
        with self.run.edit() as status:
            status.rounds["check"].failed = True  # until it ends

    async def check_all(self, wanted: list[Suite]) -> None:
        async with anyio.create_task_group() as group:
            for suite in wanted:
                self._checked.append(suite.name)
                group.start_soon(self._check, suite)

    async def prove_all(self, ids: list[str] | None = None) -> None:
        """The proofs of these findings, or of all, that this command has not tried yet."""
        async with anyio.create_task_group() as group:
            for finding in records.read(self.run.load()).findings:
                for index in finding.proofs if ids is None or finding.id in ids else ():
                    if (finding.id, index) not in self._tried:
                        self._tried.append((finding.id, index))
                        group.start_soon(self._prove, finding, index)

    def end(self) -> None:
        with records.edit(self.run) as (status, kept):
            self._blame_proofs(kept)
            for finding in kept.findings:
                _relate_checks(finding, kept)
            shown = [(f.id, seen) for f in kept.findings for seen in f.evidence if (f.id, seen.wording) in self._tried]
            ran = {name: kept.checks[name] for name in self._checked}
            round_ = status.rounds["check"]
            round_.report = [_line(name, check) for name, check in ran.items()] + [
                f"{name}: {seen}" for name, seen in shown
            ]
            round_.failed = any(c.result != PASSED for c in ran.values()) or any(s.result == NOT_RUN for _, s in shown)
            if patch := proofs.as_patch(_confirmed_proofs(kept), self.copy):
                files.write(self.run.path / PATCH, patch)
                round_.report.append(f"To add the confirmed tests to the repo: git apply {self.run.path / PATCH}")

    def _blame_proofs(self, kept: Records) -> None:
        """Where the suite itself works, a proof that does not load is at fault, and not the place where it ran."""
        working = {name for name, check in kept.checks.items() if check.passing}
        for name, evidence in self._unloaded:
            if evidence.check in working:
                _add(
                    next(finding for finding in kept.findings if finding.id == name),
                    replace(evidence, result=INCONCLUSIVE),
                )

    async def _check(self, suite: Suite) -> None:
        done = records.read(self.run.load()).checks.get(suite.name)
        if done and done.result not in (NOT_RUN, NOT_COMPARED) and done.command == suite.command:
            return
        if why := self._why_not_runnable(suite, may_be_unconfined=suite.is_configured and not self.review.pull):
            result = CheckResult(result=NOT_RUN, detail=why)
        else:
            which = sandbox.kind(self.config)
            self.store.say(
                f"check: running {suite.name}" + ("" if which else ", with no sandbox, as you trust this repo")
            )
            result = replace(await checks.run_check(self.trials, suite), sandbox=which)
        with records.edit(self.run) as (_, kept):
            kept.checks[suite.name] = result

    def _why_not_runnable(self, suite: Suite, may_be_unconfined: bool) -> str | None:
        why = sandbox.why_none(self.config)
        if why and not may_be_unconfined:
            return f"refused: {why}"
        if why and not config.is_trusted(self.run.repo):
            return f"refused: {why}; or, if this repo is yours, run `fusion-pipe trust`"
        return suite.missing

    async def _prove(self, finding: Finding, index: int) -> None:
        wording = finding.wordings[index]
        proof = proofs.read(wording.proof, finding.id)
        suite = suites.for_proof(proof.path, wording.check, self.suites)
        earlier = next((seen for seen in finding.evidence if seen.wording == index), None)
        if earlier and earlier.result not in (NOT_RUN, INCONCLUSIVE) and suite and earlier.command == suite.command:
            return
        proof, judgement, results = await self._try(finding, index, proof)
        if judgement.does_not_load and (corrected := await self._ask_author(finding, index, proof, results)):
            proof, judgement, results = await self._try(finding, index, corrected)
        evidence = _evidence(index, proof, suites.for_proof(proof.path, wording.check, self.suites), judgement, results)
        if judgement.does_not_load:
            self._unloaded.append((finding.id, evidence))
        with records.edit(self.run) as (_, kept):
            stored = next(other for other in kept.findings if other.id == finding.id)
            stored.wordings[index].tests = list(judgement.tests)
            if results:  # as it really ran
                stored.proof = stored.wordings[index].proof = msgspec.to_builtins(proof)
            _add(stored, evidence)

    async def _try(self, finding: Finding, index: int, proof: Proof) -> tuple[Proof, Judgement, dict[str, Results]]:
        wording, was_proved = finding.wordings[index], index in finding.proved
        if why := proofs.why_unusable(proof, bool(self.review.base)):
            return proof, Judgement(INCONCLUSIVE, why), {}
        if not (suite := suites.for_proof(proof.path, wording.check, self.suites)):
            return (
                proof,
                Judgement(
                    NOT_RUN, f"no test runner was found for {proof.path}; name one under `checks:` (docs/proofs.md)"
                ),
                {},
            )
        if why := self._why_not_runnable(suite, may_be_unconfined=False):
            return proof, Judgement(NOT_RUN, why, tuple(wording.tests)), {}
        if not (placed := proof if was_proved else proofs.placed(proof, suite, self.copy)):
            return proof, Judgement(INCONCLUSIVE, "its path is not that of a test file in the repo"), {}
        self.store.say(f"check: running the proof of {finding.id}")
        results = await proofs.run_all(self.trials, placed, suite, f"{finding.id}.{index + 1}", only_head=was_proved)
        if was_proved:
            return placed, proofs.judge_again(placed.relation, wording.tests, results["head"]), results
        return placed, proofs.judge(placed.relation, results), results

    async def _ask_author(
        self, finding: Finding, index: int, proof: Proof, results: dict[str, Results]
    ) -> Proof | None:
        """Once: the run keeps the answer, and a repeat finds it."""
        wording, status = finding.wordings[index], self.run.load()
        suite = suites.for_proof(proof.path, wording.check, self.suites)
        if wording.seat not in status.roster or not suite or proof.relation == "counterexample":
            return None
        output = results[proofs.RELATIONS[proof.relation][0]].output[-_SHOWN_OUTPUT:]
        slots = {"claim": fenced(wording.claim), "test": fenced(proof.content), "output": fenced(output)}
        prompt = prompts.render(
            "proof", path=proof.path, command=shlex.join(suite.command).replace("{top}/", ""), **slots
        )
        try:
            [author] = roster.pinned(status.roster, self.config, [wording.seat])
        except FusionError:  # it is no longer in the configuration
            return None
        seat = Seat(author, prompt, f"{finding.id}.{index + 1}")
        [reply] = await rounds.play(Round(ROLES["proof"], "", [seat]), self.store)
        if reply.reason or not (code := blocks.code_blocks(reply.text)):
            return None
        block = max(code, key=lambda block: len(block.text))
        _, *after_language = block.label.partition("\n")[0].split() or [""]
        return replace(proof, path=after_language[0] if after_language else proof.path, content=block.text)


def _evidence(index: int, proof: Proof, suite: Suite | None, found: Judgement, results: dict[str, Results]) -> Evidence:
    return Evidence(
        kind="proof",
        wording=index,
        relation=proof.relation,
        result=found.result,
        detail=found.detail,
        check=suite.name if suite else None,
        command=suite.command if suite else None,
        runs={side: _outcome(ran) for side, ran in results.items()},
        logs=[ran.log for ran in results.values() if ran.log],
    )


def _outcome(results: Results) -> str:
    if results.having("failed"):
        return "fail"
    return "pass" if results.having("passed") else "error"


def _add(finding: Finding, evidence: Evidence) -> None:
    others = [seen for seen in finding.evidence if seen.kind != "proof" or seen.wording != evidence.wording]
    finding.evidence = sorted([*others, evidence], key=lambda seen: (seen.kind, seen.wording or 0))
    was_confirmed = finding.confirmed
    finding.confirmed = any(seen.result == CONFIRMED for seen in finding.evidence)
    finding.was_confirmed |= was_confirmed and not finding.confirmed  # another command does not undo what one showed
    finding.settle()


def _relate_checks(finding: Finding, kept: Records) -> None:
    """A check that a reviewer names is shown beside the finding. It never confirms one."""
    named = {wording.check for wording in finding.wordings}.intersection(kept.checks)
    finding.evidence = [seen for seen in finding.evidence if seen.kind == "proof" or seen.result == CONFIRMED]
    for name, check in ((name, check) for name, check in kept.checks.items() if name in named):
        finding.evidence.append(
            Evidence(kind="check", check=name, result=check.result, detail=check.detail, logs=[*check.logs])
        )


def _confirmed_proofs(kept: Records) -> list[Proof]:
    held = ((f, seen.wording) for f in kept.findings for seen in f.evidence if seen.result in (CONFIRMED, GONE))
    return [proofs.read(finding.wordings[index].proof, finding.id) for finding, index in held if index is not None]


def _line(name: str, check: CheckResult) -> str:
    where = f", in {check.logs[0]}" if check.logs and check.result != PASSED else ""
    return f"check {name}: {check.result} ({check.detail}{where})"
