"""The work under review, as sections of the brief: one for each file, so that it can be split but is never cut."""

import os
import stat
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fusion_pipe import prompts, workspace
from fusion_pipe.brief import Packet, Request
from fusion_pipe.config import Config
from fusion_pipe.errors import FusionError
from fusion_pipe.review import changes, earlier, gate, presets, pulls, sections, suites
from fusion_pipe.review.changes import Change
from fusion_pipe.review.earlier import Earlier
from fusion_pipe.review.records import Review
from fusion_pipe.review.subject import Subject
from fusion_pipe.run import Run
from fusion_pipe.run.status import Status
from fusion_pipe.util import files
from fusion_pipe.util.redact import redact
from fusion_pipe.util.text import fenced, listed, one_line

_STAGED = "Staged, but different on disk"


def build(request: Request, last: Earlier | None, config: Config, run: Run, copy: Path) -> Packet:
    """With no subject, the brief is for a plan that names files, and may yet be reviewed."""
    asked: Subject = request.subject or Subject()
    commits = changes.bases(run, asked.base) if asked.is_diff else None
    work, staged = (changes.of_work(run, commits), changes.of_index(run)) if commits else ([], [])
    sections.exclude([*work, *staged], asked.excluded)
    sections.summarise([*work, *staged], copy)
    if asked.is_diff and not request.named:
        _require_something_to_show([*work, *staged], bool(last))
    review = _record(request, asked, work, staged, run)
    review.bases = commits
    if asked.is_diff:
        review.suites = [suite.name for suite in suites.required(run, copy, config, list(review.files))]
    overview = _overview(asked, work, staged)
    carried = None
    if last:
        since = changes.since(last.run, run)
        carried = earlier.carried(last, review, since, run, copy)
        work = _go_on_from(last, review, run, work, since)
        overview["The earlier review"] = earlier.told(last)
        overview["What has changed since"] = prompts.render("parts/since") if review.is_since_earlier else ""
        overview["Changed in the earlier review, and now as on the base again"] = _undone(last, review, since)
    by_path = _sections(work, staged, request.named)
    role = review.role if request.subject else "draft"
    stored_review, stored_findings = msgspec.to_builtins((review, carried))
    return Packet(overview, by_path, role, asked.author, stored_review, stored_findings, frozenset(review.files))


def _record(request: Request, asked: Subject, work: list[Change], staged: list[Change], run: Run) -> Review:
    paths = list(dict.fromkeys([*(change.path for change in work), *request.named]))
    review = presets.level(asked.preset, asked.packs, paths, asked.is_diff)
    review.task, review.author, review.after = redact(request.task), asked.author, asked.after
    review.end, review.pull, review.excluded = asked.end, asked.pull, asked.excluded
    review.artifacts = {name: _keep(run, text) for name, text in request.named.items()}
    if asked.plan:
        review.plan, review.plan_file = asked.plan, _keep(run, asked.plan_text)
    _note_changes(review, work, staged)
    review.files = {path: _hash(run.repo / path) for path in sorted({*paths, *review.renamed.values()})}
    return review


def _overview(asked: Subject, work: list[Change], staged: list[Change]) -> dict[str, str]:
    return {
        "The plan": prompts.render("parts/plan", plan=fenced(asked.plan_text)) if asked.plan else "",
        "What changed": f"{_listing(work)}\n\n{prompts.render('parts/hunks').strip()}" if work else "",
        _STAGED: _listing(staged),
    }


def _go_on_from(last: Earlier, review: Review, run: Run, work: list[Change], since: list[Change]) -> list[Change]:
    """Note in the review what it takes over from the earlier one. Returns the changes to show."""
    review.asked_about = [finding.id for finding in last.unfixed]
    if not earlier.has_read_the_rest(last, review, run):
        return work
    # What either review could not show whole is shown as it differs from the base.
    partial = {*last.records.review.not_shown, *review.not_shown}
    partial |= {change.path for change in since if change.not_shown or change.old_path in partial}
    shown = [change for change in since if change.path not in partial]
    whole = [change for change in work if change.path in partial]
    if not shown or _size([*shown, *whole]) >= _size(work):
        return work
    review.is_since_earlier = True
    review.rest_by_one_family = last.records.review.rest_by_one_family or len(gate.families(last.facts)) < 2
    return [*(replace(change, is_since=True) for change in shown), *whole]


def _undone(last: Earlier, review: Review, since: list[Change]) -> str:
    """A mend that restores a file leaves no change to show, yet reviewers are asked whether it worked."""
    before = last.records.review
    if review.is_since_earlier or not review.bases or review.bases != before.bases:
        return ""
    paths = {change.path for change in since}.intersection(before.files).difference(review.files)
    return fenced("\n".join(one_line(path, 1000) for path in sorted(paths))) if paths else ""


def _size(found: list[Change]) -> int:
    return sum(len(change.summary or change.patch) for change in found)


def _require_something_to_show(found: list[Change], is_rereview: bool) -> None:
    if not found and not is_rereview:
        raise FusionError("there is no change to review. Give --diff a base, such as main, or name a --file.")
    if found and not any(change.patch for change in found):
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
    what += " since the earlier review" if change.is_since else ""
    return one_line(f"{what}; not shown: {change.not_shown}" if change.not_shown else what, 1000)


def _listing(found: list[Change]) -> str:
    return fenced("\n".join(f"{one_line(change.path, 1000)}: {_what(change)}" for change in found)) if found else ""


def _sections(work: list[Change], staged: list[Change], named: dict[str, str]) -> dict[str, str]:
    parts: dict[str, list[str]] = {}
    for change in (change for change in work if change.patch):
        parts[change.path] = [f"## Change: {one_line(change.path, 1000)} ({_what(change)})", sections.body(change)]
    for change in (change for change in staged if change.patch):
        heading = f"## {_STAGED}: {one_line(change.path, 1000)} ({_what(change)} in the index)"
        why = "A commit may hold this version in place of the one on disk:"
        parts.setdefault(change.path, []).extend([heading, why, sections.body(change)])
    for name, text in named.items():
        parts.setdefault(name, []).extend([f"## File: {one_line(name, 1000)}", fenced(text)])
    return {path: "\n\n".join(own) for path, own in parts.items()}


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
    if review.pull:
        return pulls.changed_since(root, review.pull, review.end or "")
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
