"""Vitest, Jest, Mocha and node's own runner, for JavaScript and TypeScript."""

import json
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path

from fusion_pipe.review.runners import (
    FAILED,
    NOT_LOADED,
    PASSED,
    SKIPPED,
    Found,
    Project,
    Runner,
    Test,
    ancestors,
    read_own,
    starts,
    without_targets,
)
from fusion_pipe.util.files import Json

_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
_TEST_FILE = r"(^|/)(tests?|__tests__|specs?)/|[./_-](test|spec)s?\.\w+$|^(test|spec)s?\.\w+$"
_IN_COMMAND = {
    "vitest": r"(^|[ /])vitest( |$)",
    "jest": r"(^|[ /])jest(\.js)?( |$)",
    "mocha": r"(^|[ /])_?mocha( |$)",
    "node": r"(^|[ /])(node|tsx) (\S+ )*--test( |$)",
}
# Options that would hold up, cut short or redirect a run. A letter means something else to each runner.
_DROPPED_SWITCHES = {
    "vitest": r"--(watch|ui|update|coverage(\.enabled)?|typecheck(\.enabled|\.only)?)|-[wu]",
    "jest": r"--(watch|watchAll|updateSnapshot|coverage|collectCoverage|bail)|-[bu]",
    "mocha": r"--(watch|bail)|-[wb]",
    "node": r"--(watch|test-update-snapshots|experimental-test-coverage)",
}
_DROPPED_WITH_VALUE = {
    "vitest": r"--(bail|reporter|outputFile[\w.]*)",
    "jest": r"--(reporters|outputFile)",
    "mocha": r"--reporter(-options?)?|-[RO]",
    "node": r"--test-reporter(-destination)?",
}


def _find(runner: str, project: Project) -> Iterator[Found]:
    for folder in project.by_name.get("package.json", ()):
        manifest = _manifest(project, folder)
        # A workspace's root may hold a runner only for its members.
        name, command = _from_scripts(manifest) or _from_dependencies(
            {} if _is_workspace(project, folder) else manifest
        )
        if name == runner and "node_modules/" not in folder:
            workspaces = (above for above in ancestors(folder) if _is_workspace(project, above))
            command, missing = _installed(project, folder, command)
            yield Found(folder, command, missing, next(workspaces, None))


def _manifest(project: Project, folder: str) -> Json:
    try:
        manifest = json.loads(project.text(f"{folder}package.json"))
    except ValueError, RecursionError:
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _is_workspace(project: Project, folder: str) -> bool:
    return folder in project.by_name.get("pnpm-workspace.yaml", ()) or "workspaces" in _manifest(project, folder)


def _from_scripts(manifest: Json) -> tuple[str, list[str]] | None:
    """The first command of the test scripts that starts a known runner, without any wrapper around it."""
    scripts = manifest["scripts"] if isinstance(manifest.get("scripts"), dict) else {}
    for name in sorted(
        (name for name in scripts if re.search("test|unit|spec", name)), key=lambda n: (n != "test", len(n))
    ):
        for step in re.split(r"&&|\|\||[;|]", str(scripts[name])):
            try:
                words = shlex.split(step)
            except ValueError:
                continue
            for runner, pattern in _IN_COMMAND.items():
                if starts(words, pattern):
                    return runner, _unwrapped(words, runner)
    return None


def _start(words: list[str], runner: str) -> int:
    """The place of the runner's program, after any wrapper."""
    program = rf"(.*/)?(node|tsx|_?{runner}(\.js)?)"
    return next((index for index, word in enumerate(words) if re.fullmatch(program, word)), 0)


def _unwrapped(words: list[str], runner: str) -> list[str]:
    variables = [word for word in words if re.fullmatch(r"[A-Z_]+=.*", word)]
    command = _cleaned(words[_start(words, runner) :], runner)
    return ["env", *variables, *command] if variables else command


def _cleaned(command: list[str], runner: str) -> list[str]:
    start = _start(command, runner)
    kept = command[: start + 1]
    switch, with_value = _DROPPED_SWITCHES[runner], _DROPPED_WITH_VALUE[runner]
    for before, word in pairwise(command[start:]):
        is_option = re.fullmatch(f"({switch}|{with_value})(=.*)?", word)
        is_value = re.fullmatch(with_value, before) or re.fullmatch(rf"({switch}) (true|false|\d+)", f"{before} {word}")
        if not is_option and not is_value:
            kept.append(word)
    return kept


