import json
import socket
import subprocess
import sys
import sysconfig

import pytest

from tests.credentials import KEY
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
    break_it(world, with_tests=True)
    return world


def results(run):
    return [[seen["result"] for seen in finding["evidence"]] for finding in findings(run)]


def commit_beside_the_bug(world, files):
    world.commit(files | {"src/calc.py": GOOD})
    write(world.repo / "src/calc.py", BAD)


@pytest.mark.slow
@needs_sandbox
def test_a_regression_is_proved_blocks_shipping_and_is_gone_after_the_fix(world):
    finds(world, "ann", TRUE | {"proof": proof()}, INVENTED)
    first = review(world)
    answer(first, F1="rejected", F2="rejected")
    assert "F1 has a proof that has not run" in refusal(world)
    before = contents(world.repo)

    assert "test_it passes on base and fails on head" in world.pipe("check").stdout
    logs = sorted(path.name for path in (first / "checks").iterdir())
    world.pipe("check")
    assert sorted(path.name for path in (first / "checks").iterdir()) == logs
    assert contents(world.repo) == before
    for said in ("rejected", "waived"):
        answer(first, F1=said, F2="rejected")
        assert f"F1 is confirmed, and cannot be {said}" in refusal(world)
    answer(first, F1="accepted", F2="rejected")
    world.pipe("record", "revise")

    def again(earlier, code):
        write(world.repo / "src/calc.py", code)
        run = review(world, "--after", earlier)
        world.pipe("check", code=None)
        answer(run, F1="resolved", F2="rejected")
        return run

    world.script("ann")
    second = again(first, BAD + "# not fixed\n")
    assert "is still confirmed" in refusal(world)
    third = again(second, "not Python")
    assert "F1 has a proof that has not run" in refusal(world)
    again(third, GOOD)
    assert "gone: F1; open: F2; new: none" in world.pipe("status").stdout
    world.pipe("record", "ship")
    world.pipe("verify", "--require", "ship")


@pytest.mark.slow
@needs_sandbox
def test_only_the_operator_can_ship_a_confirmed_finding_and_its_proof_can_be_added_to_the_repo(world):
    block = json.dumps({"findings": [TRUE | {"proof": {"path": "tests/test_top.py"}}]})
    world.script("ann", f"answer({f'```python tests/test_top.py{chr(10)}{CLAMP_TEST}```{chr(10)}{block}'!r})")
    run = review(world)
    world.pipe("check")
    answer(run, F1={"disposition": "waived", "reason": "Meant.", "waiver": "The top is exclusive now."})
    world.pipe("record", "ship")

    assert json.loads((run / "receipt.json").read_text())["review"]["waivers"] == {"F1": "The top is exclusive now."}
    world.git("apply", run / "proofs.patch")
    assert (world.repo / "tests/test_top.py").read_text() == CLAMP_TEST


CONTROL = proof("assert clamp(3, 0, 5) == 3")["content"]
WIDER = PATCH.format(3, "min(value, high + 1)", "min(value, high + 2)")
RELATIONS = [
    (proof(relation="repair", patch=FIX), "confirmed", "passes on fixed and fails on head"),
    (proof("assert clamp(9, 0, 5) == 6", relation="feature"), "reproduced", "passes on head and fails on base"),
    (proof("assert clamp(9, 0, 5) == 6", relation="feature", mutant=WIDER), "confirmed", "fails on the mutant"),
    (proof("assert clamp(9, 0, 5) == 6", relation="feature", mutant=HARMLESS), "reproduced", "no mutant shows"),
    (proof("assert False", relation="counterexample", control=CONTROL), "reproduced", "control"),
    (proof("assert clamp(3, 0, 5) == 3"), "not reproduced", "it passes on head"),
    (proof("assert False"), "inconclusive", "no test both passes on base and fails on head"),
    (proof("import pytest; assert clamp(9, 0, 5) == 5; pytest.skip()"), "inconclusive", "ran on base"),
    (proof(content="from calc import *\nassert clamp(9, 0, 5) == 5\ndef test_it(): pass"), "could not run", "on head"),
    (proof(relation="repair", patch=MUTANT), "inconclusive", "does not apply"),
    (proof(relation="repair"), "inconclusive", "has no `patch`"),
    (proof(path="src/calc.py"), "inconclusive", "not that of a test file"),
    (proof(path="../test_out.py"), "inconclusive", "not that of a test file"),
    (proof(path="tests/conftest.py"), "inconclusive", "not that of a test file"),
    (proof(path="--junitxml=test.xml"), "inconclusive", "not that of a test file"),
    (proof(path="calc_test.go"), "could not run", "no test runner was found"),
]


