"""The configuration's checks, and whether a failure of one is a given finding's."""

import re

from fusion_pipe.files import Json
from fusion_pipe.review.trials import ERROR, FAIL, PASS, Bench, Trial
from fusion_pipe.text import slug

SLOT = "{proof}"


def run_check(bench: Bench, name: str) -> Json:
    """On the frozen tree; and if it fails there, on the base too."""
    check = bench.config.checks[name]
    argv, timeout = [word for word in check["command"] if word != SLOT], check["timeout"]
    head = bench.attempt(Trial(f"{slug(name)}.head", argv, timeout))
    compare = head.kind == FAIL and (bench.review["bases"] or {}).get("")
    base = bench.attempt(Trial(f"{slug(name)}.base", argv, timeout, base=True)) if compare else None
    result = {PASS: "passed", FAIL: "failed", ERROR: "could not run"}[head.kind]
    if base and base.kind == FAIL and not _failures(_new_lines(head.output, base.output)):
        result = "fails on the base too"
    return {"command": check["command"], "result": result, "head": head.facts, "base": base and base.facts}


def _new_lines(head: str, base: str) -> list[str]:
    """Line numbers, addresses and timings move without any failure being new."""
    seen = {re.sub(r"0x\w+|\d+|/tmp/\S*", "", line) for line in base.splitlines()}
    return [line for line in head.splitlines() if re.sub(r"0x\w+|\d+|/tmp/\S*", "", line) not in seen]


def _failures(lines: list[str]) -> list[str]:
    return [line for line in lines if re.search(r"\w{3}", line) and not re.search(r"\b(PASSED|passed|ok)\b|^=+ ", line)]


def evidence(bench: Bench, finding: Json, name: str, check: Json) -> Json:
    """A failure confirms a finding only if the base does not have it, and it points to the finding's place."""
    result, detail = "inconclusive", check["head"]["detail"]
    if check["result"] == "passed":
        result, detail = "not reproduced", "the check passes, which clears nothing"
    elif check["result"] == "fails on the base too":
        detail = "the base fails in the same way"
    elif check["result"] == "could not run":
        result = "could not run"
    elif check["base"] and check["base"]["outcome"] == ERROR:
        detail = f"it could not run on the base: {check['base']['detail']}"
    else:
        head, base = (
            (bench.run.path / side["log"]).read_text("utf-8") if side else "" for side in (check["head"], check["base"])
        )
        if finding["located"] and _points_to(finding, "\n".join(_failures(_new_lines(head, base)))):
            result, detail = "confirmed", "a new failure points to this place"
        else:
            detail = "the check fails, but nothing ties that to this finding"
    return {"kind": "check", "check": name, "result": result, "detail": detail, "logs": [check["head"]["log"]]}


def _points_to(finding: Json, failures: str) -> bool:
    cited = re.findall(rf"(?<![\w.-]){re.escape(finding['file'])}\W{{1,3}}(?:line )?(\d+)", failures)
    if finding["side"] == "head" and any(finding["line"] <= int(line) <= finding["end_line"] for line in cited):
        return True
    names = [wording["fails"] for wording in finding["wordings"] if len(wording["fails"] or "") > 5]
    # The function that the finding is in, being called or tested.
    within = finding["within"] and re.search(rf"\b{finding['within']}\(|\btest_{finding['within']}\b", failures)
    return bool(within) or any(name in failures for name in names)
