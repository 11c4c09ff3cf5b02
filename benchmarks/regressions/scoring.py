"""Whether a reviewer's proof shows the known bug, by running it with and without the upstream fix."""

import os
import threading
from pathlib import Path

from benchmarks.regressions.cases import Case
from benchmarks.regressions.upstream import Upstream, having
from fusion_pipe.review import proofs
from fusion_pipe.review.proofs import Proof
from fusion_pipe.review.runners import FAILED, PASSED
from fusion_pipe.util.git import GitError, private_git

_CORES = threading.Semaphore(os.cpu_count() or 1)


def is_mended_by_the_fix(upstream: Upstream, case: Case, given: object, finding: str) -> bool:
    """A test in it fails on the commit. It passes with the fix applied there, or starts to pass at the fix itself."""
    proof = proofs.read(given, finding)
    if not case.fix or proofs.why_unusable(proof, has_base=True):
        return False
    fix = case.fix.commit
    with _CORES:
        if not (failing := having(FAILED, _run(upstream, proof, case.commit))):
            return False
        if failing & having(PASSED, _run(upstream, proof, case.commit, upstream.source_patch(fix))):
            return True
        mended = failing & having(PASSED, _run(upstream, proof, fix))
        return bool(mended and mended & having(FAILED, _run(upstream, proof, f"{fix}^")))


def _run(upstream: Upstream, proof: Proof, commit: str, patch: str = "") -> dict[str, str]:
    with upstream.copy_of(commit) as copy:
        if patch and not _applies(patch, copy):
            return {}
        suite = upstream.suite_for(copy, proof.path)
        placed = suite and proofs.placed(proof, suite, copy)
        return upstream.run(copy, placed.path, placed.content) if placed else {}


def _applies(patch: str, copy: Path) -> bool:
    try:
        private_git(copy)("apply", "--ignore-whitespace", stdin=[patch])
    except GitError:
        return False
    return True
