"""Test runners. Each says how to recognise it in a repo, run its suite or one file, and read the results.

In a command, {report} is the file for the results, {tmp} a folder that holds the scripts in reporters/, and {top} the
top of the repo, each as the sandbox shows it.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

from msgspec import Struct, field

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
NOT_SET_UP = "not set up"  # a fixture or hook failed, so the test itself never ran
NOT_LOADED = "not loaded"  # of a file, a package or the whole command: it may hide any number of tests
# Options whose value may be a path, or look like one, and is no test to run.
_PATH_OPTIONS = {"-c", "-p", "-r", "--config", "--cov", "--deselect", "--dir", "--exclude", "--file", "--ignore"}
_PATH_OPTIONS |= {"--import", "--loader", "--opts", "--project", "--require", "--root", "--rootDir", "--rootdir"}
_PATH_OPTIONS |= {"-k", "-m", "--cov-config", "--env-file", "--mode", "--package", "--setupFiles", "--tsconfig"}


class Test(Struct, frozen=True):
    id: str
    outcome: str
    file: str | None = None


class Project:
    """The frozen files, for a runner to look through. `repo` is the user's, where the dependencies are installed."""

    def __init__(
        self, copy: Path, paths: list[str], repo: Path, dependencies: list[str], is_in_image: bool = False
    ) -> None:
        self.copy, self.paths, self.repo, self.dependencies = copy, paths, repo, dependencies
        self.is_in_image = is_in_image  # where what the user has installed does not count

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """For each file name, the folders that have it. A folder ends in a slash, and the top is empty."""
        folders: dict[str, list[str]] = {}
        for path in self.paths:
            folder, slash, name = path.rpartition("/")
            folders.setdefault(name, []).append(folder + slash)
        return folders

    def text(self, path: str) -> str:
        file = self.copy / path
        return file.read_text("utf-8-sig", "replace") if file.is_file() else ""


class Found(Struct, frozen=True):
    folder: str
    command: list[str]
    missing: str | None = None  # what must be installed first
    workspace: str | None = None  # the folder in which any change can break its tests, if that is not its own


class BuildCache(Struct, frozen=True):
    variable: str
    users: Callable[[Path], Path]  # from the package's folder in the user's repo to the cache that the user has
    build: list[str]  # fills the cache, and runs no test
    manifests: tuple[str, ...]  # when these change, it is filled again


class Runner(Struct, frozen=True):
    name: str
    suffixes: tuple[str, ...]  # of its tests' files
    test_file: str  # a pattern for the paths of its tests
    in_command: str  # a pattern that finds it in a configured command
    find: Callable[[Project], Iterator[Found]]
    for_suite: Callable[[list[str], Path], list[str]]  # from a command and the package's folder in the copy
    for_file: Callable[[list[str], Path, str], list[str]]  # the same, with a path from that folder
    read: Callable[[str, str], list[Test]]  # from the report and stdout
    env: dict[str, str] = field(default_factory=dict)
    cache: BuildCache | None = None


def ancestors(folder: str) -> list[str]:
    """The folder, and each one above it up to the top."""
    return [*(folder[: slash.end()] for slash in reversed(list(re.finditer("/", folder)))), ""]


def starts(command: list[str], in_command: str) -> bool:
    """Whether the command has a runner's pattern among its words, and not just inside a quoted one."""
    return bool(re.search(in_command, " ".join(re.sub(r"\s", "_", word) for word in command)))


def without_targets(command: list[str], runner: str, folder: Path) -> list[str]:
    """The command without the folders, files and globs that tell it which tests to run."""
    start = max((index for index, word in enumerate(command) if runner in word.rpartition("/")[2]), default=0)
    kept = command[: start + 1]
    for before, word in zip(command[start:], command[start + 1 :], strict=False):
        is_path = not word.startswith("-") and ("*" in word or (folder / word).exists())
        if not is_path or before in _PATH_OPTIONS:
            kept.append(word)
    return kept


def json_lines(text: str) -> Iterator[dict[str, object]]:
    for line in re.findall(r"(?m)^\{.*", text):
        with suppress(ValueError, RecursionError):
            yield json.loads(line)


def read_own(report: str, stdout: str) -> list[Test]:
    """What the scripts in reporters/ write."""
    return [Test(str(row["id"]), str(row["outcome"]), str(row.get("file") or "") or None) for row in json_lines(report)]


def read_junit(report: str, stdout: str) -> list[Test]:
    tests = []
    for case in ElementTree.fromstring(report).iter("testcase"):
        group, error = case.get("classname", ""), case.find("error")
        if case.find("failure") is not None:
            outcome = FAILED
        elif error is not None:  # pytest gives a file that it could not collect no class
            outcome = NOT_SET_UP if group else NOT_LOADED
        else:
            outcome = PASSED if case.find("skipped") is None else SKIPPED
        tests.append(Test("::".join(filter(None, (group, case.get("name")))), outcome, case.get("file")))
    return tests
