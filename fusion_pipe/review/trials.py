"""One run of a trusted command on a throwaway copy of one revision."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from fusion_pipe.base import files
from fusion_pipe.base.errors import INTERRUPTED, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.git import private_git
from fusion_pipe.base.redact import clean
from fusion_pipe.base.text import one_line, unique
from fusion_pipe.frozen import copies
from fusion_pipe.review import jail
from fusion_pipe.review.execution import execute
from fusion_pipe.settings.config import Config
from fusion_pipe.store.runs import Run

PASS, FAIL, ERROR = "pass", "fail", "error"
_SET_UP = re.compile(
    r"^\W*(E +)?(ModuleNotFound|Import|Syntax|Indentation)Error\b|No module named|Cannot find module|\bMemoryError\b"
    r"|command not found|: not found$|^(bwrap|prlimit|docker): |can't open file|No rule to make target"
    r"|could not compile|\[(build|setup) failed\]|errors? during collection|ERROR at setup|no tests ran|^Ran 0 tests"
    r"|^ERROR: (file or directory not found|usage)"
    r"|Read-only file system|Network is unreachable|Temporary failure in name resolution",
    re.M,
)
_NOTHING_RAN = re.compile(r"^\W*\d+ (skipped|xfailed|deselected)[^p\n]* in [\d.]+s|^Ran 0 tests", re.M)


@dataclass(frozen=True)
class Trial:
    label: str  # names its log
    argv: list[str]
    timeout: float
    base: bool = False
    patches: tuple[str, ...] = ()
    overlay: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    kind: str  # PASS; FAIL; or ERROR, which says nothing about the code
    detail: str
    output: str = ""
    log: str | None = None

    @property
    def facts(self) -> Json:
        return {"outcome": self.kind, "detail": self.detail, "log": self.log}


@dataclass(frozen=True)
class Bench:
    run: Run
    config: Config
    review: Json
    runner: Path

    def attempt(self, trial: Trial) -> Outcome:
        snapshot = self.run.snapshot()
        with copies.throwaway(self.run, self._at_base(snapshot) if trial.base else snapshot) as copy:
            if problem := _prepare(copy, trial):
                return Outcome(ERROR, problem)
            argv, env = jail.command(trial.argv, copy, self.run.repo, snapshot, self.config)
            code, stopped, output = anyio.run(execute, argv, env, copy, trial.timeout, self.config, self._cancelled)
            if self._cancelled():
                raise FusionError("cancelled. Repeat the command to run what is left.", INTERRUPTED)
            output = clean(output.replace(f"{copy}/", "").replace(f"{self.run.repo}/", ""))
        log = f"checks/{unique(trial.label, (path.stem for path in self.run.path.glob('checks/*')))}.txt"
        files.write(self.run.path / log, output)
        sign = (_SET_UP if code else _NOTHING_RAN).search(output)
        if stopped or sign or code in (125, 126, 127):
            why = stopped or (
                f"set-up error: {one_line(_line_at(output, sign.start()), 160)}" if sign else f"exit {code}"
            )
            return Outcome(ERROR, why, output, log)
        return Outcome(FAIL if code else PASS, f"exit {code}", output, log)

    def _at_base(self, snapshot: Json) -> Json:
        bases = self.review["bases"]
        layers = {
            prefix: layer | {"head": bases[prefix], "changed": {}} for prefix, layer in snapshot["layers"].items()
        }
        return snapshot | {"layers": layers}

    def _cancelled(self) -> bool:
        return not self.runner.exists() or (self.runner / "cancel").exists()


def _prepare(copy: Path, trial: Trial) -> str | None:
    for patch in trial.patches:
        files.write(copy.with_name("patch"), patch.rstrip("\n") + "\n")
        try:
            private_git(
                copy, "apply", "--recount", "--unidiff-zero", "--ignore-whitespace", str(copy.with_name("patch"))
            )
        except FusionError as error:
            return f"its patch does not apply: {one_line(str(error).partition(': ')[2], 160)}"
    for path, content in trial.overlay.items():
        file = copy / path
        if file.resolve() != file or file.is_dir() or any(parent.is_file() for parent in file.parents):
            return f"{path} cannot be a file there"
        files.write(file, content)
    return None


def _line_at(text: str, index: int) -> str:
    return text[text.rfind("\n", 0, index + 1) + 1 :].partition("\n")[0]
