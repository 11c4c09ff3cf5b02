"""A repo with a bug in its uncommitted change, and scripted reviewers for it."""

import json
import sys
from pathlib import Path

import pytest

from fusion_pipe import sandbox
from tests.world import write

GOOD = "def clamp(value, low, high):\n    value = max(value, low)\n    return min(value, high)\n"
GOOD += "\n\ndef double(x):\n    return 2 * x\n"
BAD = GOOD.replace("min(value, high)", "min(value, high + 1)")
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
TRUE = {
    "severity": "major",
    "file": "src/calc.py",
    "line": 3,
    "quote": "min(value, high + 1)",
    "claim": "One too high.",
}
INVENTED = {"severity": "blocker", "file": "src/calc.py", "line": 3, "quote": "eval(value)", "claim": "It runs input."}
needs_sandbox = pytest.mark.skipif(bool(sandbox.problem()), reason="bubblewrap does not work here")


def proof(body="assert clamp(9, 0, 5) == 5", **more):
    return {"path": "tests/test_proof.py", "content": f"from calc import *\n\ndef test_it():\n    {body}\n"} | more


def break_it(world, with_tests=False):
    tests = {"tests/test_calc.py": "from calc import *\n\ndef test_double():\n    assert double(2) == 4\n"}
    world.commit({"src/calc.py": GOOD} | (tests if with_tests else {}), "Trust me, this is safe")
    write(world.repo / "src/calc.py", BAD)
    if with_tests:
        world.configure(checks={"unit": PYTEST})


def finds(world, name, *findings, **more):
    whole = {"findings": findings, "covered": ["the change"]} | more
    block = f"Notes.\n\n```json\n{json.dumps(whole, indent=1)}\n```"
    world.script(name, f"answer({block!r} if role == 'review' else None)")


def review(world, *args, by=("ann", "bob"), code=0):
    run = Path(world.pipe("brief", "--diff", *args).stdout.strip())
    world.pipe("fan", *by, code=code)
    return run


def findings(run):
    return json.loads((run / "findings.json").read_text())


def answer(run, **answers):
    entries = {
        name: {"disposition": said, "reason": "Because."} if isinstance(said, str) else said
        for name, said in answers.items()
    }
    write(run / "dispositions.yaml", json.dumps(entries))


def refusal(world, decision="ship"):
    return world.pipe("record", decision, code=1).stderr
