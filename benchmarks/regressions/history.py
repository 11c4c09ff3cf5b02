"""What git alone can say: which commits look like fixes, and whose lines they changed."""

import re
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from benchmarks.regressions.upstream import Upstream, is_source, is_test
from fusion_pipe.util import files

DAY = 86400
# Words only choose what to try first. Tests decide what is a regression.
_REGRESSION = re.compile(r"(?i)regress|\bbroke|introduced (in|by)|revert|restore")
_FIX = re.compile(r"(?i)fix|\bbug|panic|crash|prevent|correct|wrong|close[sd]? #")


class Commit(Struct, frozen=True):
    id: str
    time: int
    message: str
    changed: dict[str, int]  # by path, the lines added and removed
    removed: dict[str, int]

    @property
    def lines(self) -> int:
        return sum(count for path, count in self.changed.items() if is_source(path))

    @property
    def test_files(self) -> list[str]:
        """The most changed comes first."""
        return sorted(filter(is_test, self.changed), key=lambda path: -self.changed[path])

    @property
    def tells_of_a_regression(self) -> bool:
        return bool(_REGRESSION.search(self.message))

    @property
    def looks_like_a_fix(self) -> bool:
        return bool(self.lines) and (self.tells_of_a_regression or bool(_FIX.search(self.message)))


def commits(upstream: Upstream, since: int) -> dict[str, Commit]:
    """Those with one parent, newest first."""
    options = ("--min-parents=1", "--max-parents=1", "--no-renames", "--numstat", "--format=%x00%H %ct %B%x00")
    parts, found = upstream.git("log", f"--max-age={since}", *options).split("\0")[1:], {}
    for header, counts in zip(parts[::2], parts[1::2], strict=True):
        name, time, message = header.split(" ", 2)
        rows = re.findall(r"(?m)^(\d+)\t(\d+)\t(.*)", counts)
        changed = {path: int(added) + int(gone) for added, gone, path in rows}
        found[name] = Commit(name, int(time), message, changed, {path: int(gone) for _, gone, path in rows})
    return found


def patch_numbers(upstream: Upstream, wanted: list[Commit]) -> dict[str, int]:
    """For those that first came out in a patch release, its last number: 2 for 1.4.2."""
    tags = upstream.git("tag", "--list", "--sort=version:refname").split()
    numbers, ids, earlier = {}, {commit.id for commit in wanted}, []
    for release in filter(None, (re.fullmatch(r"v?\d+\.\d+(?:\.(\d+))?", tag) for tag in tags)):
        new = ids.intersection(upstream.git("rev-list", release[0], "--not", *earlier, "--").split())
        numbers |= dict.fromkeys(new, int(release[1] or 0))
        earlier.append(release[0])
    return {name: number for name, number in numbers.items() if number}


def blamed(upstream: Upstream, fix: Commit, context: int) -> list[str]:
    """The commits that wrote the lines which the fix changed, and that many lines around. Most lines first."""
    counts = Counter[str]()
    for path in filter(is_source, fix.changed):
        patch = upstream.git("diff", f"-U{context}", f"{fix.id}^", fix.id, "--", path)
        hunks = re.findall(r"(?m)^@@ -([1-9]\d*)(?:,(\d+))? ", patch)
        if ranges := [f"-L{start},+{int(count or 1) or 1}" for start, count in hunks]:
            lines = upstream.git("blame", "-w", "--porcelain", *ranges, f"{fix.id}^", "--", path, check=False)
            counts.update(re.findall(r"(?m)^([0-9a-f]{40,}) \d", lines))
    return [name for name, _ in counts.most_common()]


def backported(upstream: Upstream, fix: str, path: str, commit: str) -> str:
    """The test file as it was at that commit, with the fix's edits to it."""
    with TemporaryDirectory() as top:
        versions = {Path(top, "old"): commit, Path(top, "before"): f"{fix}^", Path(top, "after"): fix}
        for file, version in versions.items():
            files.write(file, upstream.text(version, path))
        return upstream.git("merge-file", "--stdout", "--theirs", *map(str, versions)) + "\n"
