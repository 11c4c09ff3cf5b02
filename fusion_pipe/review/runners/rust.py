"""`cargo test`."""

import re
import shutil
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

_OUTCOMES = {"ok": PASSED, "failed": FAILED, "ignored": SKIPPED}
# The test harness gives JSON only if this is set. Naming no real crate leaves the compiler as it is.
_ENV = {"RUSTC_BOOTSTRAP": "fusion_pipe_reports", "CARGO_NET_OFFLINE": "true", "CARGO_TERM_QUIET": "false"}
_TARGET = re.compile(r"(?m)^ +(?:Running .*\(.*/([\w-]+)-\w+\)|(Doc-tests \S+))$")


def _find(project: Project) -> Iterator[Found]:
    folders = project.by_name.get("Cargo.toml", [])
    workspaces = {
        folder for folder in folders if re.search(r"(?m)^\[workspace[\].]", project.text(f"{folder}Cargo.toml"))
    }
    for folder in folders:
        if folder in workspaces or workspaces.isdisjoint(ancestors(folder)):
            yield Found(
                folder, ["cargo", "test", "--workspace"], None if shutil.which("cargo") else "cargo is not installed"
            )


def _for_suite(command: list[str], folder: Path, targets: tuple[str, ...] = ()) -> list[str]:
    place = command.index("--") if "--" in command else len(command)
    options = [word for word in command[:place] if word not in ("-q", "--quiet", "--no-fail-fast")]
    harness = [*command[place + 1 :], "-Zunstable-options", "--format=json"]
    # Only stderr says which binary the results that follow are from.
    return ["sh", "-c", 'exec "$@" 2>&1', "sh", *options, *targets, "--no-fail-fast", "--", *harness]


def _for_file(command: list[str], folder: Path, path: str) -> list[str]:
    package, _, inside = f"/{path}".rpartition("/tests/")
    name = inside.partition("/")[0].removesuffix(".rs")
    options = [word for word in command if word not in ("--workspace", "--all", "--all-targets", "--tests", "--lib")]
    return _for_suite(options, folder, (f"--manifest-path=.{package}/Cargo.toml", f"--test={name}"))


def _read(report: str, stdout: str) -> list[Test]:
    tests, (_, *parts) = [], _TARGET.split(stdout)
    for binary, doc_tests, output in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        target, unfinished = binary or doc_tests, 0
        for event in json_lines(output):
            if event.get("type") == "suite":
                unfinished += 1 if event.get("event") == "started" else -1
            elif event.get("type") == "test" and event.get("event") in _OUTCOMES:
                name = re.sub(r" \(line \d+\)", "", str(event["name"]))  # a doc test's line moves with any edit
                tests.append(Test(f"{target}::{name}", _OUTCOMES[str(event["event"])]))
        if unfinished:
            tests.append(Test(target, NOT_LOADED))
    return tests


_BUILD = ["cargo", "test", "--workspace", "--no-run"]
_CACHE = BuildCache("CARGO_TARGET_DIR", lambda package: package / "target", _BUILD, ("Cargo.toml", "Cargo.lock"))
CARGO = Runner(
    "cargo",
    (".rs",),
    r"(^|/)tests/",
    r"(^|[ /])cargo (\+\S+ )?test( |$)",
    _find,
    _for_suite,
    _for_file,
    _read,
    _ENV,
    _CACHE,
)
