"""`eval`. The scripted models prove the harness, and say nothing of any real one."""

import gzip
import io
import json
import random
import re
from fractions import Fraction
from xml.etree import ElementTree

import pyarrow.parquet
import pytest

from fusion_pipe import sandbox
from fusion_pipe.evals import answers, code, datasets, reading, stats
from tests.model_server import ModelServer
from tests.world import until, write


@pytest.fixture
def models(world):
    """Asked for `#n`, each says n if `knows` holds for it, and else something wrong of its own."""

    def reply(request):
        name = request.body["model"]
        role = "fusing" if "Your job: write one" in request.text else name
        asked = int(re.search(r"#(\d+)", request.text)[1])
        step = server.knows[role](asked)
        return step if isinstance(step, dict) else {"text": f"The answer is {asked if step else -len(name)}."}

    with ModelServer(reply) as server:
        server.knows = {
            "one": lambda n: n % 2,
            "three": lambda n: n < 5,
            "chief": lambda n: 0,
            "fusing": lambda n: n < 18,
        }
        world.endpoints(server, "one", "three", "chief", "examiner")
        world.configure(panels={"p": {"members": ["one", "three"], "judge": "chief"}})
        yield server


def dataset(world, rows):
    return write(world.top / "data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def sums(world, count):
    rows = (
        {"id": n, "prompt": f"#{n}", "target": n, "grader": "numeric", "category": f"c{n % 2}"} for n in range(count)
    )
    return dataset(world, rows)


def run(world, data, *args, code=0):
    return json.loads(world.pipe("eval", data, "--panel", "p", "--json", *args, code=code).stdout)


def correct(report):
    return {name: system["correct"] for name, system in report["systems"].items()}


def test_every_system_is_scored_from_the_same_calls(world, models):
    result = world.pipe("eval", sums(world, 20), "--panel", "p", "--json")
    report = json.loads(result.stdout)

    assert result.stderr.startswith("20 items: at most 80 calls.") and len(models.requests) == 80
    assert correct(report) | {"vote:p": 0} == {
        "fusion:p": 18,
        "single:one": 10,
        "single:three": 5,
        "judge_alone:chief": 0,
        "vote:p": 0,
    }
    assert report["systems"]["single:one"]["categories"]["c1"] == {"correct": 10, "total": 10}
    against = report["comparisons"]["single:one"]
    assert (against["wins"], against["ties"], against["losses"], round(against["p"], 4)) == (9, 10, 1, 0.0215)
    assert "fusion:p: 18 of 20" in "".join(ElementTree.parse(f"{report['run']}/chart.svg").getroot().itertext())


def test_a_vote_takes_the_commonest_answer(world, models):
    models.knows |= {"one": lambda n: n < 8, "three": lambda n: n > 1, "examiner": lambda n: n < 5}
    world.configure(panels={"p": {"members": ["one", "three", "examiner"], "judge": "chief"}})

    assert correct(run(world, sums(world, 8)))["vote:p"] == 8
    models.knows |= dict.fromkeys(("one", "examiner"), lambda n: {"text": "The answer is 99."})
    assert correct(run(world, sums(world, 8), "--seed", 1))["vote:p"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "fusing", "verdict"),
    [
        (40, lambda n: 1, "Yes."),
        (40, lambda n: 0, "No. Fusion is worse than single:one"),
        (4, lambda n: 1, "The sample is too small to tell"),
        (120, lambda n: n % 2, "No. Fusion is within 5 points of single:one"),
    ],
)
def test_it_can_say_yes_no_and_too_few(world, models, count, fusing, verdict):
    models.knows["fusing"] = fusing

    assert f"\n{verdict}" in world.pipe("eval", sums(world, count), "--panel", "p").stdout


