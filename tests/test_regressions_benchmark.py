"""The benchmark of reviews, on a made-up project with one regression, and with scripted reviewers."""

import re
import subprocess
import sys
from datetime import datetime, timedelta

import pytest

from benchmarks.regressions import cases, report
from benchmarks.regressions.arms import ARMS, arms_of, reviewers_of
from benchmarks.regressions.cases import Case, Fix
from benchmarks.regressions.mining import Miner
from benchmarks.regressions.reviewing import Bench, Claim, Reading
from benchmarks.regressions.scoring import is_mended_by_the_fix
from benchmarks.regressions.upstream import Upstream
from fusion_pipe.util import files
from tests.reviews import needs_sandbox
from tests.world import ROOT, write

FIRST = "def total(prices):\n    return sum(prices)\n"
CURRENCIES = "".join(f"CURRENCY_{number} = {number}\n" for number in range(10))
BROKEN = f"{CURRENCIES}\n\ndef total(prices):\n    return sum(price for price in prices if price > 0)\n"
SUITE = "import unittest\nimport shop\n\n\nclass Shop(unittest.TestCase):\n"
SUM = "    def test_sum(self):\n        self.assertEqual(shop.total([1, 2]), 3)\n"
REFUND = "    def test_refund(self):\n        self.assertEqual(shop.total([2, -1]), 1)\n"
TEXT = "    def test_text(self):\n        self.assertEqual(shop.total(['1']), 1)\n"
NO_CURRENCY = "    def test_none(self):\n        self.assertFalse(hasattr(shop, 'CURRENCY_0'))\n"


def commit(world, day, message, contents):
    when = (datetime(2020, 1, 1) + timedelta(day)).isoformat()
    world.env |= {"GIT_COMMITTER_DATE": when}
    for name, content in contents.items():
        write(world.repo / name, content)
    world.git("add", "-A")
    subprocess.run(["git", "commit", "-qm", message], cwd=world.repo, env=world.env, check=True)
    return world.git("rev-parse", "HEAD").strip()


@pytest.fixture
def shop(world):
    """A regression and a control. The second fix is of a bug that was always there."""
    world.git("remote", "add", "origin", "https://example.com/repo")
    commit(world, 0, "Add totals", {"shop.py": FIRST, "test_shop.py": SUITE + SUM})
    commit(world, 1, "Add a guide", {"README.md": "A shop.\n"})
    broken = commit(world, 10, "Add currencies", {"shop.py": BROKEN})
    harmless = commit(world, 20, "Add taxes", {"tax.py": CURRENCIES})
    moved = BROKEN.replace("prices", "amounts")
    commit(world, 30, "Rename a parameter", {"shop.py": moved})
    mended, tests = moved.replace(" if price > 0", ""), SUITE + SUM + REFUND
    fix = commit(world, 505, "Fix refunds", {"shop.py": mended, "test_shop.py": tests})
    commit(
        world,
        800,
        "Fix text",
        {"shop.py": mended.replace("(price for", "(int(price) for"), "test_shop.py": tests + TEXT},
    )
    known = Fix(fix, 495, "test_shop.py", ["test_shop.Shop.test_refund"], False)
    about = ("https://example.com/repo", world.git("rev-parse", "HEAD").strip())
    return [Case(*about, broken, "unittest", 14, known, "A"), Case(*about, harmless, "unittest", 10, None, "A")]


def benchmark(world, *args, code=0):
    argv = [sys.executable, "-m", "benchmarks.regressions", *map(str, args), "--work", str(world.top / "work")]
    ended = subprocess.run(argv, cwd=ROOT, env=world.env, capture_output=True, text=True)
    assert (ended.returncode, "Traceback" in ended.stderr) == (code, False), ended.stderr + ended.stdout
    return ended


def run(world, shop, *args, code=0):
    files.write_json(world.top / "cases.json", shop)
    return benchmark(world, "run", world.top, "--cases", world.top / "cases.json", *args, code=code)


def row(printed, name):
    return next(line for line in printed.splitlines() if line.startswith(f"| {name}")).strip("| ").split(" | ")[1:]


def proof(test):
    return {"path": "test_proof.py", "content": SUITE + test}


def reviews(world, name, on_regression, on_control=()):
    """The plain prompt gets the same findings, less their proofs."""
    world.script(
        name,
        f"""
        found = {list(on_control)!r} if os.path.exists("tax.py") else {list(on_regression)!r}
        print(json.dumps({{"findings": found, "covered": ["all"]}}))
        """,
    )


LABELLER = """
    import re
    found = re.findall(r"Finding (\\d+):\\n```text\\n(.*)", prompt)
    print(json.dumps({number: "Refunds" in claim for number, claim in found}))
"""


@needs_sandbox
@pytest.mark.slow
def test_mining_goes_by_tests_and_resumes(world, shop):
    out = ("--out", world.top / "mined.json")
    named = benchmark(world, "mine", world.repo, *out, "--tries", 0, "--fix", shop[0].fix.commit[:8])
    others = benchmark(world, "mine", world.repo, *out)

    assert cases.load(world.top / "mined.json") == shop
    assert named.stderr.count("\n") == others.stderr.count("\n") == 1
    assert (f"fixes {shop[0].commit[:8]}" in named.stderr, "nothing" in others.stderr) == (True, True)


@needs_sandbox
@pytest.mark.slow
def test_a_commit_whose_lines_were_later_fixed_is_no_control(world, shop, monkeypatch):
    monkeypatch.setenv("PATH", world.env["PATH"])
    commit(world, 810, "Fix a tax", {"tax.py": CURRENCIES.replace("= 3", "= 30")})

    control = Miner(Upstream(world.repo), world.top / "mined", 0).control(shop[0], {shop[0].commit})

    assert control is None


