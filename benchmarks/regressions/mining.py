"""Finding a repo's regressions, and choosing controls beside them."""

import math
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchmarks.regressions import history
from benchmarks.regressions.cases import Case, Fix
from benchmarks.regressions.history import DAY, Commit
from benchmarks.regressions.tracing import FixTest
from benchmarks.regressions.upstream import Upstream, having, is_source
from fusion_pipe.review.runners import PASSED
from fusion_pipe.util import files
from fusion_pipe.util.text import note

_LARGEST_FIX = 120  # lines of code; a larger commit does more than fix one bug
_LARGEST_CASE = 3000  # lines in all files
_LEAST_REWRITTEN = 8  # lines
_DAYS_BEFORE = (45, 180, 500)
_CONTROL_AGE = 180 * DAY  # the later history in which no fix may have touched a control
_CONTROL_TRIES = 60
_REGRESSIONS_A_CONTROL = 3


class Miner:
    def __init__(self, upstream: Upstream, journal: Path, since: int) -> None:
        self.upstream, self.journal = upstream, journal / upstream.path.name
        self.commits = history.commits(upstream, since)
        self._blamed = cache(lambda fix: history.blamed(upstream, self.commits[fix], context=0))
        self.url, self.head = upstream.git("remote", "get-url", "origin"), upstream.git("rev-parse", "HEAD")

    def search(self, tries: int, named: list[str]) -> None:
        """The journal keeps what each fix led to, so none is tried twice."""
        chosen = [commit for commit in self.commits.values() if commit.id.startswith(tuple(named))]
        for fix in [*chosen, *(self._candidates()[:tries] if tries else ())]:
            if fix.test_files and not (file := self.journal / f"{fix.id}.json").exists():
                case = self._trace(fix)
                note(f"{self.upstream.path.name} {fix.id[:8]}: " + (f"fixes {case.commit[:8]}" if case else "nothing"))
                files.write_json(file, case)

    def regressions(self) -> list[Case]:
        """The hardest first."""
        kept = (msgspec.json.decode(file.read_bytes(), type=Case | None) for file in self.journal.glob("*.json"))
        by_commit = {case.commit: case for case in sorted(filter(None, kept), key=_hardness)}
        reviewable = (case for name, case in by_commit.items() if _is_reviewable(self.commits.get(name)))
        return sorted(reviewable, key=_hardness, reverse=True)

    def _candidates(self) -> list[Commit]:
        """Likeliest first: what calls itself a regression, and then what came out soonest after a feature release."""
        small = [one for one in self.commits.values() if 0 < one.lines <= _LARGEST_FIX and one.test_files]
        patch = history.patch_numbers(self.upstream, small)
        fixes = [commit for commit in small if commit.looks_like_a_fix or commit.id in patch]
        return sorted(fixes, key=lambda fix: (not fix.tells_of_a_regression, patch.get(fix.id, math.inf)))

    def _trace(self, fix: Commit) -> Case | None:
        test = FixTest(self.upstream, fix, fix.test_files[0])
        name, tests = test.culprit(self._guesses(fix))
        culprit = self.commits.get(name)
        known = culprit and test.verified(culprit, tests)
        return self._case(culprit, test.path, known) if culprit and known else None

    def _guesses(self, fix: Commit) -> list[str]:
        """Blame misses a fault that lies away from its fix, so the code of some months before is tried too."""
        blamed = (self.commits.get(name) for name in history.blamed(self.upstream, fix, context=3))
        suspects = [commit.id for commit in blamed if commit and _is_suspect(commit, fix)][:1]
        guesses = [guess for name in suspects for guess in (name, self.upstream.git("rev-parse", f"{name}^"))]
        for days in _DAYS_BEFORE:
            age = f"--min-age={fix.time - days * DAY}"
            guesses += self.upstream.git("rev-list", "-1", "--first-parent", age, f"{fix.id}^").split()
        return guesses

    def _case(self, commit: Commit, test_file: str, fix: Fix | None) -> Case:
        with self.upstream.copy_of(commit.id) as copy:
            suite = self.upstream.suite_for(copy, test_file)
        assert suite and suite.runner, "this test file has just run there"
        return Case(self.url, self.head, commit.id, suite.runner.name, commit.lines, fix)

    def control(self, regression: Case, taken: set[str]) -> Case | None:
        """A commit like the regression in size and date, whose lines no later fix changed."""
        assert regression.fix
        model, path = self.commits[regression.commit], regression.fix.test_file
        known = {case.commit for case in self.regressions()} | taken
        end = max(commit.time for commit in self.commits.values()) - _CONTROL_AGE
        others = [one for one in self.commits.values() if one.id not in known and one.time <= end]
        nearest = sorted(filter(_is_reviewable, others), key=lambda commit: _distance(commit, model))
        usable = (one for one in nearest[:_CONTROL_TRIES] if not self._was_fixed(one) and self._tests_run(one, path))
        return next((self._case(commit, path, None) for commit in usable), None)

    def _was_fixed(self, commit: Commit) -> bool:
        sources = set(filter(is_source, commit.changed))
        later = (one for one in reversed(self.commits.values()) if one.time >= commit.time and one.looks_like_a_fix)
        return any(commit.id in self._blamed(fix.id) for fix in later if sources.intersection(fix.changed))

    def _tests_run(self, commit: Commit, path: str) -> bool:
        """On both sides, so that a proof can be confirmed on a control as on a regression."""
        sides = (commit.id, f"{commit.id}^")
        return all(having(PASSED, self.upstream.run_on(side, path, self.upstream.text(side, path))) for side in sides)


def _is_reviewable(commit: Commit | None) -> bool:
    return bool(commit and commit.lines and sum(commit.changed.values()) <= _LARGEST_CASE)


def _is_suspect(commit: Commit, fix: Commit) -> bool:
    """A commit that only adds code seldom breaks what worked."""
    rewritten = sum(commit.removed.get(path, 0) for path in fix.changed if is_source(path))
    return _is_reviewable(commit) and rewritten >= _LEAST_REWRITTEN and 5 * DAY <= fix.time - commit.time <= 800 * DAY


def _hardness(case: Case) -> tuple[int, str]:
    """Size and lifetime count alike, each up to a point, so that neither makes up for the other."""
    days = case.fix.days_later if case.fix else 0
    return min(case.lines, 300) * min(days + 1, 180), case.fix.commit if case.fix else ""


def _distance(commit: Commit, model: Commit) -> float:
    """Twice the size is as far off as two years."""
    return abs(math.log2(commit.lines / model.lines)) + abs(commit.time - model.time) / (730 * DAY)


def cases_of(miners: list[Miner], keep: int) -> list[Case]:
    found = [(miner, case) for miner in miners for case in miner.regressions()[:keep]]
    controls: list[Case] = []
    for miner, regression in found[::_REGRESSIONS_A_CONTROL]:
        if control := miner.control(regression, {case.commit for case in controls}):
            controls.append(control)
    kinds = ([case for _, case in found], controls)
    return [replace(case, half="AB"[index % 2]) for kind in kinds for index, case in enumerate(kind)]