def test_a_failed_call_is_wrong_and_only_a_passing_failure_is_bought_again(world, models):
    models.knows["one"] = lambda n: {0: {"error": "auth"}, 1: {"text": "The answer is 1.", "truncated": True}}.get(n, 1)
    report = run(world, sums(world, 4), code=1)

    assert report["systems"]["single:one"]["failed"] == {"auth": 1, "truncated": 1}
    assert report["systems"]["fusion:p"]["failed"] == {"auth": 1, "truncated": 1}
    assert report["verdict"].startswith("No verdict: fusion:p lost 1 items")
    assert (correct(report)["single:one"], correct(report)["fusion:p"], report["systems"]["fusion:p"]["total"]) == (
        2,
        2,
        4,
    )
    models.knows["one"] = lambda n: 1
    again = run(world, sums(world, 4), code=1)
    assert (again["calls"], correct(again)["single:one"]) == (2, 3)


@pytest.mark.slow
def test_a_killed_eval_resumes(world, models):
    models.knows["three"] = lambda n: {"delay": 600} if n == 3 else 1
    args = (sums(world, 6), "--panel", "p", "--concurrency", 1, "--run", world.top / "saved")
    process, calls = world.start("eval", *args), world.top / "saved/calls.jsonl"
    until(lambda: calls.exists() and calls.read_text().count("\n") == 13)
    assert "another eval" in world.pipe("eval", *args, code=4).stderr
    process.kill()
    process.communicate()
    calls.write_text(calls.read_text() + '{"key": "cut sho')
    models.knows["three"] = lambda n: 1

    assert [run(world, *args)["calls"] for _ in range(2)] == [11, 0]


def test_calls_are_known_by_their_prompt_and_a_repeated_item_is_sampled_anew(world, models):
    rows = [{"prompt": f"#{n}", "target": n, "grader": "numeric"} for n in (1, 2, 2)]

    assert run(world, dataset(world, rows))["calls"] == 12
    assert run(world, dataset(world, [rows[0] | {"prompt": "#9"}, *rows]))["calls"] == 4


def test_samples_of_the_best_member_and_a_judge_that_is_a_member(world, models):
    report = run(world, sums(world, 12), "--samples", 3, "--by", "one")

    assert correct(report)["self_fusion:onex3"] == 12
    assert correct(report)["judge_alone:one"] == correct(report)["single:one"] == 6
    assert len(models.requests) == 12 * 6


@pytest.mark.slow
def test_the_cap_counts_for_each_item_and_a_limit_is_seeded(world, models):
    data = sums(world, 50)
    assert "an item takes 4 calls" in world.pipe("eval", data, "--panel", "p", "--max-calls", 3, code=2).stderr
    assert run(world, data, "--dry-run")["calls"] == 200 and models.requests == []

    assert [run(world, data, "--limit", n, "--max-calls", 4)["calls"] for n in (5, 8)] == [20, 12]
    assert run(world, data, "--limit", 5, "--seed", 1)["calls"] == 20


def graded(world, item, *texts, args=(), code=0):
    """How a member that says each of these is graded."""
    names = ["ann", "bob", "cat", "amy"][: len(texts)]
    for name, text in zip(names, texts, strict=True):
        world.script(name, f"answer({text!r})")
    world.configure(panels={"p": {"members": names}})
    report = run(world, dataset(world, [{"prompt": "Q #0"} | item]), *args, code=code)
    return [correct(report)[f"single:{name}"] for name in names]


@pytest.mark.slow
def test_text_graders(world):
    exact = {"grader": "Exact-Match", "target": ["Tokyo", "Edo"]}
    assert graded(world, exact, "**tokyo.**", "So the answer is: Edo.", "Not Tokyo", "Tokyo or Kyoto") == [1, 1, 0, 0]
    city = {"prompt": "Where?", "grader": "exact_match", "target": "St. Louis"}
    assert graded(world, city, "The answer is St. Louis. It fits.", "\\boxed{\\text{St. Louis}}") == [1, 1]
    assert graded(world, {"prompt": "Dots?", "grader": "contains", "target": "..."}, "Well...", "No") == [1, 0]
    part = {"prompt": "Which?", "grader": "contains", "target": 42}
    assert graded(world, part, "It is 42.", "142", "42.5") == [1, 0, 0]


