"""The pipe's own time, with participants that answer at once."""

import subprocess
import sys
from itertools import count

from benchmarks.measuring import bash_peer, fast_models, medians, row, with_memory
from tests.world import write

LIMIT = "Python running `true` through anyio"


def rows(world, args):
    for cli in ("claude", "codex"):
        world.program(cli, "echo 'An answer.'")
    scripts = {
        name: {"command": [str(world.bin / cli)], "family": name} for name, cli in (("a", "claude"), ("b", "codex"))
    }
    world.configure(participants=scripts, budget={"calls": 1000})
    numbers, run = count(), world.fan("a", "b")

    def fresh():
        return write(world.top / "prompt.md", f"Question {next(numbers)}")

    def bare():
        subprocess.run([sys.executable, "-c", "import anyio; anyio.run(anyio.run_process, ['true'])"], check=True)

    def own_run():
        return world.pipe("brief", "A task").stdout.strip()

    for command in ("--help", "status", "collect"):
        ours, limit = medians(lambda c=command: world.pipe(c, *["--run", run] * (c != "--help")), bare)
        yield row(f"`{command}`", ours, LIMIT, limit)
    started = [own_run() for _ in range(32)]
    works = {
        "A round of two scripts": lambda: world.pipe("fan", "a", "b", "--run", started.pop()),
        "The same, with the freeze": lambda: world.fan("a", "b", task=f"Task {next(numbers)}"),
        "`ask`: two scripts and a judge": lambda: world.pipe("ask", "Why?", "-m", "a", "-m", "b"),
    }
    for name, work in works.items():
        ours, limit = medians(work, bare)
        yield row(name, ours, LIMIT, limit)

    def peer():
        bash_peer(world, args, "fan", "draft", fresh(), world.top / str(next(numbers)), "claude", "codex").wait()

    if args.fusion:
        ours, theirs = medians(works["A round of two scripts"], peer)
        yield row("A round of two scripts", ours, "bash fusion", theirs)
    with fast_models() as url:
        world.configure(participants={"lab": {"url": url, "model": "1x1"}})
        turns = (with_memory(world, "fan", *["lab"] * 200, "--run", own_run()) for _ in range(5))
        took, peak = sorted(turns)[2]
        yield row(f"A round of 200 HTTP participants that take 1 s, in {peak:.0f} MB", took, "One of them", 1)
