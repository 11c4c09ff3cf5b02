"""The work under review, as sections of the brief: one for each file, so that it can be split but is never cut."""

import os
import stat
from pathlib import Path

import msgspec
from msgspec import Struct, field

from fusion_pipe import workspace
from fusion_pipe.brief import Packet
from fusion_pipe.config import Config
from fusion_pipe.errors import FusionError
from fusion_pipe.review import changes, presets, suites
from fusion_pipe.review.changes import Change
from fusion_pipe.review.records import Review
from fusion_pipe.run import Run
from fusion_pipe.run.status import Author, Status
from fusion_pipe.util import files
from fusion_pipe.util.redact import redact
from fusion_pipe.util.text import fenced, listed, one_line

_STAGED = "Staged, but different on disk"


class Subject(Struct, frozen=True):
    """What the user asked to have reviewed, and how."""

    is_diff: bool = False
    base: str | None = None
    end: str | None = None  # of a range; otherwise the working tree is reviewed
    preset: str | None = None
    packs: list[str] = field(default_factory=list)
    author: Author | None = None
    after: str | None = None
    also: list[str] = field(default_factory=list)  # files of earlier findings, shown even if they no longer differ


def build(subject: Subject | None, task: str, named: dict[str, str], config: Config, run: Run, copy: Path) -> Packet:
    """With no subject, the brief is for a plan that names files, and may yet be reviewed."""
    asked = subject or Subject()
    commits = changes.bases(run, asked.base) if asked.is_diff else None
    work, staged = (changes.of_work(run, commits), changes.of_index(run)) if commits else ([], [])
    sections = _sections(copy, work, staged)
    if asked.is_diff and not named:
        _require_something_to_show([*work, *staged], bool(sections), bool(asked.after))
    earlier = _add_whole_files(sections, copy, asked.also, named)
    paths = list(dict.fromkeys([*(change.path for change in work), *named]))
    review = presets.level(asked.preset, asked.packs, paths, asked.is_diff)
    review.task, review.bases = redact(task), commits
    review.end, review.author, review.after = asked.end, asked.author, asked.after
    review.artifacts = {name: _keep(run, text) for name, text in named.items()}
    _note_changes(review, work, staged)
    review.files = {path: _hash(run.repo / path) for path in sorted({*paths, *earlier, *review.renamed.values()})}
    if asked.is_diff:
        review.suites = [suite.name for suite in suites.required(run, copy, config, paths)]
    overview = {"What changed": _listing(work), _STAGED: _listing(staged)}
    return Packet(overview, sections, review.role if subject else "draft", asked.author, msgspec.to_builtins(review))


def _add_whole_files(sections: dict[str, str], copy: Path, also: list[str], named: dict[str, str]) -> list[str]:
    """Returns those of `also` that were added."""
    earlier = {path: text for path in also if path not in sections and (text := _whole(copy, path))}
    for name, text in (earlier | named).items():
        sections.setdefault(name, f"## File: {one_line(name, 1000)}\n\n{fenced(text)}")
    return list(earlier)


def _require_something_to_show(found: list[Change], has_sections: bool, is_rereview: bool) -> None:
    if not found and not is_rereview:
        raise FusionError("there is no change to review. Give --diff a base, such as main, or name a --file.")
    if found and not has_sections:
        causes = listed(f"{change.path}: {change.not_shown}" for change in found)
        raise FusionError(f"no changed file can be shown ({causes}). Name a text that stands for them with --file.")


def _note_changes(review: Review, work: list[Change], staged: list[Change]) -> None:
    review.renamed = {change.path: change.old_path for change in work if change.kind == "renamed"}
    review.staged = [change.path for change in staged]
    hidden = [change for change in (*work, *staged) if change.not_shown]
    review.not_shown = list(dict.fromkeys(change.path for change in hidden))
    # A deletion is all there is to see, and a binary file holds nothing that a reviewer could read.
    unseen = (change for change in hidden if change.kind != "deleted" and change.not_shown != changes.BINARY)
    review.unseen = {change.path: change.not_shown or "" for change in unseen}


