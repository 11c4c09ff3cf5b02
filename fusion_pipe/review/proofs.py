"""Running a reviewer's test on the two versions of the code that its relation names."""

import difflib
import os
import re
from pathlib import Path

import anyio
from msgspec import Struct
from msgspec.structs import replace

from fusion_pipe.review.records import CONFIRMED, GONE, INCONCLUSIVE, NOT_REPRODUCED, NOT_RUN, REPRODUCED
from fusion_pipe.review.runners import FAILED, NOT_LOADED, PASSED, go
from fusion_pipe.review.suites import Suite
from fusion_pipe.review.trials import Results, Trial, TrialRunner
from fusion_pipe.util.text import listed

MAX_BYTES = 256_000
# The version on which the test must pass, and the one on which it must fail.
RELATIONS = {
    "regression": ("base", "head"),
    "repair": ("fixed", "head"),
    "feature": ("head", "base"),
    "counterexample": ("control", "head"),
}
# These show little by themselves: any new code has some new behaviour, and any test can be made to fail.
_NEED_A_MUTANT = ("feature", "counterexample")
# It goes into a command line. pytest would load a conftest.py for every other test too.
_SAFE_PATH = re.compile(r"(?:[\w@+][\w.@+-]{0,80}/){0,12}(?!conftest\.|__init__\.)\w[\w.+-]{0,80}\.\w+", re.A)


class Proof(Struct, frozen=True, omit_defaults=True):
    path: str
    content: str
    relation: str
    control: str = ""
    patch: str = ""
    mutant: str = ""


class Judgement(Struct, frozen=True):
    result: str
    detail: str
    tests: tuple[str, ...] = ()  # those that told the versions apart
    does_not_load: bool = False  # where it should pass, so the fault may be the proof's own


def read(given: object, finding: str) -> Proof:
    keys = {str(key).lower(): value for key, value in given.items()} if isinstance(given, dict) else {"content": given}
    text = {key: value for key, value in keys.items() if isinstance(value, str) and value.strip()}
    path = text.get("path") or text.get("file") or f"test_proof_{finding.lower()}.py"
    extras = {key: text.get(key, "") for key in ("control", "patch", "mutant")}
    return Proof(
        path.strip().removeprefix("./"),
        text.get("content", ""),
        text.get("relation", "regression").strip().lower(),
        **extras,
    )


def why_unusable(proof: Proof, has_base: bool) -> str | None:
    if proof.relation not in RELATIONS:
        return f"its relation is none of {', '.join(RELATIONS)}"
    for key in ("content", {"repair": "patch", "counterexample": "control"}.get(proof.relation)):
        if key and not getattr(proof, key):
            return f"it has no `{key}`"
    if not _SAFE_PATH.fullmatch(proof.path):
        return "its path is not that of a test file in the repo"
    if len(proof.content + proof.control + proof.patch + proof.mutant) > MAX_BYTES:
        return f"it is over {MAX_BYTES:,} bytes"
    return "this review has no base to compare with" if "base" in RELATIONS[proof.relation] and not has_base else None


def placed(proof: Proof, suite: Suite, copy: Path) -> Proof | None:
    """A proof may extend a test file. One that would replace most of it moves beside it, and none replaces code."""
    file = copy / proof.path
    if not os.path.lexists(file):
        return proof
    if not file.is_file() or not re.search(suite.runner.test_file if suite.runner else "test|spec", proof.path):
        return None
    old = set(file.read_text("utf-8", "replace").splitlines())
    if 4 * len(old.intersection(proof.content.splitlines())) >= 3 * len(old):
        return proof
    folder, slash, name = proof.path.rpartition("/")
    beside = re.sub(r"^(test_)?", r"\g<0>proof_", name)
    return placed(replace(proof, path=folder + slash + beside), suite, copy) if len(beside) < 80 else None


