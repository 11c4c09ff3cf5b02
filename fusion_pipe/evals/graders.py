"""Whether an answer is right. Everything that could stop a grader is checked before any call."""

import os
import re
import runpy
import sys
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import anyio

from fusion_pipe import endings, prompts, rounds
from fusion_pipe.config import Config
from fusion_pipe.errors import FAILED, FusionError, unknown
from fusion_pipe.evals import answers, code, reading
from fusion_pipe.evals.datasets import Item
from fusion_pipe.model import ROLES, Participant, Round, Seat
from fusion_pipe.rounds import CallStore
from fusion_pipe.sandbox import tests as sandbox
from fusion_pipe.util import files
from fusion_pipe.util.text import fenced, one_line
from fusion_pipe.workspace import copies

BUILT_IN = ("numeric", "multiple_choice", "exact_match", "contains", "code_exec", "model")
_CODE_SECONDS = 30
_PLAIN_NUMBER = r"(?i)-?[$€£]?(\d{1,3}(,\d{3})+|\d*)(\.\d+|/[1-9]\d*)?(?<=\d)(e[-+]?\d{1,3})?%?"


class Graders:
    def __init__(self, config: Config, model: Participant | None, functions_in: Path | None) -> None:
        """`functions_in` is where the files of users' functions are, if they may be run."""
        self.config, self.model, self._folder = config, model, functions_in
        self._functions: dict[str, Callable[[str, Any], object]] = {}
        self._sandboxes, self._sandbox_works = anyio.Semaphore(os.cpu_count() or 1), False

    async def prepare(self, item: Item) -> None:
        if ":" in item.grader:
            self._functions[item.grader] = self._functions.get(item.grader) or self._function(item.grader)
            return
        _check_target(item)
        if item.grader == "model" and not self.model:
            raise FusionError(f"item {item.id} is graded by a model. Name one from outside the panel with --grade-by.")
        if item.grader == "code_exec" and not self._sandbox_works:
            if why := sandbox.why_none(self.config):
                raise FusionError(f"code_exec runs models' code, and {why}.")
            if problem := await self._failure_of("pass"):
                raise FusionError(f"Python does not run in the sandbox ({problem}). See `sandbox` in docs/proofs.md.")
            self._sandbox_works = True

    async def grade(self, item: Item, text: str, store: CallStore) -> bool | None:
        """None if the grading model failed."""
        targets = _targets(item)
        match item.grader:
            case "numeric":
                return any(_equal(answers.number(item, text), reading.number(target)) for target in targets)
            case "multiple_choice":
                return answers.letter(item, text) in [*map(reading.letter, targets)]
            case "exact_match":
                return bool({*answers.phrases(item, text)} & {*map(reading.normal, targets)})
            case "contains":
                return all(reading.contains(text, target) for target in targets)
            case "code_exec":
                return not await self._failure_of(_program(item, text))
            case "model":
                return await self._examine(item, text, store)
        return await anyio.to_thread.run_sync(self._apply, item, text)

    def _function(self, name: str) -> Callable[[str, Any], object]:
        if not self._folder:
            raise FusionError(f"the dataset names the function {name}. If you trust its code, add --trust-graders.")
        file, _, function = name.rpartition(":")
        try:
            found: Callable[[str, Any], object] = runpy.run_path(str(self._folder / file))[function]
        except (Exception, SystemExit) as error:
            raise FusionError(f"cannot load the grader {name} ({error!r}). Write it as FILE.py:FUNCTION.") from error
        return found

    def _apply(self, item: Item, text: str) -> bool:
        try:
            if (result := self._functions[item.grader](text, item.target)) not in (True, False):
                raise TypeError(f"it returned {result!r}, not True or False")
        except (Exception, SystemExit) as error:
            remedy = "Fix it and repeat the command; the calls are saved."
            raise FusionError(f"{item.grader} failed on item {item.id} ({error!r}). {remedy}", FAILED) from error
        return bool(result)

    async def _examine(self, item: Item, text: str, store: CallStore) -> bool | None:
        assert self.model
        parts = {"question": item.prompt, "target": "\n".join(_targets(item)), "answer": prompts.anonymous(text, ())}
        prompt = prompts.render("grade", **{name: fenced(part) for name, part in parts.items()})
        [reply] = await rounds.play(Round(ROLES["grade"], "", [Seat(self.model, prompt)], reads=False), store)
        if reply.reason:
            return None
        return {"correct": True, "incorrect": False}.get(reply.verdict or endings.GRADE.read(reply.text))

    async def _failure_of(self, program: str) -> str | None:
        """Exit 0 is not enough: the answer's own code may have called exit() before the tests."""
        finished = os.urandom(8).hex()
        python = "python3" if self.config.sandbox.image else sys.executable
        async with self._sandboxes:
            with copies.scratch() as home:
                files.write(home / "repo/solution.py", f"{program}\nprint('{finished}')\n")
                argv = [python, "-B", "-c", "import solution"]  # so that its `__main__` block is not run
                ended = await sandbox.execute(
                    sandbox.Job(argv, home / "repo", Path("/solution"), _CODE_SECONDS), self.config
                )
        if ended.stopped or ended.exit or finished not in ended.stdout:
            return ended.stopped or one_line((ended.stdout + ended.stderr)[-200:]) or "no output"
        return None


def _check_target(item: Item) -> None:
    targets = [target.strip() for target in _targets(item)]
    if item.grader not in BUILT_IN:
        raise unknown(f"grader in item {item.id}", item.grader, BUILT_IN)
    if not all(targets) and not (item.grader == "code_exec" and item.extra.get("test")):
        raise FusionError(f"item {item.id} has no `target`. Give it the right answer.")
    if item.grader == "numeric" and not all(re.fullmatch(_PLAIN_NUMBER, target) for target in targets):
        raise FusionError(f"item {item.id}: its target '{item.target}' must be a number such as 1200.5 or 3/4.")
    if item.grader == "multiple_choice" and not all(re.fullmatch(r"\W*[A-Ja-j]\W*", target) for target in targets):
        raise FusionError(f"item {item.id}: its target '{item.target}' must be a letter from A to J.")


def _targets(item: Item) -> list[str]:
    given = (item.target or [""]) if isinstance(item.target, list) else [item.target]
    return ["" if target is None else str(target) for target in given]


def _equal(said: Fraction | None, wanted: Fraction | None) -> bool:
    """A whole number exactly; any other to six figures, since 1/3 cannot be written out."""
    if said is None or wanted is None:
        return False
    return said == wanted or (wanted.denominator > 1 and abs(said - wanted) * 10**6 <= abs(wanted))


def _program(item: Item, text: str) -> str:
    name, setup = item.extra.get("entry_point") or "", item.extra.get("setup") or ""
    tests = f"{item.extra['test']}\ncheck({name})" if item.extra.get("test") and name else item.extra.get("test")
    solution = re.sub(r"(?m)^from __future__ .*", "", code.solution(text, name))  # it could not come after the set-up
    return "\n".join([setup, solution, tests or "\n".join(_targets(item))])