@pytest.mark.slow
@needs_sandbox
def test_relations(world):
    finds(world, "ann", *(TRUE | {"claim": f"Claim {n}", "proof": row[0]} for n, row in enumerate(RELATIONS)))
    run = review(world)
    world.pipe("check", code=1)

    seen = [finding["evidence"][0] for finding in findings(run)]
    assert [one["result"] for one in seen] == [result for _, result, _ in RELATIONS]
    assert [one["detail"] for one, row in zip(seen, RELATIONS, strict=True) if row[2] not in one["detail"]] == []


@pytest.mark.slow
@needs_sandbox
def test_a_proof_that_does_not_load_goes_back_to_its_author_once(world):
    block = json.dumps({"findings": [TRUE | {"proof": proof(content="import absent")}]})
    world.script("ann", f"answer({block!r} if role == 'review' else {f'```python{chr(10)}{CLAMP_TEST}```'!r})")
    run = review(world)
    for _ in range(2):
        world.pipe("check")

    [asked] = world.calls("proof")
    assert "No module named 'absent'" in asked["prompt"]
    assert results(run) == [["confirmed"]]


@pytest.mark.slow
@needs_sandbox
def test_a_correction_that_does_not_load_either_is_not_sent_back(world):
    block = json.dumps({"findings": [TRUE | {"proof": proof(content="import absent")}]})
    world.script("ann", f"answer({block!r} if role == 'review' else '```python\\nimport gone\\n```')")
    run = review(world)
    for _ in range(2):
        world.pipe("check", code=None)

    assert world.called("proof") == ["ann"]
    assert results(run) == [["inconclusive"]]


@pytest.mark.slow
@needs_sandbox
def test_the_patch_adds_every_confirmed_test_and_no_other(world):
    old = "from calc import *\r\n\r\ndef test_double():\r\n    assert double(2) == 4\r\n"
    commit_beside_the_bug(world, {"tests/test_calc.py": old})
    given = [
        proof(),
        proof("assert clamp(7, 0, 5) == 5"),
        proof(path="tests/test_calc.py", content=old + CLAMP_TEST.rstrip()),
        proof("assert clamp(3, 0, 5) == 3", path="tests/test_fine.py"),
    ]
    finds(world, "ann", *(TRUE | {"claim": f"Claim {n}", "proof": one} for n, one in enumerate(given)))
    run = review(world, by=["ann"])
    world.pipe("check", "F1", "F2", "F3", "F4")

    world.git("apply", run / "proofs.patch")

    added = {path.name: path.read_bytes().decode() for path in (world.repo / "tests").iterdir()}
    names = ["test_proof.py", "test_also_proof.py", "test_calc.py"]
    assert added == {name: one["content"] for name, one in zip(names, given, strict=False)}


@pytest.mark.slow
@needs_sandbox
def test_a_confirmed_proof_is_run_again_with_a_new_command_and_stays_beyond_the_host(world):
    finds(world, "ann", TRUE | {"proof": proof()})
    run = review(world)
    world.pipe("check", "F1")
    world.configure(checks={"unit": [*PYTEST, "-k", "double"]})
    world.pipe("check", code=None)

    assert results(run) == [["inconclusive"]]
    answer(run, F1="rejected")
    assert "F1" in refusal(world)


@pytest.mark.slow
@needs_sandbox
def test_evidence_is_run_again_when_its_command_has_changed(world):
    world.configure(checks={"unit": [*PYTEST, "-k", "double"]})
    finds(world, "ann", TRUE | {"proof": proof()})
    run = review(world)
    world.pipe("check")
    assert results(run) == [["inconclusive"]]
    world.configure(checks={"unit": PYTEST})
    answer(run, F1="rejected")
    assert "the check unit has not run" in refusal(world)

    world.pipe("check")

    assert results(run) == [["confirmed"]]


@needs_sandbox
def test_a_check_that_does_not_work_is_no_reason_to_dismiss_a_proof(world):
    world.configure(checks={"unit": ["no-such-runner"]})
    finds(world, "ann", TRUE | {"proof": proof()})
    answer(review(world), F1="rejected")
    world.pipe("check", "F1", code=1)

    assert "F1 has a proof that has not run" in refusal(world)


def a_test(name, body):
    return f"def test_{name}():\n    {body}\n"


OLD_FAILURE = {"tests/test_a_old.py": a_test("old", "assert 0")}