async def run_all(trials: TrialRunner, proof: Proof, suite: Suite, label: str, only_head: bool) -> dict[str, Results]:
    """By version, all at once."""
    head = Trial(label, suite, path=proof.path, content=proof.content)
    versions = {
        "head": head,
        "base": replace(head, on_base=True),
        "fixed": replace(head, patches=(proof.patch,)),
        "control": replace(head, content=proof.control),
    }
    wanted = {side: versions[side] for side in (["head"] if only_head else RELATIONS[proof.relation])}
    if proof.mutant and proof.relation in _NEED_A_MUTANT and not only_head:
        wanted["mutant"] = replace(versions[RELATIONS[proof.relation][0]], patches=(proof.mutant,))
    results = dict.fromkeys(wanted, Results())

    async def attempt(side: str) -> None:
        results[side] = await trials.attempt(replace(wanted[side], label=f"{label}.{side}"))

    async with anyio.create_task_group() as group:
        for side in wanted:
            group.start_soon(attempt, side)
    return results


def judge(relation: str, results: dict[str, Results]) -> Judgement:
    """Only a test that is seen to run on both versions, and passes on just one, shows anything."""
    passes, fails = RELATIONS[relation]
    apart = results[passes].having(PASSED) & results[fails].having(FAILED)
    if not apart:
        return _why_not_apart(passes, fails, results)
    how = f"passes on {passes} and fails on {fails}"
    if relation not in _NEED_A_MUTANT:
        return Judgement(CONFIRMED, f"{listed(sorted(apart), 2)} {how}", tuple(sorted(apart)))
    if caught := sorted(apart & results.get("mutant", Results()).having(FAILED)):
        return Judgement(CONFIRMED, f"{listed(caught, 2)} {how}, and fails on the mutant", tuple(caught))
    return Judgement(REPRODUCED, f"{listed(sorted(apart), 2)} {how}; no mutant shows that it asks for the right thing")


def _why_not_apart(passes: str, fails: str, results: dict[str, Results]) -> Judgement:
    for side in ("head", passes, fails):
        if stopped := results[side].stopped:
            return Judgement(INCONCLUSIVE if side in ("fixed", "control") else NOT_RUN, f"on {side}: {stopped}")
    if not results[passes].having(PASSED, FAILED):
        return Judgement(NOT_RUN, f"none of its tests ran on {passes}", does_not_load=passes != "fixed")
    if not results[fails].having(PASSED, FAILED) or results["head"].having(NOT_LOADED):
        return Judgement(NOT_RUN if fails == "head" else INCONCLUSIVE, f"its tests did not all run on {fails}")
    if fails == "head" and not results["head"].having(FAILED):
        return Judgement(NOT_REPRODUCED, "it passes on head")
    if passes == "head" and not results["head"].having(PASSED):
        return Judgement(NOT_REPRODUCED, "it fails on head")
    return Judgement(INCONCLUSIVE, f"no test both passes on {passes} and fails on {fails}")


def judge_again(relation: str, tests: list[str], head: Results) -> Judgement:
    """For a proof that held in an earlier review. Its patches may no longer apply, so only the work is tried."""
    before, after = (PASSED, FAILED) if RELATIONS[relation][0] == "head" else (FAILED, PASSED)
    wanted = set(tests or head.tests)
    if still := sorted(wanted & head.having(before)):
        return Judgement(CONFIRMED, f"{listed(still, 2)} still {before} on head", tuple(tests))
    if wanted and wanted <= head.having(after):
        return Judgement(GONE, f"it {after} on head", tuple(tests))
    return Judgement(NOT_RUN, f"on head: {head.stopped or 'its tests did not run'}", tuple(tests))


def as_patch(confirmed: list[Proof], copy: Path) -> str:
    """For `git apply` in the user's repo. Two proofs with one path are both kept."""
    contents: dict[str, str] = {}
    for proof in confirmed:
        path = proof.path
        while contents.get(path, proof.content) != proof.content:
            path = re.sub(r"(^|/)(test_)?(?=[^/]*$)", r"\g<0>also_", path, count=1)
        contents[path] = proof.content
    return "".join(_file_patch(path, content, copy) for path, content in go.with_distinct_names(contents).items())


def _file_patch(path: str, content: str, copy: Path) -> str:
    is_new = not (copy / path).is_file()
    old = "" if is_new else (copy / path).read_bytes().decode(errors="replace")
    before, after = (re.findall(r".*\n|.+", text) for text in (old, content))
    lines = list(difflib.unified_diff(before, after, "/dev/null" if is_new else f"a/{path}", f"b/{path}"))
    header = f"diff --git a/{path} b/{path}\n" + ("new file mode 100644\n" if is_new else "")
    body = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return header + body if lines else ""
