import json
import socket
import subprocess
import sys
import sysconfig

import pytest

from tests.reviews import (
    BAD,
    GOOD,
    INVENTED,
    PYTEST,
    TRUE,
    answer,
    break_it,
    findings,
    finds,
    needs_sandbox,
    proof,
    refusal,
    review,
)
from tests.world import contents, until, write

PATCH = "--- a/src/calc.py\n+++ b/src/calc.py\n@@ -{0} +{0} @@\n-    return {1}\n+    return {2}\n"
FIX = PATCH.format(3, "min(value, high + 1)", "min(value, high)")
MUTANT = PATCH.format(3, "min(value, high)", "value")
HARMLESS = PATCH.format(7, "2 * x", "x + x")
CLAMP_TEST = "from calc import *\n\ndef test_top():\n    assert clamp(9, 0, 5) == 5\n"


@pytest.fixture
def world(world):
    break_it(world)
    return world


def results(run):
    return [[seen["result"] for seen in finding["evidence"]] for finding in findings(run)]


def commit_beside_the_bug(world, files):
    world.commit(files | {"src/calc.py": GOOD})
    write(world.repo / "src/calc.py", BAD)


@needs_sandbox
def test_a_regression_is_proved_blocks_shipping_and_is_gone_after_the_fix(world):
    finds(world, "ann", TRUE | {"proof": proof()}, INVENTED)
    first = review(world)
    answer(first, F1="rejected", F2="rejected")
    assert "F1 has a proof that has not run" in refusal(world)
    before = contents(world.repo)

    assert "F1: confirmed by its regression proof: fails on head, passes on base" in world.pipe("check").stdout
    logs = sorted(path.name for path in (first / "checks").iterdir())
    world.pipe("check")
    assert sorted(path.name for path in (first / "checks").iterdir()) == logs
    assert contents(world.repo) == before
    for said in ("rejected", "waived"):
        answer(first, F1=said, F2="rejected")
        assert f"F1 is confirmed, and cannot be {said}" in refusal(world)
    answer(first, F1="accepted", F2="rejected")
    world.pipe("record", "revise")

    world.script("ann")
    write(world.repo / "src/calc.py", BAD + "# not fixed\n")
    second = review(world, "--after", first)
    answer(second, F1="resolved", F2="rejected")
    assert "is still confirmed" in refusal(world)
    write(world.repo / "src/calc.py", "not Python")
    third = review(world, "--after", second)
    answer(third, F1="resolved", F2="rejected")
    assert "F1 has a proof that has not run" in refusal(world)
    write(world.repo / "src/calc.py", GOOD)
    review(world, "--after", third)
    assert "gone: F1; open: F2; new: none" in world.pipe("status").stdout
    world.pipe("record", "ship")
    world.pipe("verify", "--require", "ship")


@needs_sandbox
@pytest.mark.parametrize(
    ("attached", "result", "detail"),
    [
        (proof(relation="repair", patch=FIX, mutant=MUTANT), "confirmed", "passes on fixed, fails on mutant"),
        (proof("assert clamp(9, 0, 5) == 6", relation="feature"), "confirmed", "passes on head, fails on base"),
        (
            proof(relation="counterexample", control=proof("assert clamp(3, 0, 5) == 3")["content"]),
            "confirmed",
            "control",
        ),
        (proof(mutant=HARMLESS), "inconclusive", "it passes on mutant"),
        (proof("assert clamp(3, 0, 5) == 3"), "not reproduced", "it passes on head"),
        (proof("assert False"), "inconclusive", "it fails on base"),
        (proof("clamp(9, 0, 5) == 5 or __import__('absent')"), "inconclusive", "set-up error"),
        (proof("import pytest; assert clamp(9, 0, 5) == 5; pytest.skip()"), "inconclusive", "on base: set-up error"),
        (proof(relation="repair", patch=MUTANT), "inconclusive", "does not apply"),
        (proof(relation="repair"), "inconclusive", "has no `patch`"),
        (proof(path="src/calc.py"), "inconclusive", "not that of a test file"),
        (proof(path="../test_out.py"), "inconclusive", "not that of a test file"),
        (proof(path="tests/conftest.py"), "inconclusive", "not that of a test file"),
        (proof(path="--junitxml=test.xml"), "inconclusive", "not that of a test file"),
    ],
)
def test_relations(world, attached, result, detail):
    finds(world, "ann", TRUE | {"proof": attached})
    run = review(world)

    assert detail in world.pipe("check", "F1").stdout
    assert results(run) == [[result]]


