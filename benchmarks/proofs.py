"""Undo upstream fixes, and give each fix's own test as the proof: python -m benchmarks.proofs CHECKOUT...

Each checkout is of a repo in fixes.json, in a folder of that repo's name, with its dependencies installed. It must be
clean, since this checks other commits out there. It is put back afterwards.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import seconds
from tests.world import PIPE, write

REPOS = {
    name.partition("/")[2]: repo
    for name, repo in json.loads(Path(__file__).with_name("fixes.json").read_text()).items()
}


def git(repo, *args):
    argv = [
        "git",
        "-c",
        "user.name=Benchmark",
        "-c",
        "user.email=benchmark@example.com",
        "-c",
        "core.hooksPath=/dev/null",
    ]
    return subprocess.run([*argv, *args], cwd=repo, check=True, capture_output=True).stdout.decode()


def by_hand(repo, command, test):
    """The seconds that the test file takes, once its caches are warm."""
    names = "|".join(re.findall(r"(?m)^func (Test\w*)", (repo / test).read_text()))
    line = command.format(test=test, stem=Path(test).stem, names=f"^({names})$")
    return [seconds(lambda: subprocess.run(line, shell=True, cwd=repo, capture_output=True)) for _ in range(2)][1]


def undo(repo, commit, test, command):
    """Leaves the fix, without its test, committed, and its undoing as the work. Returns the seconds by hand."""
    git(repo, "checkout", "--force", "--detach", commit)
    on_fix = by_hand(repo, command, test)
    git(repo, "checkout", f"{commit}^", "--", ".", f":(exclude){test}")
    on_undoing = by_hand(repo, command, test)
    git(repo, "checkout", commit, "--", ".")
    git(repo, "checkout", f"{commit}^", "--", test)
    git(repo, "commit", "--message", "The fix without its test")
    git(repo, "restore", f"--source={commit}^", "--", ".")
    return on_fix + on_undoing


def review(repo, top, proofs):
    """The result of each proof, and the seconds that `check` takes for the first once its caches are warm."""
    found = [{"severity": "major", "claim": f"Claim {n}", "proof": proof} for n, proof in enumerate(proofs)]
    reply = write(top / "reply.json", json.dumps({"findings": found}))
    config = write(top / "config.yaml", json.dumps({"participants": {"script": {"command": ["cat", str(reply)]}}}))
    env = os.environ | {"FUSION_CONFIG": str(config), "FUSION_RUN_ROOT": str(top), "XDG_STATE_HOME": str(top)}

    def pipe(*args):
        return subprocess.run([PIPE, *args], cwd=repo, env=env, capture_output=True, text=True).stdout.strip()

    def reviewed():
        run = pipe("brief", "--diff")
        pipe("fan", "script", "--run", run)
        return run

    pipe("check", "F1", "F2", "--run", first := reviewed())
    evidence = [finding["evidence"][0] for finding in json.loads(Path(first, "findings.json").read_text())]
    second = reviewed()
    return evidence, seconds(lambda: pipe("check", "F1", "--run", second))


def rows(repo):
    known, start = REPOS[repo.name], git(repo, "rev-parse", "--abbrev-ref", "HEAD").strip()
    assert start != "HEAD" and not git(repo, "status", "--porcelain"), f"{repo} must be clean, and on a branch"
    try:
        for commit, test in known["fixes"].items():
            proofs = [{"path": test, "content": git(repo, "show", f"{at}:{test}")} for at in (commit, f"{commit}^")]
            limit = undo(repo, commit, test, known["by_hand"])
            with tempfile.TemporaryDirectory() as top:
                (own, earlier), took = review(repo, Path(top), proofs)
            result = own["result"] if own["result"] == "confirmed" else f"{own['result']}: {own['detail']}"
            times = f"{took:.1f} s", f"{limit:.1f} s"
            yield repo.name, known["language"], own["check"] or "none", commit[:8], result, earlier["result"], *times
    finally:
        git(repo, "checkout", "--force", start)


if __name__ == "__main__":
    print("| Repo | Language | Runner | Fix | Its test | The test from before it | `check` | By hand |")
    print("|---" * 8 + "|")
    for checkout in sys.argv[1:]:
        for row in rows(Path(checkout).resolve()):
            print(f"| {' | '.join(row)} |", flush=True)