@pytest.mark.skipif(bool(sandbox.problem()), reason="needs bubblewrap")
@pytest.mark.slow
def test_code_runs_in_the_sandbox_and_cannot_pass_by_exiting(world):
    item = {"task_id": "T/0", "prompt": 'def add(a, b):\n    """Add."""\n', "entry_point": "add"}
    item["test"] = "def check(candidate):\n    assert candidate(1, 2) == 3\n"
    right = "```python\ndef add(a, b):\n    return a + b\n```\nUse it:\n```python\nadd(1)\n```"
    escape = f"def add(a, b):\n    return a + b\nopen({str(world.repo / 'app.py')!r}, 'a').write('x')"

    assert graded(world, item, right, "    return a + b", "import os; os._exit(0)", escape) == [1, 1, 0, 0]
    assert world.git("status", "--porcelain") == ""


def test_code_is_refused_with_no_sandbox(world, models):
    world.program("bwrap", "exit 1")
    data = dataset(world, [{"prompt": "#1", "grader": "code_exec", "target": "assert f()"}])

    assert "there is no sandbox" in world.pipe("eval", data, "--panel", "p", code=2).stderr
    assert models.requests == []


@pytest.mark.slow
def test_a_model_grades_only_from_outside_the_panel(world, models):
    item = {"grader": "model", "target": "Kindly"}
    models.knows["examiner"] = lambda n: {
        "text": "GRADE: **correct**" if "Please" in models.requests[-1].text else "GRADE: incorrect"
    }

    assert graded(world, item, "Please.", "No.", args=("--grade-by", "examiner")) == [1, 0]
    for args, message in (((), "--grade-by"), (("--grade-by", "bob"), "outside the panel")):
        assert message in world.pipe("eval", world.top / "data.jsonl", "--panel", "p", *args, code=2).stderr


@pytest.mark.slow
def test_a_datasets_own_function_runs_only_when_trusted(world):
    write(
        world.top / "mine.py",
        "open(__file__ + '.ran', 'w')\ndef longer(answer, target): print(1); return len(answer) > target",
    )
    item = {"grader": "mine.py:longer", "target": 5}
    refused = world.pipe("eval", dataset(world, [{"prompt": "Q"} | item]), "-m", "ann", "-m", "bob", code=2)
    assert "--trust-graders" in refused.stderr and not (world.top / "mine.py.ran").exists()

    assert graded(world, item, "Long enough", "No", args=["--trust-graders"]) == [1, 0]
    assert graded(world, {"target": 5}, "Long enough", "No", args=["--grader", "../mine.py:longer"]) == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"prompt": "a", "grader": "numeric", "target": 1}\n{"prompt": ', "line 2 cannot be read"),
        ('{"id": 1, "prompt": "a", "grader": "contains", "target": 1}\n' * 2, "used twice"),
        ('{"question": "a"}', "`prompt` is missing"),
        ('{"prompt": "a", "target": 1}', "`grader` is missing"),
        ('{"prompt": "a", "grader": "numerc", "target": 1}', "Did you mean 'numeric'"),
        ('{"prompt": "a", "grader": "numeric", "target": "1,5"}', "must be a number"),
        ('{"prompt": "a", "grader": "multiple_choice", "target": 2}', "must be a letter"),
        ('{"prompt": "a", "grader": "contains"}', "has no `target`"),
        ("\n", "has no items"),
    ],
)
def test_a_bad_dataset_is_refused_before_any_call(world, models, text, message):
    assert message in world.pipe("eval", write(world.top / "d.jsonl", text), "--panel", "p", code=2).stderr
    assert models.requests == []


def prepared(world, source):
    out = world.top / f"prepared-{random.random()}.jsonl"
    world.pipe("eval", source, "--prepare", out)
    return [json.loads(line) for line in out.read_text().splitlines()]


