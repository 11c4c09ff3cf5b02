"""Vitest, Jest, Mocha and node's own runner, for JavaScript and TypeScript."""

import json
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from functools import partial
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
# Options of a package's script that would hold up, cut short or redirect a run. Some take a value.
_DROPPED = re.compile(
    r"--(watch\w*|coverage\S*|typecheck\S*|ui|bail(=.*)?|experimental-test-coverage|update\w*)|-[wbu]"
)
_DROPPED_WITH_VALUE = re.compile(r"(-R|--(test-)?reporters?(-destination|-options?)?|--outputFile)(=.*)?")


def _find(runner: str, project: Project) -> Iterator[Found]:
    for folder in project.by_name.get("package.json", ()):
        manifest = _manifest(project, folder)
        name, command = _from_scripts(manifest) or _from_dependencies(manifest)
        if name == runner and "node_modules/" not in folder:
            workspaces = (above for above in ancestors(folder) if _is_workspace(project, above))
            command, missing = _installed(project, folder, command)
            yield Found(folder, command, missing, next(workspaces, None))


def _manifest(project: Project, folder: str) -> Json:
    try:
        manifest = json.loads(project.text(f"{folder}package.json"))
    except (ValueError, RecursionError):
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
                if re.search(pattern, " ".join(words)):
                    return runner, _unwrapped(words, runner)
    return None


def _unwrapped(words: list[str], runner: str) -> list[str]:
    variables = [word for word in words if re.fullmatch(r"[A-Z_]+=.*", word)]
    start = next(
        index for index, word in enumerate(words) if word in ("node", "tsx") or re.search(f"{runner}(.js)?$", word)
    )
    kept, is_value = [], False
    for word in words[start:]:
        if not (is_value or _DROPPED.fullmatch(word) or _DROPPED_WITH_VALUE.fullmatch(word)):
            kept.append(word)
        is_value = bool(_DROPPED_WITH_VALUE.fullmatch(word)) and "=" not in word
    return ["env", *variables, *kept] if variables else kept


def _from_dependencies(manifest: Json) -> tuple[str | None, list[str]]:
    """Only for a package that is no workspace's root, whose runner may be there for its members."""
    needed = manifest["devDependencies"] if isinstance(manifest.get("devDependencies"), dict) else {}
    runner = next(
        (name for name in ("vitest", "jest", "mocha") if name in needed and "workspaces" not in manifest), None
    )
    return runner, [runner or ""]


def _installed(project: Project, folder: str, command: list[str]) -> tuple[list[str], str | None]:
    """The command with the path of its program, and what is missing for it."""
    place = next(index for index, word in enumerate(command) if word != "env" and "=" not in word)
    program = command[place].rpartition("/")[2]
    if program == "node":
        return command, None if shutil.which("node") else "node is not installed"
    for above in ancestors(folder):
        if (project.repo / above / "node_modules/.bin" / program).exists():
            return [*command[:place], f"{{top}}/{above}node_modules/.bin/{program}", *command[place + 1 :]], None
    return command, f"{program} is not in node_modules; install the package's dependencies"


def _vitest(command: list[str], folder: Path) -> list[str]:
    words = [word for word in command if word not in ("watch", "dev")]
    return [*words, "--watch=false", "--reporter=json", "--outputFile={report}", "--bail=0", "--coverage.enabled=false"]


def _jest(command: list[str], folder: Path) -> list[str]:
    return [*command, "--ci", "--json", "--outputFile={report}", "--bail=0", "--coverage=false", "--watchman=false"]


def _mocha(command: list[str], folder: Path) -> list[str]:
    return [*command, "--reporter", "{tmp}/mocha-reporter.cjs"]


def _node(command: list[str], folder: Path) -> list[str]:
    """Options must come before the files. Before version 21, node leaves it to the shell to expand a glob."""
    words = []
    for word in command:
        is_glob = "*" in word and not word.startswith(("-", "/"))
        words += (is_glob and sorted(str(path.relative_to(folder)) for path in folder.glob(word))) or [word]
    place = words.index("--test") + 1
    reporters = ["--test-reporter={tmp}/node-reporter.mjs", "--test-reporter-destination={report}"]
    reporters += ["--test-reporter=spec", "--test-reporter-destination=stdout"]
    return [*words[:place], *reporters, *words[place:]]


def _one_file(
    name: str, for_suite: Callable[[list[str], Path], list[str]], command: list[str], folder: Path, path: str
) -> list[str]:
    target = ["--runTestsByPath", path] if name == "jest" else [path]
    return for_suite([*without_targets(command, "--test" if name == "node" else name, folder), *target], folder)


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