@needs_sandbox
def test_a_check_that_does_not_work_is_no_reason_to_dismiss_a_proof(world):
    world.configure(checks={"unit": ["no-such-runner"]})
    finds(world, "ann", TRUE | {"proof": proof()})
    answer(review(world), F1="rejected")
    world.pipe("check", "F1", code=1)

    assert "F1 has a proof that has not run" in refusal(world)


UNITTEST = "import unittest\nfrom calc import *\n\nclass Test(unittest.TestCase):\n    def test_it(self):\n        {}\n"


@needs_sandbox
@pytest.mark.parametrize(
    ("attached", "result"),
    [
        (proof(content=UNITTEST.format("assert clamp(9, 0, 5) == 5")), "confirmed"),
        (proof(content=UNITTEST.format("assert clamp(3, 0, 5) == 3")), "not reproduced"),
        (proof(content=UNITTEST.format("self.skipTest('no')")), "could not run"),
        (proof(content=UNITTEST.format("assert 0"), path="test_elsewhere.py"), "could not run"),
        (proof(), "could not run"),
    ],
)
def test_a_proof_that_the_check_never_ran_has_not_passed(world, attached, result):
    commit_beside_the_bug(world, {"tests/test_old.py": UNITTEST.format("pass")})
    world.configure(
        checks={"lint": ["true", "tests"], "all": [sys.executable, "-m", "unittest", "discover", "-s", "tests"]}
    )
    finds(world, "ann", TRUE | {"proof": attached})
    run = review(world)
    world.pipe("check", "F1", code=int(result == "could not run"))

    assert results(run) == [[result]]


@needs_sandbox
@pytest.mark.parametrize(
    ("base", "head", "result"),
    [
        (
            "FAIL: test_a (v=0)\nFAILED (failures=1)",
            "FAIL: test_a (v=0)\nFAIL: test_a (v=9)\nFAILED (failures=2)",
            "failed",
        ),
        ("a.py:1:1: F821 cfg", "a.py:1:1: F821 cfg\na.py:7:1: F821 cfg", "failed"),
        ("not ok 1 - old", "not ok 1 - new\nnot ok 2 - old", "failed"),
        ("It broke", "It broke\nAnd again", "failed"),
        (
            "F [100%]\nFAILED t.py::a - 1\n1 failed",
            "F. [100%]\nFAILED t.py::a - 2\n1 failed, 1 passed",
            "fails on the base too",
        ),
        ("a.py:1:1: E1\na.py:2:1: E2\nFound 2 errors", "a.py:5:1: E2\nFound 1 error", "fails on the base too"),
    ],
)
def test_which_failures_are_new(world, base, head, result):
    world.commit({"output": base})
    write(world.repo / "output", head)
    world.configure(checks={"any": ["sh", "-c", "cat output; exit 1"]})
    world.pipe("brief", "--diff")

    assert f"check any: {result} (" in world.pipe("check", code=1).stdout


@needs_sandbox
def test_a_line_below_a_function_is_not_in_it(world):
    write(world.repo / "src/calc.py", GOOD.replace("2 * x", "3 * x") + "\n\nLIMIT = 10\n")
    finds(world, "ann", *(TRUE | {"quote": quote, "check": "unit"} for quote in ("LIMIT = 10", "return 3 * x")))
    run = review(world)
    world.pipe("check", code=1)

    assert results(run) == [["inconclusive"], ["confirmed"]]


@needs_sandbox
def test_another_tests_failure_is_not_the_proofs(world):
    commit_beside_the_bug(world, {"tests/test_top.py": CLAMP_TEST})
    world.configure(checks={"unit": [*PYTEST, "tests"]})
    finds(world, "ann", TRUE | {"proof": proof("assert double(1) == 2")})
    run = review(world)

    assert "without this test too" in world.pipe("check", "F1").stdout
    assert results(run) == [["inconclusive"]]


