"""Running a reviewer's test on the revisions that its relation names."""

import re
from dataclasses import replace

from fusion_pipe.base.files import Json
from fusion_pipe.review import NOT_RUN, jail, packet
from fusion_pipe.review.checks import SLOT, filled
from fusion_pipe.review.trials import ERROR, FAIL, PASS, Bench, Outcome, Trial

MAX_BYTES = 256_000
# The revision on which the test must pass, and the one on which it must fail.
RELATIONS = {
    "regression": ("base", "head"),
    "repair": ("fixed", "head"),
    "feature": ("head", "base"),
    "counterexample": ("control", "head"),
}
_RUNNER = re.compile(r"\{proof\}|\b(\w*test|jest|mocha|rspec|phpunit|tox)\b")
_SKIPPED = re.compile(r"(\d+) (?:skipped|ignored|pending)|skipped[= ](\d+)")
_NEEDS = {"fixed": "patch", "control": "control"}
_TEST_PATH = re.compile(r"(?:\w[\w.-]{0,80}/){0,12}(?!conftest\.)(?=[\w.-]*(?:[Tt]est|[Ss]pec))\w[\w.-]{0,80}", re.A)


def prove(bench: Bench, finding: Json, index: int) -> Json:
    """The evidence that the proof in this wording of the finding gives."""
    wording, outcomes = finding["wordings"][index], dict[str, Outcome]()
    proof = _normal(wording["proof"], finding["id"])
    name = wording["check"] if wording["check"] in bench.config.checks else _default_check(bench)
    relation = proof["relation"]
    if not jail.kind(bench.config):
        result, detail = NOT_RUN, f"refused: {jail.why_none(bench.config)}"
    elif name is None:
        result, detail = (
            NOT_RUN,
            "no check is configured to run it. Add one under `checks:` in ~/.config/fusion/config.yaml",
        )
    elif problem := _unusable(proof, has_base=bool(packet.base_of(bench.review))):
        result, detail = "inconclusive", problem
    else:
        trials = _trials(proof, bench.config.checks[name], f"{finding['id']}.{index + 1}")
        result, detail = _judge(bench, trials, relation, outcomes, rerun=index in finding.get("proved", ()))
    facts = {"kind": "proof", "wording": index, "relation": relation, "check": name, "result": result, "detail": detail}
    return facts | {
        "runs": {side: outcome.kind for side, outcome in outcomes.items()},
        "logs": [o.log for o in outcomes.values() if o.log],
    }


def _default_check(bench: Bench) -> str | None:
    """The one that is likeliest to run tests."""
    commands = {name: " ".join(check["command"]) for name, check in bench.config.checks.items()}
    return min(
        commands, key=lambda name: not (_RUNNER.search(commands[name]) or re.search("test|unit", name)), default=None
    )


def _normal(proof: object, finding: str) -> Json:
    given = {str(key).lower(): value for key, value in proof.items()} if isinstance(proof, dict) else {"content": proof}
    text = {key: value for key, value in given.items() if isinstance(value, str) and value.strip()}
    path = text.get("path") or text.get("file") or f"test_proof_{finding.lower()}.py"
    return text | {"path": path.removeprefix("./"), "relation": text.get("relation", "regression").strip().lower()}


def _unusable(proof: Json, has_base: bool) -> str | None:
    if proof["relation"] not in RELATIONS:
        return f"its relation is none of {', '.join(RELATIONS)}"
    sides = RELATIONS[proof["relation"]]
    if missing := [key for key in ("content", _NEEDS.get(sides[0])) if key and key not in proof]:
        return f"it has no `{missing[0]}`"
    if not _TEST_PATH.fullmatch(proof["path"]):  # it goes into a command line, and must not replace real code
        return "its path is not that of a test file in the repo"
    if sum(map(len, proof.values())) > MAX_BYTES:
        return f"it is over {MAX_BYTES:,} bytes"
    return "this review has no base to compare with" if "base" in sides and not has_base else None