def test_benchmarks_are_known_by_their_columns(world):
    row = json.dumps({"Question": "How many?", "Answer": "3 * 400\n#### 1,200"})
    [gsm8k] = prepared(world, write(world.top / "g.jsonl.gz", gzip.compress(f"\ufeff{row}\r\n\r\n".encode())))
    [mmlu] = prepared(world, write(world.top / "mmlu/anatomy_test.csv", '"Which, then?",w,x,y,z,C\n').parent)
    header = "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3\n"
    gpqa = prepared(
        world, write(world.top / "q.csv", header + "".join(f"Which {n}?,right,no,nay,never\n" for n in range(30)))
    )

    assert (gsm8k["target"], gsm8k["grader"]) == ("1,200", "numeric")
    assert (mmlu["target"], mmlu["category"]) == ("C", "anatomy") and "\nC) y\n" in mmlu["prompt"]
    assert all(f"{item['target']}) right" in item["prompt"] for item in gpqa)
    assert {item["target"] for item in gpqa} == set("ABCD")


@pytest.mark.slow
def test_a_benchmark_comes_from_its_hub(world):
    rows, table = [{"question": "Which?", "choices": ["w", "x"], "answer": 1, "subject": "s"}], io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), table)
    hub = world.home / ".cache/huggingface/hub/datasets--cais--mmlu"
    write(hub / "refs/main", "a" * 40)
    write(hub / f"snapshots/{'a' * 40}/all/test-00000-of-00001.parquet", table.getvalue())
    world.env["HF_HUB_OFFLINE"] = "1"

    assert [item["target"] for item in prepared(world, "MMLU")] == ["B"]
    assert "Accept its terms" in world.pipe("eval", "gpqa", "--prepare", world.top / "x", code=2).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It costs $1,200.", 1200),
        ("The answer is **18** dollars, for 9 eggs at 2 each.", 18),
        ("The answer is 18. Wait, that misses 2 eggs. Actually, it's 20.", 20),
        ("Answer: 18\n\nCorrection: 20", 20),
        ("The answer is 18. Actually, let me check with 9 eggs. Yes.", 18),
        ("I first thought 12, but it is 15, not 12.", 15),
        ("The answer is 9 * 2 = 18 (that is, 2 = one egg).", 18),
        ("So \\boxed{1{,}200} after 3 steps", 1200),
        ("**Final Answer:**\n\n$$\\frac{3}{4}$$", Fraction(3, 4)),
        ("She makes **$18** in 1 day.", 18),
        ("It falls to \u22125.5 degrees", Fraction(-11, 2)),
        ("pages 10-12", 12),
        ("About 1.5 million", 1_500_000),
        ("#### 72\nDone in 3 steps", 72),
        ("#### Step 1\nAdd 3 and 4.\n\n#### Step 2\nThat gives 7.", 7),
        ("**Answer:** Over 2 weeks, Tom earns **$360**.", 360),
        ("The answer is 18. Candidate 2's answer is 20, but it forgot the muffins.", 18),
        ("\\boxed{18}\n\nThe answer is consistent with all 3 candidates.", 18),
        ("### Final Answer\nIn 4 weeks he earns **$1,200**.", 1200),
        ("The answer is 18. (If the muffins were excluded, the answer would be 26.)", 18),
        ("The answer is **18** because 9 x 2 = 18 and 16 - 7 = 9.", 18),
        ("The answer is 20. Wait, I made a mistake. She makes 18 dollars.", 18),
        ("\\boxed{1,\\!200}", 1200),
        ("\\boxed{\\frac{-1}{2}}", Fraction(-1, 2)),
        ("The area is 36 cm^2.", 36),
        ("The answer is \u20135", -5),
        ("The answer is 2 1/2", Fraction(5, 2)),
        ("The answer is 18.\n\nWait, let me check: 16 - 7 = 9, so that's 9 eggs at $2. That is right.", 18),
        ("The answer is 18. Wait, let me check: 9 * 2 = 18 and 2 more. So it's 20.", 20),
        ("The answer is 18. Wait, let me check. That was wrong: 10 * 2 = 20", 20),
        ("一共有72个。", 72),
        ("答案是\uff14\uff12。用了3步。", 42),
        ("La respuesta correcta es 42, en 3 pasos.", 42),
        ("I cannot say.", None),
    ],
)
def test_numbers_as_models_write_them(text, expected):
    assert reading.number(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**(B)**", "B"),
        ("b", "B"),
        ("A hash table is fastest, so I pick C.", "C"),
        ("A) is slow.\nB) is slower.\n\nThe answer is **C**.", "C"),
        ("The answer is A. Wait, no. Actually it's D.", "D"),
        ("The answer is A because B is slow.", "A"),
        ("The correct answer is a hash table (C).", "C"),
        ("C) Hash table\n\nA list is slower than option B.", "C"),
        ("\\boxed{\\text{D}}", "D"),
        ("The answer is not A; it is B.", "B"),
        ("The answer is A or B.", None),
        ("The answer is A since it fits.", "A"),
        ("The answer is b) Paris", "B"),
        ("The answer is B and I am confident.", "B"),
        ("B. Paris\n\nWhy not others:\nA. no\nC. no", "B"),
        ("The answer is A. Wait, no, B.", "B"),
        ("A) is slow.\nB) is fast.\nC) is odd.", None),
        ("The answer is 84 °C, which is option (F).", "F"),
        ("The answer is 3 A, so D.", "D"),
        ("The answer is vitamin D, option B.", "B"),
        ("The answer is B, unlike option (C).", "B"),
        ("Answer: this rules out A and C, leaving B", "B"),
        ("Answer: A is wrong, so D", "D"),
        ("答案是B", "B"),
        ("I do not know.", None),
    ],
)
def test_letters_as_models_write_them(text, expected):
    assert reading.letter(text) == expected


