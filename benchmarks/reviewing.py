"""`review` on the latest commits of real repos, with reviewers and a check that end at once."""

import json
import os
import statistics
from itertools import count

from benchmarks.measuring import seconds

_COMMITS = 20
_numbers = count()


def rows(world, args):
    world.program("clean", """echo '{"findings": [], "covered": ["the change"]}'""")
    reviewers = {name: {"command": [str(world.bin / "clean")], "family": name} for name in "ab"}
    world.env["PATH"] += os.pathsep + os.environ["PATH"]
    world.configure(participants=reviewers, roster=list(reviewers), checks={"none": ["true"]})
    for repo in args.reviewed:
        commits = world.git("rev-list", "--no-merges", "--min-parents=1", f"-{_COMMITS}", "HEAD", cwd=repo).split()
        measured = [found for commit in commits if (found := _review(world, repo, commit))]
        times, prompts, patches = zip(*measured, strict=True)
        over = sum(prompt > 3 * patch + 16_000 for prompt, patch in zip(prompts, patches, strict=True))
        files = len(world.git("ls-files", cwd=repo).splitlines())
        yield (
            f"`review` of {len(measured)} commits of {repo.name}, which has {files:,} files",
            f"the first {times[0]:.2f} s, the median {statistics.median(times):.2f} s",
            f"prompt {statistics.median(prompts) / 1000:.1f} kB, patch {statistics.median(patches) / 1000:.1f} kB",
            f"{over} over the bound",
        )


def _review(world, repo, commit):
    """The seconds, the prompt's bytes and the patch's; or None for a commit with nothing to show."""
    run, span = world.top / f"review-{next(_numbers)}", f"{commit}^..{commit}"
    took = seconds(lambda: world.pipe("review", "--diff", span, "--run", run, cwd=repo, code=None))
    if not run.exists():
        return None
    assert json.loads((run / "status.json").read_text())["coverage"]["ok"] == 2
    prompt = max(path.stat().st_size for path in run.glob("prompts/*"))
    return took, prompt, len(world.git("diff", span, cwd=repo).encode())
