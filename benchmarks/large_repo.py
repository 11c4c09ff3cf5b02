"""A repo of 100,000 small files."""

import shutil
import statistics
from itertools import count

from benchmarks.measuring import medians, row, seconds
from tests.world import write


def rows(world, args):
    world.program("instant", "echo 'An answer.'")
    world.configure(participants={"a": {"command": ["instant"]}})
    small, world.repo, numbers = world.repo, world.top / "large", count()
    for n in range(100_000):
        write(world.repo / f"package{n % 50}/module{n % 2000}/file{n}.py", f"VALUE = {n}\n" * 20)
    world.git("init")
    world.git("config", "gc.auto", "0")
    world.commit({})
    world.git("repack", "-adq")

    def brief():
        write(world.repo / f"package0/module0/new{next(numbers)}.py", "EDITED = True\n")
        world.pipe("brief", "A task")

    worktrees, cold, warm = [], [], []
    for n in range(3):
        worktrees.append(seconds(lambda n=n: world.git("worktree", "add", "--detach", world.top / f"worktree{n}")))
        if n:
            shutil.move(world.home / ".cache", world.top / f"cache{n}")  # deleting would slow the disk down
        cold.append(seconds(brief))
        warm.append(seconds(brief))
    for name, times in (("`brief` at 100,000 files", cold), ("The same after an edit, with a warm cache", warm)):
        yield row(name, statistics.median(times), "`git worktree add`", statistics.median(worktrees))

    def a_round(repo):
        return lambda: world.pipe(
            "fan", "a", "--prompt", write(world.top / "p.md", f"Q{next(numbers)}"), "--run", runs[repo]
        )

    runs = {repo: world.pipe("brief", "A task", cwd=repo).stdout.strip() for repo in (small, world.repo)}
    large, usual, status = medians(a_round(world.repo), a_round(small), lambda: world.git("status"), times=7)
    yield row("A whole round there", large, "`git status`", status)
    yield row(
        "Of that, the guard and drift: all that a small repo's round does not take",
        large - usual,
        "`git status`",
        status,
    )
