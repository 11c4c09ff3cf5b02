"""How one file's change is shown: as numbered hunks, or as a summary where it is large and no person wrote it."""

import re
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from fusion_pipe.errors import FusionError
from fusion_pipe.review.changes import Change, rows
from fusion_pipe.util.git import private_git
from fusion_pipe.util.text import fenced, listed, note, one_line

_LARGE_PATCH, _SUMMARY = 8000, 1500  # characters
_MOST_GROWTH = 2.8  # of a patch, through line numbers and more context
_GENERATED_NAME = re.compile(
    r"(\.lock|[.-]lock\.(json|ya?ml|hcl)|\.lockfile|(^|/)(go\.(work\.)?sum|npm-shrinkwrap\.json|Package\.resolved)"
    r"|\.min\.(js|css)|\.(js|css)\.map|\.pb\.go|_pb2(_grpc)?\.pyi?)$"
)
_GENERATED_MARK = re.compile(rb"(?i)@generated\b|generated\b.{0,200}\bdo not edit")
_FILE_HEADER = re.compile(r"(diff --git|---|\+\+\+|similarity index|rename from|rename to) ")


def matches(path: str, glob: str) -> bool:
    return _pattern(glob).match_file(path)


@cache
def _pattern(glob: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines([glob.removeprefix(".") if glob.startswith("./") else glob])
    except ValueError as error:
        raise FusionError(f"--exclude {glob} is no pattern. Write it as in .gitignore.") from error


def exclude(changes: list[Change], globs: list[str]) -> None:
    for glob in globs:
        fitting = [change for change in changes if matches(change.path, glob)]
        for change in fitting:
            change.patch, change.not_shown = "", f"excluded by {glob}"
        if changes and not fitting:
            note(f"--exclude {glob} fits no changed file.")


def summarise(changes: list[Change], copy: Path) -> None:
    """What a summary leaves out stands against `ship`, so a name or a mark cannot hide code from a review."""
    large = [change for change in changes if len(change.patch) > _LARGE_PATCH]
    marked = _marked_as_generated(copy, [change.path for change in large])
    for change in large:
        start = _start_of(copy, change.path)
        if change.path.endswith(".ipynb"):
            _drop_outputs(change, start)
        elif change.path in marked or _GENERATED_NAME.search(change.path) or _GENERATED_MARK.search(start):
            change.summary, change.not_shown = _summary(change.patch), "a large generated change, only summarised"


def _marked_as_generated(copy: Path, paths: list[str]) -> set[str]:
    if not paths:
        return set()
    asked = ("check-attr", "-z", "--stdin", "linguist-generated")
    parts = private_git(copy)(*asked, stdin=paths, check=False).split("\0")
    return {path for path, value in zip(parts[0::3], parts[2::3], strict=False) if value in ("set", "true")}


def _start_of(copy: Path, path: str) -> bytes:
    if not (copy / path).is_file():
        return b""
    with open(copy / path, "rb") as file:
        return file.read(1000)


def _summary(patch: str) -> str:
    added, removed = ([row.text for row in rows(patch) if row.text.startswith(sign)] for sign in "+-")
    lines = [f"{len(added)} lines were added and {len(removed)} removed."]
    hosts_after, hosts_before = (set(re.findall(r"://([\w.-]{1,200})", "\n".join(side))) for side in (added, removed))
    if hosts := sorted(hosts_after - hosts_before):
        lines.append(f"Hosts that only the added lines name: {listed(hosts, 20)}.")
    start = "\n".join(line[:200] for line in numbered(patch).split("\n")[:100])[:_SUMMARY]
    return " ".join([*lines, f"It begins:\n\n{fenced(start)}"])


def _drop_outputs(change: Change, start: bytes) -> None:
    """In a saved notebook a cell's source lies four levels deep, and what the cell printed lies deeper."""
    level = re.match(rb"\{\r?\n( +)", start)
    deeper = " " * (4 * len(level[1]) + 1 if level else 5)
    shown = re.sub(rf"(?m)(^ *\d* [ +-]{deeper}.*\n)+", "[outputs are left out]\n", numbered(change.patch) + "\n")
    if len(shown) < len(numbered(change.patch)):
        change.summary, change.not_shown = fenced(shown), "its outputs"


def body(change: Change) -> str:
    if change.summary:
        return change.summary
    wide = numbered(change.wide_patch)
    return fenced(wide if len(wide) <= _MOST_GROWTH * len(change.patch) else numbered(change.patch))


def numbered(patch: str) -> str:
    """Each line of the new version with its number. The section's title names the file, so the patch need not."""
    header = patch.partition("\n@@")[0].split("\n")
    lines = [one_line(line) for line in header if line and not _FILE_HEADER.match(line)]
    all_rows = list(rows(patch))
    width = len(str(max((row.new for row in all_rows), default=0)))
    for row in all_rows:
        number = row.new if row.text.startswith((" ", "+")) else ""
        lines.append(f"{number:>{width}} {row.text}" if row.text.startswith((" ", "+", "-")) else row.text)
    return "\n".join(lines) or "Its content is the same."
