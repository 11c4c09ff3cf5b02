"""`go test`."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from fusion_pipe.review.runners import (
    FAILED,
    NOT_LOADED,
    PASSED,
    SKIPPED,
    BuildCache,
    Found,
    Project,
    Runner,
    Test,
    ancestors,
    json_lines,
)
from fusion_pipe.util import files

_OUTCOMES = {"pass": PASSED, "fail": FAILED, "skip": SKIPPED}
_DECLARED = re.compile(r"(?m)^(?:func|type|var|const) (?!init\b|_\b)(\w+)")
_NOT_BUILT = re.compile(r"(?m)^FAIL\t(\S+) \[(?:build|setup) failed\]$")  # older releases give no event for this


def with_distinct_names(contents: dict[str, str]) -> dict[str, str]:
    """By path. The Go files of one folder share their names, and two reviewers often give a test the same one."""
    renamed, taken = dict(contents), set[tuple[str, str]]()
    for path in (path for path in contents if path.endswith(".go")):
        folder = path.rpartition("/")[0]
        for name in dict.fromkeys(_DECLARED.findall(contents[path])):
            free = name
            while (folder, free) in taken:
                free += "Also"
            taken.add((folder, free))
            renamed[path] = re.sub(rf"\b{name}\b", free, renamed[path])
    return renamed


def _find(project: Project) -> Iterator[Found]:
    for folder in project.by_name.get("go.mod", ()):
        if "/testdata/" not in f"/{folder}":
            workspace = next(
                (above for above in ancestors(folder) if above in project.by_name.get("go.work", ())), None
            )
            yield Found(
                folder, ["go", "test", "./..."], None if shutil.which("go") else "go is not installed", workspace
            )


def _for_suite(command: list[str], folder: Path) -> list[str]:
    # With vet, an old warning would keep a whole package from running.
    place = command.index("test") + 1
    return [
        *command[:place],
        "-json",
        "-count=1",
        "-vet=off",
        *(word for word in command[place:] if word != "-failfast"),
    ]


def _for_file(command: list[str], folder: Path, path: str) -> list[str]:
    """Go runs packages, not files, so the file's tests are picked by name."""
    names = re.findall(r"(?m)^func ((?:Test|Example|Fuzz)\w*)\(", (folder / path).read_text("utf-8", "replace"))
    options = [word for word in command if not word.startswith(".") and not word.endswith("...")]
    return _for_suite([*options, f"-run=^({'|'.join(names)})$", f"./{os.path.dirname(path)}"], folder)


def _read(report: str, stdout: str) -> list[Test]:
    tests, finished = [], set()
    for event in json_lines(stdout):
        package, name, action = event.get("Package"), event.get("Test"), str(event.get("Action"))
        if name and action in _OUTCOMES:
            tests.append(Test(f"{package}::{name}", _OUTCOMES[action]))
        elif not name and event.get("Output") == "FAIL\n":  # a test binary's last word, which a panic leaves out
            finished.add(package)
        elif action == "fail" and package not in finished:
            tests.append(Test(str(package), NOT_LOADED))
    return tests + [Test(package, NOT_LOADED) for package in _NOT_BUILT.findall(stdout)]


def _users_cache(package: Path) -> Path:
    usual = Path.home() / "Library/Caches" if sys.platform == "darwin" else files.user_dir("XDG_CACHE_HOME", ".cache")
    return Path(os.environ.get("GOCACHE") or usual / "go-build")


_CACHE = BuildCache("GOCACHE", _users_cache, ["go", "test", "-vet=off", "-exec=true", "./..."], ("go.mod", "go.sum"))
GO = Runner(
    "go",
    (".go",),
    r"_test\.go$",
    r"(^|[ /])go test( |$)",
    _find,
    _for_suite,
    _for_file,
    _read,
    {"GOPROXY": "off"},
    _CACHE,
)
