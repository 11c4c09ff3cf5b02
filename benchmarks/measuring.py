"""Clocks, and the rows that they fill."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

from tests.world import PIPE, ROOT


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(*works, times=15):
    """Taken in turns, so that a busy moment weighs on all alike. The first turn only warms up."""
    turns = [[seconds(work) for work in works] for _ in range(times + 1)]
    return [statistics.median(column) for column in zip(*turns[1:], strict=True)]


def with_memory(world, *args, codes=(0,)):
    """The seconds and peak megabytes of one command."""
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    with open(world.top / "stderr", "w+") as errors:
        # Through a small process, since a child starts with the peak of its parent.
        probe = "import os, sys; _, s, u = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)"
        probe += "; print(os.waitstatus_to_exitcode(s), u.ru_maxrss, file=sys.stderr)"
        argv = [sys.executable, "-I", "-S", "-c", probe, PIPE, *map(str, args)]
        subprocess.run(argv, env=world.env, cwd=world.repo, stdin=quiet, stdout=quiet, stderr=errors)
        took = time.perf_counter() - began
        errors.seek(0)
        *_, code, peak = (said := errors.read()).split()
    assert int(code) in codes, said[-2000:]
    return took, int(peak) / 1000


def row(work, ours, name, theirs, unit="s", more_is_better=False):
    ratio = (ours / theirs) if more_is_better else (theirs / ours)
    verdict = f"{ratio:.1f}x better" if ratio >= 1 else f"{1 / ratio:.1f}x worse"
    return work, f"{ours:.3g} {unit}", f"{name}: {theirs:.3g} {unit}", verdict


def bash_peer(world, args, *words):
    argv = ["bash", args.fusion.resolve() / "skills/fusion/fusion.sh", *words]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(argv, env=world.env, cwd=world.repo, stdin=quiet, stdout=quiet, stderr=quiet)


@contextmanager
def fast_models():
    """Yields the base URL of `fast_models.py`, in a process of its own."""
    server = subprocess.Popen([sys.executable, ROOT / "benchmarks/fast_models.py"], stdout=subprocess.PIPE, text=True)
    try:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
    finally:
        server.kill()
        server.wait()


def with_real_clis(world):
    for program in world.bin.iterdir():
        program.unlink()
    world.env["PATH"] = os.environ["PATH"]