@pytest.mark.slow
@needs_sandbox
@pytest.mark.parametrize(
    ("committed", "edited", "result", "decision"),
    [
        (
            OLD_FAILURE | {"tests/test_top.py": CLAMP_TEST},
            {},
            "failed (the work broke tests.test_top::test_top",
            "revise",
        ),
        (OLD_FAILURE, {}, "fails on the base too", "ship"),
        (OLD_FAILURE, {"src/calc.py": "import absent"}, "failed (the work broke", "revise"),
        ({}, {"tests/test_calc.py": a_test("renamed", "pass")}, "passed", "ship"),
        ({}, {"tests/test_calc.py": a_test("double", "import pytest; pytest.skip()")}, "failed", "revise"),
        ({"tests/test_a_old.py": "import absent"}, {}, "cannot be compared", "degraded"),
    ],
)
def test_what_the_work_broke_is_told_by_test_ids(world, committed, edited, result, decision):
    commit_beside_the_bug(world, committed | {"note": ""})
    for name, content in edited.items():
        write(world.repo / name, content)
    world.configure(checks={"unit": [*PYTEST, "-x"]})
    review(world)

    assert f"check unit: {result}" in world.pipe("check", code=int(result != "passed")).stdout
    world.pipe("record", decision)


@needs_sandbox
def test_a_command_with_no_report_is_compared_by_its_exit_code_alone(world):
    junit = '<a><testcase name="old"><failure/></testcase><testcase name="top">%s</testcase></a>'
    script = f"grep -q '+ 1' src/calc.py && broken='<failure/>'; printf '{junit}' \"$broken\" > {{report}}; exit 1"
    checks = {"new": ["sh", "-c", "! grep -q '+ 1' src/calc.py"], "old": ["false"], "junit": ["sh", "-c", script]}
    world.configure(checks=checks)
    run = review(world)
    shown = world.pipe("check", code=1).stdout

    for line in ("new: failed", "old: cannot be compared", "junit: failed (the work broke top,"):
        assert f"check {line}" in shown
    answer(run, **{f"check {name}": {"waiver": "Ship it."} for name in checks})
    world.pipe("record", "ship")


@needs_sandbox
@pytest.mark.slow
def test_a_failing_check_is_shown_beside_a_finding_and_neither_confirms_it_nor_its_proof(world):
    commit_beside_the_bug(world, {"tests/test_top.py": CLAMP_TEST})
    world.configure(checks={"unit": [*PYTEST, "tests"]})
    shell = TRUE | {"claim": "Another.", "check": f"touch {world.stage}/ran", "proof": proof("assert double(1) == 2")}
    finds(world, "ann", TRUE | {"check": "unit", "fails": "test_top"}, shell)
    run = review(world)
    world.pipe("check", code=1)

    assert results(run) == [["failed"], ["not reproduced"]]
    assert not any(finding["confirmed"] for finding in findings(run))
    assert not (world.stage / "ran").exists()


@needs_sandbox
def test_tests_get_committed_fixtures_as_they_are(world):
    fixtures = {".env.test": "A=1", "key.txt": KEY, "tests/test_fixtures.py": a_test("them", "open('.env.test')")}
    commit_beside_the_bug(
        world, fixtures | {"tests/test_key.py": a_test("key", "assert len(open('key.txt').read()) > 40")}
    )
    world.pipe("brief", "--diff")

    assert "check unit: passed (3 tests)" in world.pipe("check").stdout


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


@pytest.mark.slow
@needs_sandbox
@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ("import time; time.sleep(600)", "did not end within 4 s"),
        ("import os, time; os.fork(); os.fork(); held = b'x' * (200 << 20); time.sleep(600)", "too much memory"),
        ("import os; os.system('for n in $(seq 600); do sleep 600 & done; wait')", "over 512 processes"),
    ],
)
def test_resources_are_bounded(world, body, detail):
    world.configure(sandbox={"memory_mb": 500})
    finds(world, "ann", TRUE | {"proof": proof(body)})
    review(world)

    assert detail in world.pipe("check", "F1", "--timeout", 4 if "within" in detail else 60, code=1).stdout


@pytest.mark.slow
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


@pytest.mark.slow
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

    assert refusal(world).count("has no proof that ran, which its pack requires") == 1


@pytest.mark.slow
@needs_sandbox
def test_a_check_can_be_detached_and_cancelled(world):
    world.configure(checks={"slow": ["sleep", "600"], "quick": ["true"]})
    review(world)
    world.pipe("check", "slow", "--detach", code=4)
    world.pipe("record", "ship", code=4)
    world.pipe("cancel")
    until(lambda: not world.processes())

    world.pipe("status", code=1)
    assert "the check slow has not run" in refusal(world)
    world.pipe("check", "quick", "--detach", code=4)
    assert "check quick: passed" in world.pipe("status", "--wait", "60").stdout
    assert "Did you mean 'quick'?" in world.pipe("check", "quik", code=2).stderr
