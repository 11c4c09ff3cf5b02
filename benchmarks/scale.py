"""Each command at a large size and at a tenth of it. Growth over 10x would be faster than the job's."""

import json
from itertools import count

from benchmarks.measuring import fast_models, with_memory
from tests.world import write

_numbers = count()


def rows(world, args):
    with fast_models() as url:
        world.program("reviewer", f"cat {world.top}/findings.json")
        world.program("agreeing", "grep -q 'Your job: vote' && echo 'VOTE: accept' || echo 'VERDICT: verified'")
        scripts = {
            name: {"command": [program], "family": name}
            for name, program in (("a", "reviewer"), ("b", "reviewer"), ("c", "agreeing"))
        }
        participants = scripts | {"lab": {"url": url, "model": "0x1"}}
        world.configure(participants=participants, budget={"calls": 1000}, checks={"none": ["true"]})
        for work in (_review, _roster, _question, _eval, _stored_runs):
            small, large = (dict(work(world, tenths)) for tenths in (1, 10))
            for (name, (took, peak)), (less, lower) in zip(large.items(), small.values(), strict=True):
                yield (
                    name,
                    f"{took:.2f} s, {peak:.0f} MB",
                    f"A tenth: {less:.2f} s, {lower:.0f} MB",
                    f"{took / less:.1f}x the time",
                )


def _timed(world, run, *steps, codes=(0,)):
    return [
        (f"`{' '.join(map(str, step[:3])).partition(' /')[0]}`", with_memory(world, *step, "--run", run, codes=codes))
        for step in steps
    ]


def _review(world, tenths):
    files, run = 25 * tenths, world.top / str(next(_numbers))
    for n in range(files):
        write(
            world.repo / f"generated/f{n}.py", "".join(f"value_{n}_{line} = compute({line})\n" for line in range(700))
        )
    places = ((n % files, n % 700) for n in range(100 * tenths))
    found = [
        {
            "severity": "minor",
            "file": f"generated/f{n}.py",
            "line": line,
            "quote": f"value_{n}_{line} =",
            "claim": "Wrong. " * 30,
        }
        for n, line in places
    ]
    write(world.top / "findings.json", json.dumps({"findings": found, "covered": ["all"]}))
    steps = [["review", "-m", "a", "-m", "b"], ["status"]]
    steps += [["collect", "--format", "sarif"], ["collect", "--format", "html"], ["record", "ship"], ["verify"]]
    yield from ((f"A 5 MB diff with 1,000 findings: {name}", got) for name, got in _timed(world, run, *steps))
    world.git("clean", "-fdq", "generated")


def _roster(world, tenths):
    run, plan = world.top / str(next(_numbers)), write(world.top / "plan.md", "A step.\n" * 500)
    with_memory(world, "brief", "A task", "--run", run)
    steps = [["fan", *["c"] * 12 * tenths], ["cross"], ["vote", plan], ["collect"]]
    yield from ((f"120 scripts: {name.replace(' c c', '')}", got) for name, got in _timed(world, run, *steps))


def _question(world, tenths):
    question = write(world.top / "question.md", "A line of a long log, with nothing in it.\n" * 12_000 * tenths)
    yield "`ask` with 5 MB", with_memory(world, "ask", "--prompt", question, "-m", "lab", "-m", "lab")


def _eval(world, tenths):
    items = (
        json.dumps({"prompt": f"What is {n}?", "target": n % 8, "grader": "numeric"}) for n in range(1000 * tenths)
    )
    step = [
        "eval",
        write(world.top / f"{tenths}.jsonl", "\n".join(items)),
        "-m",
        "lab",
        "-m",
        "lab",
        "--concurrency",
        32,
    ]
    yield "`eval` of 10,000 items, in 30,000 calls", with_memory(world, *step)
    yield "The same, resumed with all saved", with_memory(world, *step)


def _stored_runs(world, tenths):
    while len([*world.repo.glob("runs/*")]) < 100 * tenths:
        for process in [world.start("brief", "A task") for _ in range(4)]:
            process.communicate()
    for step in (["fan", "c", "--task", f"Task {tenths}"], ["status"], ["runs"], ["cleanup"]):
        yield f"1,000 stored runs: `{step[0]}`", with_memory(world, *step)
