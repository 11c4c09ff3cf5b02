"""Which tests a repo has: the checks that the configuration names, or else what its own manifests show."""

import shlex
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from fusion_pipe.config import Config
from fusion_pipe.config.schema import Check
from fusion_pipe.review.runners import Project, Runner, go, javascript, python, rust, starts
from fusion_pipe.run import Run
from fusion_pipe.util.git import user_git
from fusion_pipe.util.text import one_line
from fusion_pipe.workspace import copies

RUNNERS = (
    python.PYTEST,
    python.UNITTEST,
    javascript.VITEST,
    javascript.JEST,
    javascript.MOCHA,
    javascript.NODE,
    go.GO,
    rust.CARGO,
)
PROOF, REPORT = "{proof}", "{report}"


class Suite(Struct, frozen=True):
    name: str
    command: list[str]
    runner: Runner | None  # None for a configured command of no known runner
    folder: str = ""
    timeout: float = Check([]).timeout
    is_configured: bool = False
    missing: str | None = None
    workspace: str | None = None

    def __str__(self) -> str:
        command = shlex.join(word.replace("{top}/", "") for word in self.command)
        where = f" in {self.folder}" if self.folder else ""
        return one_line(f"`{self.name}`: {command}{where}" + (f" ({self.missing})" if self.missing else ""))

    def takes(self, path: str) -> bool:
        """Whether it can run this file alone, and say how each test in it went."""
        if self.runner:
            return path.startswith(self.folder) and path.endswith(self.runner.suffixes)
        return all(slot in " ".join(self.command) for slot in (PROOF, REPORT))


def configured(config: Config) -> list[Suite]:
    return [
        Suite(name, check.command, _runner_in(check.command), "", check.timeout, True)
        for name, check in config.checks.items()
    ]


def _runner_in(command: list[str]) -> Runner | None:
    """A runner inside a shell's script is out of reach, and a command with {report} writes its own."""
    if REPORT in " ".join(command) or any(word in ("-c", "-lc") for word in command[1:2] if command[0].endswith("sh")):
        return None
    return next((runner for runner in RUNNERS if starts(command, runner.in_command)), None)


def detected(project: Project) -> list[Suite]:
    suites = []
    for runner in RUNNERS:
        for found in runner.find(project):
            name = f"{runner.name}:{found.folder[:-1]}" if found.folder else runner.name
            missing = None if project.is_in_image else found.missing
            suites.append(Suite(name, found.command, runner, found.folder, missing=missing, workspace=found.workspace))
    return sorted(suites, key=lambda suite: suite.name)


@lru_cache(1)
def detected_in(run: Run, copy: Path, is_in_image: bool) -> list[Suite]:
    dependencies = [path for path, why in run.snapshot.left_out.items() if why == "dependencies"]
    return detected(Project(copy, copies.paths(copy), run.repo, dependencies, is_in_image))


def detected_in_repo(repo: Path, is_in_image: bool = False) -> list[Suite]:
    """With no run, for `doctor`."""
    git, others = user_git(repo), ("ls-files", "-z", "--others", "--exclude-standard")
    ignored = git.records(*others, "--ignored", "--directory", check=False)
    return detected(Project(repo, git.records(*others, "--cached", check=False), repo, ignored, is_in_image))


def required(run: Run, copy: Path, config: Config, changed: list[str]) -> list[Suite]:
    """The configured checks; or, with none, each suite whose package or workspace has a changed file."""
    if config.checks:
        return configured(config)

    def is_touched(suite: Suite) -> bool:
        folder = suite.folder if suite.workspace is None else suite.workspace
        return not changed or any(path.startswith(folder) for path in changed)

    return list(filter(is_touched, detected_in(run, copy, bool(config.sandbox.image))))


def for_proof(path: str, named: str | None, suites: list[Suite]) -> Suite | None:
    """Of those that take this file: a configured one first, then its nearest package's, then the reviewer's choice."""
    able = [suite for suite in suites if suite.takes(path)]
    return min(
        able, key=lambda s: (not s.is_configured, -len(s.folder), s.name != named, s.runner is None), default=None
    )