@pytest.mark.parametrize(
    ("grader", "text", "stated", "is_fallback"),
    [
        ("numeric", "The answer is 20. Wait, no.\n\n**ANSWER:** $1,200", 1200, False),
        ("numeric", "ANSWER: 18\n\nWithout muffins the answer is 26.", 18, False),
        ("numeric", "### Final answer:\n<18>\n", 18, False),
        ("numeric", "ANSWER:\n$$\n18\n$$", 18, True),
        ("numeric", "3 + 4\nANSWER: Seven.", 7, False),
        ("numeric", "9 * 2 = 18\nANSWER: I cannot tell", None, False),
        ("numeric", "ANSWER: 18\nWait, I made a mistake. It's 20.", 20, True),
        ("numeric", "It makes 18.\nANSWER: <the number alone>", 18, True),
        ("multiple_choice", "The answer is A, some say.\n`ANSWER: b`", "B", False),
        ("multiple_choice", "ANSWER: Paris", "B", False),
        ("multiple_choice", "B fits.\nANSWER: A or B", None, False),
        ("exact_match", "Hm.\nANSWER: **Yahoo! Japan**", "yahoo! japan", False),
        ("exact_match", "Tokyo", "tokyo", True),
    ],
)
def test_the_answer_line_decides_and_prose_is_the_fallback(grader, text, stated, is_fallback):
    item = datasets.Item("1", "Where?\nA) Rome\nB) Paris", None, grader)

    assert (answers.stated(item, text), answers.lacks_line(item, text)) == (stated, is_fallback)


def test_every_system_is_asked_for_the_line_and_its_absence_is_counted(world, models):
    models.knows["one"] = lambda n: {"text": f"The answer is 77, or so I thought.\nANSWER: {n}"}
    shown = world.pipe("eval", sums(world, 3), "--panel", "p", "--run", world.top / "saved").stdout
    systems = json.loads((world.top / "saved/report.json").read_text())["systems"]

    assert all("ANSWER: <the number alone>" in request.text for request in models.requests)
    assert [(systems[name]["correct"], systems[name]["fallback"]) for name in ("single:one", "single:three")] == [
        (3, 0),
        (3, 3),
    ]
    assert "read from their prose: 3 of fusion:p, 3 of single:three" in shown