@needs_sandbox
def test_a_check_confirms_only_the_finding_whose_failure_it_is(world):
    commit_beside_the_bug(
        world, {"tests/test_top.py": CLAMP_TEST, "tests/test_old.py": "def test_double():\n    assert 0\n"}
    )
    other = TRUE | {"quote": "return 2 * x", "check": "unit"}
    other |= {"fails": "test_top"}
    shell = TRUE | {"quote": "max(value, low)", "check": f"touch {world.stage}/ran"}
    finds(world, "ann", TRUE | {"check": "unit"}, other, INVENTED | {"check": "unit"}, shell)
    run = review(world)
    answer(run, **dict.fromkeys(["F1", "F2", "F3", "F4"], "rejected"))
    assert "F1 names the check unit, which has not run" in refusal(world)

    assert "check unit: failed" in world.pipe("check", code=1).stdout
    assert results(run) == [["confirmed"], ["inconclusive"], ["inconclusive"], []]
    assert sorted(path.name for path in (run / "checks").iterdir()) == ["unit.base.txt", "unit.head.txt"]
    assert not (world.stage / "ran").exists()
    assert "the check unit failed; F1 is confirmed" in refusal(world)
    review(world, "--after", run)
    assert "the check unit could not run" in refusal(world)


@needs_sandbox
@pytest.mark.parametrize(
    ("test", "code", "result", "ships"),
    [
        ("def test_clamp():\n    pass\n", 0, "not reproduced", True),
        ("def test_clamp():\n    assert 0\n", 1, "inconclusive", True),
        ("import absent\n\ndef test_clamp():\n    pass\n", 1, "could not run", False),
    ],
)
def test_a_pass_an_old_failure_and_a_set_up_error_confirm_nothing(world, test, code, result, ships):
    commit_beside_the_bug(world, {"tests/test_clamp.py": test})
    finds(world, "ann", TRUE | {"check": "unit"})
    run = review(world)
    world.pipe("check", "unit", code=code)

    assert results(run) == [[result]]
    assert "F1 (major) is unanswered" in refusal(world)
    answer(run, F1="rejected")
    world.pipe("record", "ship", code=int(not ships))
    answer(run, F1="rejected", **{"check unit": {"waiver": "Ship it."}})
    world.pipe("record", "ship")


@needs_sandbox
def test_the_sandbox_has_no_network_no_home_and_no_way_to_the_repo(world):
    secrets = [
        write(path, "private") for path in (world.home / ".ssh/id", world.home / "diary.txt", world.repo / ".env")
    ]
    world.env |= {"LAB_TOKEN": "private", "FUSION_ATTESTATION_KEY": "private", "DATABASE_URL": "private"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        body = f"""import os, socket, subprocess
    assert socket.socket().connect_ex({listener.getsockname()})
    assert not any(map(os.path.exists, {[str(path) for path in (*secrets, world.repo / "runs", world.stage)]}))
    assert 'private' not in os.environ.values()
    assert not any(os.access(path, os.W_OK) for path in ('/', '/etc', os.__file__))
    open('{world.repo}/app.py', 'w').close(); open('{world.home}/made', 'w').close()
    subprocess.Popen(['sleep', '600'], start_new_session=True)
    assert b'Trust me' in subprocess.check_output(['git', 'log'])"""
        finds(world, "ann", TRUE | {"proof": proof(body)})
        run = review(world)
        before = contents(world.repo)
        world.pipe("check", "F1")

    assert results(run) == [["not reproduced"]], (run / "checks/F1.1.head.txt").read_text()
    assert contents(world.repo) == before
    assert not (world.home / "made").exists()


@needs_sandbox
def test_a_repos_script_cannot_name_a_folder_to_be_shown(world):
    secret = write(world.home / ".ssh/id", "private")
    write(world.repo / ".venv/bin/python", f"#!{secret}\n").chmod(0o755)
    own = write(world.home / "tools/check", f"#!/bin/sh\n! test -e {secret} && ! test -e {world.home}/tools/notes\n")
    own.chmod(0o755)
    write(world.home / "tools/notes", "private")
    world.configure(checks={"mine": [str(own)]})
    world.pipe("brief", "--diff")

    assert "check mine: passed" in world.pipe("check").stdout


@needs_sandbox
@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ("import time; time.sleep(600)", "did not end within 4 s"),
        ("bytearray(1 << 30)", "MemoryError"),
        ("import os, time; os.fork(); os.fork(); held = b'x' * (200 << 20); time.sleep(600)", "too much memory"),
        ("import os; os.system('for n in $(seq 600); do sleep 600 & done; wait')", "over 512 processes"),
    ],
)
def test_resources_are_bounded(world, body, detail):
    world.configure(sandbox={"memory_mb": 500})
    finds(world, "ann", TRUE | {"proof": proof(body)})
    review(world)

    assert detail in world.pipe("check", "F1", "--timeout", 4 if "within" in detail else 60).stdout