@needs_sandbox
@pytest.mark.slow
def test_arms_share_calls_and_are_scored_by_execution_or_by_label(world, shop):
    refunds = {"severity": "major", "file": "shop.py", "claim": "Refunds are dropped", "proof": proof(REFUND)}
    other = {"severity": "minor", "file": "shop.py", "claim": "New names", "proof": proof(NO_CURRENCY)}
    reviews(world, "ann", [other], on_control=[{"severity": "major", "file": "tax.py", "claim": "Too high"}])
    reviews(world, "bob", [refunds])
    world.script("cat", LABELLER)

    printed = run(world, shop, "-m", "ann", "-m", "bob", "--labeller", "cat").stdout

    assert [cell[:6] for cell in row(printed, "Regressions found (")] == ["0 of 1", "0 of 1", "0 of 1", "1 of 1"]
    assert row(printed, shop[0].id)[-2:] == ["missed", "by execution, proved"]
    assert row(printed, "Found by the labeller alone") == ["0", "0", "0", "1"]
    assert row(printed, "Serious findings on 1 control") == ["1"] * 4
    assert "too small to tell" in row(printed, "panel against plain")[-1]
    assert world.called() == ["ann"] * 6 + ["bob"] * 2 + ["cat"]
    [labelling] = (call["prompt"] for call in world.calls() if call["name"] == "cat")
    assert "Fix refunds" in labelling
    assert re.findall(r"\b(ann|bob|plain|Too high)\b", labelling) == []


@needs_sandbox
@pytest.mark.slow
def test_a_repeat_calls_only_for_what_is_missing(world, shop):
    options = ("-m", "ann", "--labeller", "cat", "--arms", "plain", "--only", shop[0].id)
    reviews(world, "ann", [{"severity": "major", "file": "shop.py", "claim": "Refunds are dropped"}])
    world.script("cat", "print('They all match.')")
    unlabelled = run(world, shop, *options, code=1)
    world.script("cat", LABELLER)

    labelled = run(world, shop, *options)

    assert "did not label" in unlabelled.stderr
    assert unlabelled.stdout.startswith("Left out") and "Regressions found" not in unlabelled.stdout
    assert row(labelled.stdout, shop[0].id)[-1] == "model-labelled"
    assert world.called() == ["ann", "cat", "cat"]


@needs_sandbox
@pytest.mark.slow
def test_a_failed_call_is_no_miss(world, shop):
    world.script("ann", "sys.exit(1)")

    ended = run(world, shop, "-m", "ann", "--arms", "plain", "pipe", "--only", shop[0].id, code=1)

    assert ended.stderr.count("ann did not answer") == 2
    assert "Regressions found" not in ended.stdout


@needs_sandbox
def test_a_checkout_holds_nothing_later_and_does_not_name_its_source(world, shop):
    bench = Bench(shop[0], world.top / "work")

    bench.prepare(Upstream(world.repo))

    objects = world.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)", cwd=bench.checkout)
    reached = world.git("rev-list", "--objects", "--no-object-names", shop[0].commit)
    assert sorted(objects.split()) == sorted(reached.split())
    assert world.git("status", "--porcelain", cwd=bench.checkout) == ""
    stored = (path for path in bench.checkout.rglob("*") if path.is_file())
    assert [path for path in stored if bytes(world.repo) in path.read_bytes()] == []


@needs_sandbox
@pytest.mark.slow
def test_a_proof_is_the_known_bug_only_if_the_fix_mends_it(world, shop, monkeypatch):
    monkeypatch.setenv("PATH", world.env["PATH"])
    upstream = Upstream(world.repo)
    # Renaming mends this one before the fix does.
    by_name = "    def test_name(self):\n        shop.total(amounts=[])\n"

    results = [is_mended_by_the_fix(upstream, shop[0], proof(test), "F1") for test in (REFUND, SUM, TEXT, by_name)]

    assert results == [True, False, False, False]


def test_one_model_is_its_own_panel_and_a_clear_gain_is_called_one(tmp_path):
    arms, fix = arms_of(["ann", "ann"], ARMS), Fix("f", 1, "test_shop.py", ["test"], False)
    benches = [Bench(Case("repo", "", str(n), "pytest", 1, fix, "AB"[n % 2]), tmp_path) for n in range(8)]
    found = Claim("shop.py", 1, "Refunds", True, "confirmed", True)
    for bench in benches:
        files.write_json(bench.folder / "labels.json", {found.key: False})
        for reviewer in reviewers_of(arms):
            files.write_json(bench.file_of(reviewer), Reading([] if reviewer.is_plain else [found], 100, 7, 2.0))

    whole, half_a, _ = "\n".join(report.lines(benches, arms)).split("## Half")

    assert "the panel is that model sampled twice" in whole and "panel against" not in whole
    assert row(whole, "pipe against plain") == ["8, 0, 0", "+100 (+100 to +100)", "0.023", "better"]
    assert "too small to tell" in row(half_a, "pipe against plain")[-1]
    assert [row(whole, name) for name in ("Prompt bytes", "Tokens")] == [
        ["100", "100", "200", "200"],
        ["7", "7", "14", "14"],
    ]


@needs_sandbox
def test_bad_input_is_named(world, shop):
    assert "unknown case 'none'" in run(world, shop, "-m", "ann", "--only", "none", code=2).stderr
    assert "is no list of cases" in run(world, {}, "-m", "ann", code=2).stderr
    assert "is no git checkout" in benchmark(world, "mine", world.home, "--out", "none", code=2).stderr
    assert "has a commit beef" in benchmark(world, "mine", world.repo, "--out", "none", "--fix", "beef", code=2).stderr
