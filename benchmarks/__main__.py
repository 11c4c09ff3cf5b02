"""Measure this pipe beside its peers and beside the limit. docs/performance.md says how to run it."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

from tests.world import World

SUITES = ("overhead", "large_repo", "serving", "scale", "reviewing", "cycle", "failures")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"default: all of {', '.join(SUITES)}")
parser.add_argument("--fusion", type=Path, help="a checkout of malakhov-dmitrii/fusion")
parser.add_argument("--engine", type=Path, help="a checkout of luckeyfaraday/fusion-engine; it needs httpx")
parser.add_argument("--repo", type=Path, help="a small real repo, which is cloned to work in")
parser.add_argument("--reviewed", type=Path, nargs="+", default=[], help="real repos, for `reviewing` to read")
parser.add_argument("--catalogue", type=Path, help="opencode's models.json, as it caches it once it has been online")
parser.add_argument("--reply", type=float, nargs="+", default=[10], help="seconds for each reply in `cycle`")
args = parser.parse_args()
assert os.environ.get("FUSION_TEST_SEALED"), "run this under scripts/sealed"

print("| Work | This pipe | Beside it | Ratio |\n|---|---|---|---|")
for suite in args.suites or SUITES:
    with tempfile.TemporaryDirectory() as top:
        world = World(Path(top))
        if args.repo:
            world.git("clone", "--no-hardlinks", args.repo.resolve(), world.top / "real")
            world.repo = world.top / "real"
        for row in importlib.import_module(f"benchmarks.{suite}").rows(world, args):
            print(f"| {' | '.join(row)} |", flush=True)