def _trials(proof: Json, check: Json, label: str) -> dict[str, Trial]:
    path, command = proof["path"], check["command"]
    if SLOT not in " ".join(command) and any(word.rpartition("/")[2] == "pytest" for word in command):
        command = [*command, SLOT]
    head = Trial(label, filled(command, path), check["timeout"], overlay={path: proof["content"]})
    trials = {
        "head": head,
        "base": replace(head, base=True),
        "fixed": replace(head, patches=(proof.get("patch", ""),)),
        "control": replace(head, overlay={path: proof.get("control", "")}),
        "empty": replace(head, overlay={path: ""}),
        "broken": replace(head, overlay={path: ")( This is no program."}),
        "without": replace(head, argv=filled(command, ""), overlay={}),
    }
    if "mutant" in proof:
        passing = trials[RELATIONS[proof["relation"]][0]]
        trials["mutant"] = replace(passing, patches=(*passing.patches, proof["mutant"]))
    return {side: replace(trial, label=f"{label}.{side}") for side, trial in trials.items()}


def _judge(
    bench: Bench, trials: dict[str, Trial], relation: str, outcomes: dict[str, Outcome], rerun: bool
) -> tuple[str, str]:
    passes, fails = RELATIONS[relation]
    expected = {"head": PASS if passes == "head" else FAIL} | {passes: PASS, fails: FAIL}
    if rerun:  # it has shown once that it tells the revisions apart, and its patches may no longer apply
        expected = {"head": expected["head"]}
    elif "mutant" in trials:
        expected["mutant"] = FAIL
    for side, wanted in expected.items():
        outcome = outcomes[side] = bench.attempt(trials[side])
        if outcome.kind == ERROR:
            # Is it the proof that is broken, or the place where tests run?
            unclear = side == "head" and outcome.detail.startswith(("set-up", "exit")) and not rerun
            stuck = rerun or (unclear and bench.attempt(trials["without"]).kind == ERROR)
            return NOT_RUN if stuck else "inconclusive", f"on {side}: {outcome.detail}"
        if (side, outcome.kind) == ("head", PASS) and not _really_ran(bench, trials, outcome):
            return NOT_RUN, "the check passes, but is not seen to run this test"
        if outcome.kind != wanted:
            surprise = f"it {'passes' if outcome.kind == PASS else 'fails'} on {side}"
            return "inconclusive" if side != "head" else "gone" if rerun else "not reproduced", surprise
    if fails in outcomes and not _own_failure(bench, trials, fails, outcomes):
        return "inconclusive", f"the check fails on {fails} without this test too, and this test is not seen to fail"
    return "confirmed", ", ".join(
        f"{'passes' if kind == PASS else 'fails'} on {side}" for side, kind in expected.items()
    )


def _really_ran(bench: Bench, trials: dict[str, Trial], passed: Outcome) -> bool:
    """A check that skips the file, or never looks at it, passes too. So compare with an empty file in its place."""
    empty = bench.attempt(trials["empty"])
    skips = [sum(int(a or b) for a, b in _SKIPPED.findall(outcome.output)) for outcome in (passed, empty)]
    said, said_empty = (re.sub(r"\d+\.\d+|\d+m?s\b", "", outcome.output) for outcome in (passed, empty))
    if empty.kind != PASS or said != said_empty:
        return skips[0] <= skips[1]
    return not re.search(r"\d", said) and bench.attempt(trials["broken"]).kind != PASS  # a runner that counts nothing


def _own_failure(bench: Bench, trials: dict[str, Trial], side: str, outcomes: dict[str, Outcome]) -> bool:
    """A check may run other tests besides, and it may be one of those that fails."""
    [path] = trials[side].overlay
    stem = re.escape(path.rpartition("/")[2].partition(".")[0])
    if re.search(rf"(?m)^\W*(FAIL|ERROR|not ok|File)\w*\b.*\b{stem}\b|\b{stem}\.\w+:\d+", outcomes[side].output):
        return True
    outcomes["without"] = bench.attempt(replace(trials["without"], base=trials[side].base))
    return outcomes["without"].kind == PASS