def _what(change: Change) -> str:
    what = f"renamed from {change.old_path}" if change.kind == "renamed" else change.kind
    return one_line(f"{what}; not shown: {change.not_shown}" if change.not_shown else what, 1000)


def _listing(found: list[Change]) -> str:
    return fenced("\n".join(f"{one_line(change.path, 1000)}: {_what(change)}" for change in found)) if found else ""


def _sections(copy: Path, work: list[Change], staged: list[Change]) -> dict[str, str]:
    sections = {}
    for change in (change for change in work if change.patch):
        parts = [f"## Change: {one_line(change.path, 1000)} ({_what(change)})", fenced(change.patch, "diff")]
        if change.kind not in ("added", "deleted") and (whole := _whole(copy, change.path)):
            parts.append(f"The whole file, as it is now:\n\n{fenced(whole)}")
        sections[change.path] = "\n\n".join(parts)
    for change in (change for change in staged if change.patch):
        heading = f"## {_STAGED}: {one_line(change.path, 1000)} ({_what(change)} in the index)"
        parts = [heading, "A commit may hold this version in place of the one on disk:", fenced(change.patch, "diff")]
        sections[change.path] = "\n\n".join(filter(None, (sections.get(change.path), *parts)))
    return sections


def _whole(copy: Path, path: str) -> str | None:
    file = copy / path
    if "\0" in path or not (os.path.isfile(file) and file.resolve().is_relative_to(copy)) or file.is_symlink():
        return None
    return file.read_bytes().decode("utf-8-sig", "replace").replace("\0", "\u2400")


def _keep(run: Run, text: str) -> str:
    """A named file may lie outside the frozen copy, so its quotes are looked up in the run."""
    masked = redact(text)
    name = f"artifacts/{files.sha256(masked)[:16]}.txt"
    files.write(run.path / name, masked)
    return name


def _hash(path: Path) -> str | None:
    if path.is_symlink():
        target = _hash(path.resolve()) if path.is_file() else None
        return files.sha256(os.readlink(path) + (target or ""))
    if not (path.is_file() and os.access(path, os.R_OK)) or path.stat().st_size > workspace.MAX_FILE:
        return None
    is_executable = path.stat().st_mode & stat.S_IXUSR
    return files.sha256(path.read_bytes()) + (" executable" if is_executable else "")


def changed_since(run: Run, review: Review, root: Path) -> list[str]:
    """Where the work in `root` is no longer what was reviewed. If only named files were, only those count."""
    is_whole_tree = bool(run.snapshot.layers) and (bool(review.bases) or not review.artifacts)
    # A run of format 1 that was moved has no tree, and only the hashes of the files that it showed.
    hashed = review.artifacts if run.snapshot.layers else review.files
    changed = {path for path in hashed if _hash(root / path) not in (review.files[path], review.frozen.get(path, ""))}
    return sorted(changed.union(workspace.changed_since(run, root) if is_whole_tree else ()))


def excerpt(run: Run, status: Status, paths: list[str]) -> str:
    """The brief with only these files' sections."""
    brief, spans = run.brief(status), status.brief.sections
    if not spans:
        return brief
    first, last = min(start for start, _ in spans.values()), max(end for _, end in spans.values())
    return brief[:first] + "".join(brief[slice(*spans[path])] for path in paths if path in spans) + brief[last:]


def split(run: Run, status: Status, room: int) -> list[list[str]]:
    """The sections in as few groups as fit in `room` bytes each. One that is too large alone is left to be refused."""
    brief, groups, left = run.brief(status), list[list[str]](), 0
    room -= len(excerpt(run, status, []).encode())
    for path, span in status.brief.sections.items():
        size = len(brief[slice(*span)].encode())
        if size > left:
            groups.append([])
            left = room
        groups[-1].append(path)
        left -= size
    return groups
