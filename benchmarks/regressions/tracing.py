"""From a fix's test back to the commit that broke it."""

from msgspec import Struct

from benchmarks.regressions import history
from benchmarks.regressions.cases import Fix
from benchmarks.regressions.history import DAY, Commit
from benchmarks.regressions.upstream import Upstream, having
from fusion_pipe.review.runners import FAILED, PASSED

_MOST_SKIPPED = 3


class FixTest(Struct, frozen=True):
    """A test file as a fix left it."""

    upstream: Upstream
    fix: Commit
    path: str

    def culprit(self, guesses: list[str]) -> tuple[str, set[str]]:
        """A commit on which some of the tests that the fix mended stop passing, and those tests."""
        content, bad = self.upstream.text(self.fix.id, self.path), self.upstream.git("rev-parse", f"{self.fix.id}^")
        names = self._having(FAILED, bad, content)
        for guess in guesses if names else ():
            if not self._is_ancestor(guess, bad):
                continue
            results = self._results(guess, names)
            passing = having(PASSED, results)
            if mended := passing and passing & self._having(PASSED, self.fix.id, content):
                return self._bisect(mended, guess, bad), mended
            if set(results) == names:
                bad = guess
        return "", set()

    def _bisect(self, names: set[str], good: str, bad: str) -> str:
        """Commits on which the tests cannot run are passed over, up to a point."""
        passed, skipped = [good], set[str]()
        while len(skipped) <= _MOST_SKIPPED:
            by_worth = self.upstream.git("rev-list", "--bisect-all", bad, "--not", *passed).splitlines()
            untried = [name for line in by_worth if (name := line.split()[0]) not in (bad, *skipped)]
            if not untried:
                break
            # The neighbours of a commit that cannot run seldom can.
            middle = untried[len(untried) * len(skipped) // (_MOST_SKIPPED + 1)]
            if not (results := self._results(middle, names)):
                skipped.add(middle)
            elif having(FAILED, results):
                bad = middle
            else:
                passed.append(middle)
        return bad

    def _results(self, commit: str, names: set[str]) -> dict[str, str]:
        """Of those of these tests that ran to an end."""
        for content in self._contents(commit):
            results = self.upstream.run_on(commit, self.path, content)
            if ran := {name: results[name] for name in names if results.get(name) in (PASSED, FAILED)}:
                return ran
        return {}

    def _is_ancestor(self, commit: str, later: str) -> bool:
        return self.upstream.git("merge-base", commit, later, check=False) == commit

    def verified(self, commit: Commit, names: set[str]) -> Fix | None:
        """One and the same file must tell the commit from its parent."""
        for is_backported, content in enumerate(self._contents(commit.id)):
            failing = names & self._having(FAILED, commit.id, content)
            if broken := failing and failing & self._having(PASSED, f"{commit.id}^", content):
                days = (self.fix.time - commit.time) // DAY
                return Fix(self.fix.id, days, self.path, sorted(broken), bool(is_backported))
        return None

    def _having(self, outcome: str, commit: str, content: str) -> set[str]:
        return having(outcome, self.upstream.run_on(commit, self.path, content))

    def _contents(self, commit: str) -> list[str]:
        """The whole file, and then only the fix's edits to it."""
        edited = history.backported(self.upstream, self.fix.id, self.path, commit)
        return list(dict.fromkeys([self.upstream.text(self.fix.id, self.path), edited]))
