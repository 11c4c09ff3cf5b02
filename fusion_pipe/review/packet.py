"""The work under review, as sections of the brief: one for each file, so that it can be split but is never cut."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.git import user_git
from fusion_pipe.base.redact import CREDENTIAL_FILE, redact
from fusion_pipe.base.text import fenced, listed, one_line
from fusion_pipe.review import bar, changes
from fusion_pipe.store.runs import Run


@dataclass(frozen=True)
class Subject:
    """What the user asked to have reviewed, and how."""

    is_diff: bool = False
    base: str | None = None
    end: str | None = None  # of a range; otherwise the working tree is reviewed
    preset: str | None = None
    packs: list[str] = field(default_factory=list)
    author: Json | None = None
    after: str | None = None
    also: list[str] = field(default_factory=list)  # files of earlier findings, shown even if they no longer differ


def facts(status: Json) -> Json:
    """A run that was briefed with a task alone can be reviewed too."""
    bare: Json = {"files": {}, "artifacts": {}, "not_shown": [], **dict.fromkeys(("bases", "end", "author"))}
    return status.get("review") or bare | bar.level(None, [], [], is_diff=False)


def base_of(review: Json) -> str | None:
    """The commit that the repo itself is compared with, if any."""
    return (review["bases"] or {}).get("")


def build(run: Run, copy: Path, subject: Subject, named: dict[str, str]) -> tuple[Json, dict[str, str], str]:
    """The review's facts, a section for each file, and the list of what changed."""
    snapshot, sections, lines, not_shown, renamed = run.snapshot(), {}, [], [], dict[str, str]()
    commits = changes.bases(copy, snapshot, subject.base) if subject.is_diff else None
    found = changes.between(copy, snapshot, commits) if commits else []
    for change in found:
        what = change.kind + (f" from {change.old_path}" if change.kind == "renamed" else "")
        renamed |= {change.path: change.old_path} if change.kind == "renamed" else {}
        if why := _unshowable(change, snapshot["left_out"]):
            not_shown.append(change.path)
            what = f"{'changed' if change.path in snapshot['left_out'] else what}; not shown: {why}"
        else:
            whole = _whole(copy, change.path) if change.kind != "deleted" else None
            parts = [] if change.kind == "added" and whole else [fenced(change.patch, "diff")]
            parts += [f"The whole file, as it is now:\n\n{fenced(whole)}"] if whole else []
            sections[change.path] = (
                f"## Change: {one_line(change.path, 1000)} ({one_line(what, 1000)})\n\n" + "\n\n".join(parts)
            )
        lines.append(f"{one_line(change.path, 1000)}: {one_line(what, 1000)}")
    # The snapshot left these out, so git cannot have seen whether they are new or edited.
    unseen = [
        path for path, why in snapshot["left_out"].items() if why in ("large", "unreadable") and path not in not_shown
    ]
    not_shown += unseen if commits else []
    lines += [f"{one_line(path, 1000)}: added; not shown: {snapshot['left_out'][path]}" for path in unseen if commits]
    if subject.is_diff and not (lines or named or subject.after):
        raise FusionError("there is no change to review. Give --diff a base, such as main, or name a --file.")
    if lines and not (sections or named):
        raise FusionError(
            f"no changed file can be shown ({listed(lines)}). Name a text that stands for them with --file."
        )
    earlier = {path: text for path in subject.also if path not in sections and (text := _whole(copy, path))}
    for name, text in (earlier | named).items():
        sections.setdefault(name, f"## File: {one_line(name, 1000)}\n\n{fenced(text)}")
    paths = [*dict.fromkeys([*(change.path for change in found), *named])]
    reviewed = {*paths, *earlier, *renamed.values()}
    review = {
        **bar.level(subject.preset, subject.packs, paths, subject.is_diff),
        **{key: getattr(subject, key) for key in ("end", "author", "after")},
        "bases": commits,
        "renamed": renamed,
        "files": {path: _hash(run.repo / path) for path in sorted(reviewed)},
        "artifacts": {name: _keep(run, text) for name, text in named.items()},
        "not_shown": not_shown,
        "frozen": {path: _hash(copy / path) for path in reviewed} if subject.end else {},
    }
    return review, sections, "\n".join(lines)


def _unshowable(change: changes.Change, left_out: Json) -> str | None:
    if CREDENTIAL_FILE.search(change.path) or CREDENTIAL_FILE.search(change.old_path):
        return "a credential file"
    return left_out.get(change.path) or ("binary" if change.is_binary else None)


def _whole(copy: Path, path: str) -> str | None:
    file = copy / path
    readable = file.resolve().is_relative_to(copy) and file.is_file() and not file.is_symlink()
    return file.read_bytes().decode("utf-8-sig", "replace") if readable else None


def _keep(run: Run, text: str) -> str:
    """A named file may lie outside the frozen copy, so its quotes are looked up here."""
    kept = redact(text)[0]
    files.write(run.path / (name := f"artifacts/{files.sha256(kept)[:16]}.txt"), kept)
    return name


def _hash(path: Path) -> str | None:
    if path.is_symlink():
        return files.sha256(os.readlink(path) + (_hash(path.resolve()) or "" if path.is_file() else ""))
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    return files.sha256(path.read_bytes()) + " executable" * bool(path.stat().st_mode & stat.S_IXUSR)


def stale(run: Run, status: Json) -> list[str]:
    """The reviewed files that are no longer what the reviewers saw."""
    review = facts(status)
    moved = {
        path
        for path, then in review["files"].items()
        if _hash(run.repo / path) not in (then, review["frozen"].get(path, then))
    }
    if review["end"]:
        ends = status["snapshot"]["head"], changes.commit(run.repo, review["end"])
        moved |= review["files"].keys() & user_git(run.repo, "diff-tree", "-r", "-z", "--name-only", *ends).split("\0")
    return sorted(moved)


def excerpt(run: Run, status: Json, paths: list[str]) -> str:
    """The brief with only these files' sections."""
    brief, spans = run.brief(status), status["brief"].get("sections", {})
    if not spans:
        return brief
    first, last = min(start for start, _ in spans.values()), max(end for _, end in spans.values())
    return brief[:first] + "".join(brief[slice(*spans[path])] for path in paths if path in spans) + brief[last:]


def split(run: Run, status: Json, room: int) -> list[list[str]]:
    """The sections in as few groups as fit in `room` bytes each. One that is too large alone is left to be refused."""
    brief, groups, left = run.brief(status), list[list[str]](), 0
    room -= len(excerpt(run, status, []).encode())
    for path, span in status["brief"].get("sections", {}).items():
        size = len(brief[slice(*span)].encode())
        if size > left:
            groups, left = [*groups, []], room
        groups[-1].append(path)
        left -= size
    return groups