@pytest.mark.parametrize(
    ("text", "part", "holds"),
    [
        ("I don't know, not now.", "no", False),
        ("_No_, never.", "no", True),
        ("This is invalid.", "valid", False),
        ("Two hash tables.", "hash table", True),
        ("It is -5.", "5", False),
        ("Pages 3-5, or 5km", "5", True),
        ("首都は東京です", "東京", True),
        ("是Python语言", "python", True),
    ],
)
def test_contains_goes_by_whole_words(text, part, holds):
    assert reading.contains(text, part) is holds


@pytest.mark.parametrize(
    "reply",
    [
        "```python\nimport math\ndef one(): return 1\n```\nThen:\n```python\ndef f(): return math.floor(one())\n```",
        "```python\ndef f(): return one()\n```\nwhere\n```python\ndef one(): return 1\n```",
        "1. The code:\n   ```python\n   def f():\n       return 1\n   ```",
        "```python\nimport absent\ndef f(): return 2\n```\nNo:\n```\ndef f(): return 1\n```\n```\nx = g()\nexit()\n```",
        "The body:\n```python\n    return 1\n```",
    ],
)
def test_a_program_is_put_together_from_its_blocks(reply):
    names = {}
    exec(f"def f():\n    'The set-up.'\n{code.solution(reply, 'f')}", names)

    assert names["f"]() == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.csv", 'id,prompt,target,grader\n1,"Half; or, ""so""?",0.5,numeric\n2,More,1.250,numeric\n'),
        ("d.csv", '\ufeffID;Prompt;Target;Grader\r\n1;"Half; or, ""so""?";0,5;numeric\r\n;;;\r\n2;More;1,250;numeric'),
        ("d.csv", 'sep=;\nid;prompt;target;grader\n1;"Half; or, ""so""?";0.5;numeric\n2;More;1.250;numeric\n'),
        ("d.TSV", 'id\tprompt\ttarget\tgrader\n1\tHalf; or, "so"?\t0.5\tnumeric\n2\tMore\t1.250\tnumeric\n'),
    ],
)
def test_a_table_reads_the_same_with_any_separator(tmp_path, name, text):
    items = datasets.load(str(write(tmp_path / name, text)), 0, None, None)

    assert [(item.id, item.prompt, item.target) for item in items] == [
        ("1", 'Half; or, "so"?', "0.5"),
        ("2", "More", "1.250"),
    ]


def test_thousands_and_text_keep_their_commas_among_semicolons(tmp_path):
    table = write(tmp_path / "d.csv", "prompt;target;grader\nA;1,200;numeric\nB;3,4;exact_match\n")

    assert [item.target for item in datasets.load(str(table), 0, None, None)] == ["1,200", "3,4"]


def test_the_statistics_agree_with_known_values():
    significant = [(6, 0), (9, 1), (15, 5), (21, 9)]
    assert all(stats.mcnemar(w, lost) < 0.05 <= stats.mcnemar(w - 1, lost + 1) for w, lost in significant)
    assert (stats.mcnemar(0, 0), stats.holm([0.04, 0.01, 0.03])) == (1, pytest.approx([0.06, 0.03, 0.06]))
    assert stats.wilson(8, 10) == pytest.approx((0.490, 0.943), abs=0.001)
    assert stats.items_needed(0.1, 0.2) == pytest.approx(170, abs=10)


@pytest.mark.parametrize("counts", [(9, 1, 20), (30, 42, 200), (0, 0, 10), (5, 0, 5), (0, 3, 40)])
def test_the_exact_bootstrap_agrees_with_resampling(counts):
    wins, losses, total = counts
    margins, draw = [1] * wins + [-1] * losses + [0] * (total - wins - losses), random.Random(0)
    means = sorted(sum(draw.choices(margins, k=total)) / total for _ in range(4000))

    assert stats.bootstrap(*counts) == pytest.approx((means[100], means[3900]), abs=1.1 / total)