@needs_sandbox
@pytest.mark.parametrize("installed", ["editable, from an odd folder", "a release"])
def test_the_copys_code_is_what_gets_imported(world, installed):
    world.commit({".gitignore": ".venv/\n", "src/calc.py": GOOD})
    folder = "src" if installed == "a release" else "odd/place"
    if folder != "src":
        world.git("rm", "src/calc.py")
        world.commit({f"{folder}/calc.py": GOOD})
    write(world.repo / folder / "calc.py", BAD)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", world.repo / ".venv"], check=True)
    [site] = world.repo.glob(".venv/lib/*/site-packages")
    write(site / "pytest.pth", sysconfig.get_path("purelib"))
    write(*((site / "calc.py", GOOD) if folder == "src" else (site / "editable.pth", str(world.repo / folder))))
    world.configure(checks={"unit": [".venv/bin/python", *PYTEST[1:]]}, sandbox={"read": [sys.prefix]})
    finds(world, "ann", TRUE | {"file": f"{folder}/calc.py", "proof": proof()})
    review(world)

    assert "F1: confirmed" in world.pipe("check", "F1").stdout


def test_with_no_sandbox_checks_need_trust_and_proofs_are_refused(world):
    world.program("bwrap", "echo 'bwrap: No permissions' >&2; exit 1")
    world.configure(checks={"unit": ["sh", "-c", f'touch {world.stage}/ran; exec "$@"', "sh", *PYTEST]})
    finds(world, "ann", TRUE | {"proof": proof(f"open('{world.stage}/proof-ran', 'w')")})
    run = review(world)

    assert "fusion-pipe trust" in world.pipe("check", code=1).stdout
    assert not (world.stage / "ran").exists()
    world.pipe("trust")
    shown = world.pipe("check", code=1).stdout
    assert "check unit: passed" in shown
    assert "proof could not run: refused: there is no sandbox" in shown
    assert not (world.stage / "proof-ran").exists()
    answer(run, F1="rejected")
    assert "has a proof that has not run" in refusal(world)
    answer(run, F1={"disposition": "rejected", "reason": "Wrong.", "waiver": "No sandbox here; go on."})
    world.pipe("record", "ship")
    assert json.loads((run / "receipt.json").read_text())["review"]["waivers"] == {"F1": "No sandbox here; go on."}


def test_a_pack_can_require_a_proof(world):
    finds(world, "ann", TRUE, INVENTED)
    run = review(world, "--pack", "security")
    answer(run, F1="rejected", F2="rejected")

    assert (
        "contradict ship: F1 has no proof that ran, which its pack requires unless the operator waives it."
        in refusal(world)
    )


def test_docker_gets_a_pinned_image_and_no_network(world):
    """A stand-in for docker: it proves our command line, not the isolation."""
    world.program("docker", f'echo "$@" >> {world.stage}/docker')
    review(world)
    world.configure(sandbox={"image": "python:3"})
    assert "pinned by its digest" in world.pipe("check", code=2).stderr
    world.configure(sandbox={"image": f"python@sha256:{'a' * 64}"})
    world.pipe("check")

    ran, removed = (world.stage / "docker").read_text().splitlines()
    assert all(flag in ran.split() for flag in ("--network=none", "--read-only", "--pull=never", "--pids-limit=512"))
    assert f"--volume={world.repo}" not in ran
    assert removed.startswith("rm --force fusion-pipe-")


@needs_sandbox
def test_a_check_can_be_detached_and_cancelled(world):
    world.configure(checks={"slow": ["sleep", "600"], "quick": ["true"]})
    review(world)
    world.pipe("check", "slow", "--detach", code=4)
    world.pipe("record", "ship", code=4)
    world.pipe("cancel")
    until(lambda: not world.processes())

    world.pipe("status", code=1)
    assert "the check slow could not run" in refusal(world)
    world.pipe("check", "quick", "--detach", code=4)
    assert "check quick: passed" in world.pipe("status", "--wait", "60").stdout
    assert "Did you mean 'quick'?" in world.pipe("check", "quik", code=2).stderr
