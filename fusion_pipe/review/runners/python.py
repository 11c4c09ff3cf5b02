"""pytest and unittest."""

import os
import re
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from fusion_pipe.providers.common import ask
from fusion_pipe.review.runners import Found, Project, Runner, ancestors, read_junit, read_own, without_targets

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini")
_TEST_NAME = re.compile(r"test_.*\.py|.*_test\.py|tests?\.py")
_TEST_FILE = r"(^|/)(test[^/]*|[^/]*_tests?)\.py$"


def _packages(project: Project) -> dict[str, list[str]]:
    """The test files, by the nearest folder above them that has a manifest."""
    roots = {folder for name in _MANIFESTS for folder in project.by_name.get(name, ())}
    packages: dict[str, list[str]] = {}
    for name in filter(_TEST_NAME.fullmatch, project.by_name):
        for folder in project.by_name[name]:
            root = next((above for above in ancestors(folder) if above in roots), "")
            # With no manifest, a script named test.py is no sign of a suite.
            if root in roots or "_" in name:
                packages.setdefault(root, []).append(folder + name)
    return packages


def _python(project: Project, folder: str) -> tuple[str, bool]:
    """The package's interpreter, and whether it has pytest. The repo's own is never run outside the sandbox."""
    if project.is_in_image:
        return "python3", False
    for above in ancestors(folder):
        own = [path for path in project.dependencies if path[:-1].rpartition("/")[0] == above.rstrip("/")]
        for path in sorted(path for path in own if (project.repo / path / "pyvenv.cfg").exists()):
            return f"{{top}}/{path}bin/python", any((project.repo / path).glob("lib/*/site-packages/pytest"))
    active = Path(os.environ.get("VIRTUAL_ENV") or os.devnull, "bin/python")
    python = str(active) if os.path.exists(active) else "python3"
    is_the_repos = Path(shutil.which(python) or python).is_relative_to(project.repo)
    return python, is_the_repos or _has_pytest(python)


@cache
def _has_pytest(python: str) -> bool:
    return ask(python, "-c", "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pytest'))") is not None


def _needs_pytest(project: Project, tests: list[str]) -> bool:
    texts = [project.text(path) for path in tests[:50]]
    return any(re.search(r"(?m)^(import pytest|from pytest|def test_)", text) for text in texts)


def _find_pytest(project: Project) -> Iterator[Found]:
    for folder, tests in _packages(project).items():
        python, has_pytest = _python(project, folder)
        workspaces = (
            above for above in ancestors(folder) if "[tool.uv.workspace]" in project.text(f"{above}pyproject.toml")
        )
        if has_pytest:
            yield Found(folder, [python, "-m", "pytest"], workspace=next(workspaces, None))
        elif _needs_pytest(project, tests):
            missing = None if python == "python3" and shutil.which("pytest") else "pytest is not installed"
            yield Found(folder, ["pytest"], missing, next(workspaces, None))


def _find_unittest(project: Project) -> Iterator[Found]:
    for folder, tests in _packages(project).items():
        python, has_pytest = _python(project, folder)
        if not has_pytest and not _needs_pytest(project, tests):
            start = os.path.commonpath([os.path.dirname(path.removeprefix(folder)) for path in tests])
            yield Found(folder, [python, "-m", "unittest", *_discover(project.copy / folder, start)])


def _discover(package: Path, start: str) -> list[str]:
    """Tests in a package are imported from the folder above that package."""
    top = Path(start)
    while top != Path() and (package / top / "__init__.py").exists():
        top = top.parent
    return ["discover", "-s", start or ".", "-t", str(top)]


def _pytest(command: list[str], folder: Path) -> list[str]:
    # The older family of JUnit names each test's file. These last options beat an -x before them.
    report = ["--junitxml={report}", "-o", "junit_family=xunit1"]
    return [*command, *report, "--continue-on-collection-errors", "--maxfail=0"]


def _pytest_file(command: list[str], folder: Path, path: str) -> list[str]:
    return _pytest([*without_targets(command, "pytest", folder), path], folder)


def _unittest(command: list[str], folder: Path) -> list[str]:
    place = command.index("unittest")
    arguments = [word for word in command[place + 1 :] if word not in ("-f", "--failfast")]
    return [*command[: place - 1], "{tmp}/unittest_reporter.py", "{report}", *arguments]


def _unittest_file(command: list[str], folder: Path, path: str) -> list[str]:
    start, _, name = path.rpartition("/")
    return _unittest([*command[: command.index("unittest") + 1], *_discover(folder, start), "-p", name], folder)


PYTEST = Runner("pytest", (".py",), _TEST_FILE, r"(^|[ /])pytest( |$)", _find_pytest, _pytest, _pytest_file, read_junit)
UNITTEST = Runner(
    "unittest", (".py",), _TEST_FILE, r" -m unittest( |$)", _find_unittest, _unittest, _unittest_file, read_own
)