def _from_dependencies(manifest: Json) -> tuple[str | None, list[str]]:
    needed = manifest["devDependencies"] if isinstance(manifest.get("devDependencies"), dict) else {}
    runner = next((name for name in ("vitest", "jest", "mocha") if name in needed), None)
    return runner, [runner or ""]


def _installed(project: Project, folder: str, command: list[str]) -> tuple[list[str], str | None]:
    """The command with the path of its program, and what is missing for it."""
    place = next(index for index, word in enumerate(command) if word != "env" and "=" not in word)
    program = command[place].rpartition("/")[2]
    if program == "node":
        return command, None if shutil.which("node") else "node is not installed"
    for above in () if project.is_in_image else ancestors(folder):
        if (project.repo / above / "node_modules/.bin" / program).exists():
            return [*command[:place], f"{{top}}/{above}node_modules/.bin/{program}", *command[place + 1 :]], None
    return command, f"{program} is not in node_modules; install the package's dependencies"


def _vitest(command: list[str], folder: Path) -> list[str]:
    words = _cleaned(command, "vitest")
    place = _start(words, "vitest") + 1
    if words[place : place + 1] in (["watch"], ["dev"]):
        words[place] = "run"
    return [*words, "--watch=false", "--reporter=json", "--outputFile={report}", "--bail=0", "--coverage.enabled=false"]


def _jest(command: list[str], folder: Path) -> list[str]:
    report = ["--json", "--outputFile={report}"]
    return [*_cleaned(command, "jest"), "--ci", *report, "--bail=0", "--coverage=false", "--watchman=false"]


def _mocha(command: list[str], folder: Path) -> list[str]:
    return [*_cleaned(command, "mocha"), "--reporter", "{tmp}/mocha-reporter.cjs"]


def _node(command: list[str], folder: Path) -> list[str]:
    """Options must come before the files. Before version 21, node leaves it to the shell to expand a glob."""
    words = []
    for word in _cleaned(command, "node"):
        is_glob = "*" in word and not word.startswith(("-", "/"))
        words += (is_glob and sorted(str(path.relative_to(folder)) for path in folder.glob(word))) or [word]
    place = words.index("--test") + 1
    reporters = ["--test-reporter={tmp}/node-reporter.mjs", "--test-reporter-destination={report}"]
    reporters += ["--test-reporter=spec", "--test-reporter-destination=stdout"]
    return [*words[:place], *reporters, *words[place:]]


def _one_file(
    name: str, for_suite: Callable[[list[str], Path], list[str]], command: list[str], folder: Path, path: str
) -> list[str]:
    # Mocha adds the files that its config names to those that it is given.
    target = {"jest": ["--runTestsByPath", path], "mocha": [path, f"--ignore=!{path}"]}.get(name, [path])
    options = without_targets(_cleaned(command, name), "--test" if name == "node" else name, folder)
    return for_suite([*options, *target], folder)


def _read_jest(report: str, stdout: str) -> list[Test]:
    """Vitest writes the same."""
    tests, outcomes = [], {"passed": PASSED, "failed": FAILED}
    for file in json.loads(report)["testResults"]:
        path, results = file["name"], file["assertionResults"]
        tests += [
            Test(f"{path}::{test['fullName'].strip()}", outcomes.get(test["status"], SKIPPED), path) for test in results
        ]
        if file["status"] == "failed" and all(test["status"] != "failed" for test in results):
            tests.append(Test(path, NOT_LOADED, path))
    return tests


def _runner(
    name: str, for_suite: Callable[[list[str], Path], list[str]], read: Callable[[str, str], list[Test]]
) -> Runner:
    find, for_file = partial(_find, name), partial(_one_file, name, for_suite)
    return Runner(
        name, _SUFFIXES, _TEST_FILE, _IN_COMMAND[name], find, for_suite, for_file, read, {"FUSION_REPORT": "{report}"}
    )


VITEST = _runner("vitest", _vitest, _read_jest)
JEST = _runner("jest", _jest, _read_jest)
MOCHA = _runner("mocha", _mocha, read_own)
NODE = _runner("node", _node, read_own)
