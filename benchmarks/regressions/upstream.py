"""A project's checkout with all of its history, in which one test file can be run on any commit."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory

import anyio

from fusion_pipe import config
from fusion_pipe.errors import FusionError
from fusion_pipe.review import runners, suites
from fusion_pipe.review.runners import Project
from fusion_pipe.review.suites import RUNNERS, Suite
from fusion_pipe.sandbox import tests as sandbox
from fusion_pipe.util import files
from fusion_pipe.util.git import private_git

DEPENDENCIES = (".venv", "node_modules")
_TIMEOUT = 120
_ONLY_OUTCOMES = {"PYTEST_ADDOPTS": "--tb=no --assert=plain"}  # explaining failures takes most of the time
_SUFFIXES = tuple(suffix for runner in RUNNERS for suffix in runner.suffixes)
_NOT_THE_PRODUCT = re.compile(r"(^|/)(_?examples?|docs?|bench\w*|tests?|testdata|typings|types|website|dist)/|\.d\.ts$")


def is_test(path: str) -> bool:
    return any(path.endswith(runner.suffixes) and re.search(runner.test_file, path) for runner in RUNNERS)


def is_source(path: str) -> bool:
    return path.endswith(_SUFFIXES) and not is_test(path) and not _NOT_THE_PRODUCT.search(path)


class Upstream:
    """The checkout is only read."""

    def __init__(self, path: Path) -> None:
        if not (path / ".git").exists():
            raise FusionError(f"{path} is no git checkout. Clone the project there, and install its dependencies.")
        self.path = path.resolve()
        self.git = private_git(self.path)
        self.dependencies = [name for name in DEPENDENCIES if (path / name).is_dir()]
        self._results: dict[str, dict[str, str]] = {}
        self.config = config.load(self.path, None)
        if why := sandbox.why_none(self.config):
            raise FusionError(f"tests cannot be run, since {why}.")

    def text(self, commit: str, path: str) -> str:
        """Empty if the commit has no such file."""
        return self.git.raw("show", f"{commit}:{path}", check=False).decode(errors="replace")

    def source_patch(self, commit: str) -> str:
        paths = filter(is_source, self.git.records("diff", "-z", "--name-only", "--no-renames", f"{commit}^", commit))
        return self.git("diff", f"{commit}^", commit, "--", *paths)

    @contextmanager
    def copy_of(self, commit: str) -> Iterator[Path]:
        with TemporaryDirectory() as top:
            copy = files.private_dir(Path(top, "copy").resolve())
            git = self.git.with_env(GIT_INDEX_FILE=f"{top}/index", GIT_WORK_TREE=str(copy))
            git("read-tree", "--reset", "-u", commit)
            yield copy

    def suite_for(self, copy: Path, path: str) -> Suite | None:
        """The one that the pipe would choose for a proof at that path, if it can run."""
        paths = [name for name, _ in files.walk(copy)]
        project = Project(copy, paths, self.path, [f"{name}/" for name in self.dependencies])
        return suites.for_proof(path, None, [suite for suite in suites.detected(project) if not suite.missing])

    def run(self, copy: Path, path: str, content: str) -> dict[str, str]:
        """By test id, its outcome. A copy is good for one run."""
        suite = self.suite_for(copy, path)
        if not suite or not suite.runner:
            return {}
        files.write(copy / path, content)
        copytree(Path(runners.__file__).with_name("reporters"), sandbox.tmp_of(copy), dirs_exist_ok=True)
        runner, package = suite.runner, self.path / suite.folder
        argv = runner.for_file(suite.command, copy / suite.folder, path.removeprefix(suite.folder))
        cache = None
        if runner.cache and runner.cache.users(package).is_dir():
            cache = sandbox.Cache(runner.cache.variable, copy.with_name("builds"), runner.cache.users(package))
        dependencies = tuple(self.path / name for name in self.dependencies)
        job = sandbox.Job(
            argv, copy, self.path, _TIMEOUT, suite.folder, runner.env | _ONLY_OUTCOMES, dependencies, cache
        )
        ended = anyio.run(sandbox.execute, job, self.config)
        try:
            tests = [] if ended.stopped else runner.read(ended.report, ended.stdout)
        except SyntaxError, ValueError:  # no report, or a broken one
            return {}
        outcomes: dict[str, set[str]] = {}
        for test in tests:
            outcomes.setdefault(test.id, set()).add(test.outcome)
        return {name: seen.pop() for name, seen in outcomes.items() if len(seen) == 1}

    def run_on(self, commit: str, path: str, content: str) -> dict[str, str]:
        key = files.digest([self.git("rev-parse", commit), path, content])
        if key not in self._results:
            with self.copy_of(commit) as copy:
                self._results[key] = self.run(copy, path, content)
        return self._results[key]


def having(outcome: str, results: dict[str, str]) -> set[str]:
    return {name for name, seen in results.items() if seen == outcome}
