"""The configuration's checks, and whether a failure of one is a given finding's."""

import re
from collections import Counter

from fusion_pipe.base.files import Json
from fusion_pipe.base.text import slug
from fusion_pipe.review import NOT_RUN, packet
from fusion_pipe.review.trials import ERROR, FAIL, PASS, Bench, Trial

SLOT = "{proof}"
_FAILURE = re.compile(r"^\W*((SUB)?FAIL(ED)?\b(?! \(\w+=)|ERROR\b|not ok\b)|^\s*(✖|●|--> )|^\S+:\d+:(\d+:| error\b)")
_PASSING = re.compile(r"\b(PASSED|PASS|passed|ok)\b|✔|^\s*(# Subtest|=== RUN)")
# Places, addresses and timings move without any failure being new.
_MOVING = re.compile(r"0x\w+|(?<=:)\d+|(?<=line )\d+|(?<=ok )\d+|\d+(\.\d+)?m?s\b|/tmp/\S*")


def run_check(bench: Bench, name: str) -> Json:
    """On the frozen tree; and if it fails there, on the base too."""
    check = bench.config.checks[name]
    argv, timeout = filled(check["command"], ""), check["timeout"]
    head = bench.attempt(Trial(f"{slug(name)}.head", argv, timeout))
    compare = head.kind == FAIL and packet.base_of(bench.review)
    base = bench.attempt(Trial(f"{slug(name)}.base", argv, timeout, base=True)) if compare else None
    result = {PASS: "passed", FAIL: "failed", ERROR: NOT_RUN}[head.kind]
    if base and base.kind == FAIL and not _failures(head.output) - _failures(base.output):
        result = "fails on the base too"
    return {"command": check["command"], "result": result, "head": head.facts, "base": base and base.facts}


def filled(command: list[str], proof: str) -> list[str]:
    return [word.replace(SLOT, proof) for word in command if proof or word != SLOT]


def _failures(output: str) -> Counter[str]:
    """One entry for each failure that the output names. From an unknown runner, every line counts."""
    lines = [line for line in output.splitlines() if re.search(r"\w", line)]
    named = [re.sub(r"^(FAILED .*?) - .*", r"\1", line) for line in lines if _FAILURE.search(line)]
    return Counter(_MOVING.sub("", line) for line in named or lines)


def _new_lines(head: str, base: str) -> str:
    """Without those of passing tests."""
    seen = {_MOVING.sub("", line) for line in base.splitlines()}
    lines = (line for line in head.splitlines() if _MOVING.sub("", line) not in seen)
    return "\n".join(line for line in lines if _FAILURE.search(line) or not _PASSING.search(line))


def evidence(bench: Bench, finding: Json, name: str, check: Json) -> Json:
    """A failure confirms a finding only if the base does not have it, and it points to the finding's place."""
    result, detail = "inconclusive", check["head"]["detail"]
    if check["result"] == "passed":
        result, detail = "not reproduced", "the check passes, which clears nothing"
    elif check["result"] == "fails on the base too":
        detail = "the base fails in the same way"
    elif check["result"] == NOT_RUN:
        result = NOT_RUN
    elif check["base"] and check["base"]["outcome"] == ERROR:
        detail = f"it could not run on the base: {check['base']['detail']}"
    else:
        head, base = (
            (bench.run.path / side["log"]).read_text("utf-8") if side else "" for side in (check["head"], check["base"])
        )
        if finding["located"] and _points_to(finding, _new_lines(head, base)):
            result, detail = "confirmed", "a new failure points to this place"
        else:
            detail = "the check fails, but nothing ties that to this finding"
    return {"kind": "check", "check": name, "result": result, "detail": detail, "logs": [check["head"]["log"]]}


def _points_to(finding: Json, failures: str) -> bool:
    cited = re.findall(rf"(?<![\w.-]){re.escape(finding['file'])}\W{{1,3}}(?:line )?(\d+)", failures)
    if finding["side"] == "head" and any(finding["line"] <= int(line) <= finding["end_line"] for line in cited):
        return True
    # The function that the finding is in, being called or tested.
    if finding["within"] and re.search(rf"\b{finding['within']}\(|\btest_{finding['within']}\b(?!\.)", failures):
        return True
    # A reviewer's word on which test it breaks counts only for lines that the work changed.
    names = [wording["fails"] for wording in finding["wordings"] if wording["fails"] and finding["changed"]]
    named = "\n".join(line for line in failures.splitlines() if _FAILURE.search(line))
    return any(len(name) > 5 and re.search(rf"(?<!\w){re.escape(name)}(?![\w.])", named) for name in names)
