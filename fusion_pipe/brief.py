"""Starting a run: freezing the repo, and writing what participants are told."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from fusion_pipe import host, prompts, workspace
from fusion_pipe.config import Config
from fusion_pipe.errors import FusionError
from fusion_pipe.model import Round
from fusion_pipe.run import Run, is_run, new_run, own_runs, run_at
from fusion_pipe.run.status import Author, Brief, Status
from fusion_pipe.util import files, redact
from fusion_pipe.util.git import private_git
from fusion_pipe.util.text import fenced, listed, note, one_line, unique
from fusion_pipe.workspace import Source, checkout, copies

_TREE_LINES, _COMMITS, _LESSONS = 120, 10, 3
_INSTRUCTION_CHARS, _LESSON_CHARS = 8000, 1500  # of each
_REVIEW_INSTRUCTION_CHARS = 4000  # of all
_MOST_DEPENDENCY_FOLDERS = 10
_QUESTION_DAYS = 1  # after that, a repeated question is asked afresh
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".github/copilot-instructions.md")
_LEFT_OUT = {
    "credentials": "Credential files",
    "large": f"Uncommitted files over {workspace.MAX_FILE // 10**6} MB",
    "unreadable": "Unreadable",
    "overlooked": "Edits that git was told to overlook, by assume-unchanged or skip-worktree",
    "dependencies": "Installed dependencies, which are read in place (`carry:` in the configuration copies them)",
}


class Request(Struct, frozen=True):
    task: str
    folder: str = "."  # the part of the repo that the user is in
    focus: str | None = None
    named: dict[str, str] = field(default_factory=dict)  # by path, the content of each file that the user named
    verbatim: bool = False  # the task is the whole brief
    subject: Any = None  # for a review: what is reviewed, and how

    @property
    def key(self) -> str:
        return files.digest(self)


class Packet(Struct, frozen=True):
    """What a review adds to a brief."""

    overview: dict[str, str] = field(default_factory=dict)  # by title
    sections: dict[str, str] = field(default_factory=dict)  # by the path of the file that each one shows
    role: str = "draft"
    author: Author | None = None
    review: Any = None  # for the status
    findings: Any = None  # likewise, those of an earlier review
    changed: frozenset[str] = frozenset()  # paths


def start(
    request: Request,
    folder: str | None,
    repo: Path,
    config: Config,
    packet: Callable[[Run, Path], Packet] | None = None,
    is_listed: bool = True,
) -> Run:
    """A new run, or the run in `folder` with this request as its brief."""
    host.require_outside_sandbox()
    if folder and is_run(folder):
        return _brief_again(run_at(folder), request, config, packet)
    with new_run(folder, repo, is_listed) as run:
        snapshot = workspace.freeze(run, config.carry, request.subject.source if request.subject else Source())
        with run.edit() as status:
            status.snapshot = snapshot
        _write(run, request, config, packet)
    # A copy's dependencies matter to spikes, and neither a review nor a prompt that is sent as it is leads to one.
    may_spike = not (request.verbatim or request.subject)
    for line in _left_out_lines({p: why for p, why in snapshot.left_out.items() if may_spike or why != "dependencies"}):
        note(f"Left out of the copy. {line}")
    return run


def _brief_again(run: Run, request: Request, config: Config, packet: Callable[[Run, Path], Packet] | None) -> Run:
    run.require_own()
    status = run.load()
    if status.brief.key != request.key:
        if request.subject or status.mode == "review" or status.brief.role != Packet().role:
            raise FusionError("a review has one brief, on a tree frozen for it. Start a new run, with --after.")
        _write(run, request, config, packet)
    else:
        require_unchanged(run)
    return run


def require_unchanged(run: Run) -> None:
    if changed := workspace.refresh_drift(run):
        raise FusionError(f"{run.path} froze the code before {listed(changed)} changed. Give --run a new folder.")


def unfinished(request: Request, repo: Path, round_: Round, is_detached: bool, is_ask: bool = False) -> Run | None:
    """The run that this very command left unfinished on the same code, so that repeating it buys no answer twice."""
    names = {seat.participant.name for seat in round_.seats}
    for run in islice(own_runs(repo), 50):
        status = run.load()
        if status.brief.key != request.key or not _has_roster(status, names):
            continue
        if status.write_leak or run.is_recorded or not _lacks_answers(run, status, round_, is_ask):
            return None
        if status.running and not is_detached:
            note(f"The same task is running in {run.path}. This is a second run of it; `cancel` stops either.")
            return None
        if workspace.refresh_drift(run):
            return None
        note(f"Going on with the unfinished run {run.path}. For a fresh one, give --run a new folder.")
        return run
    return None


def _has_roster(status: Status, names: set[str]) -> bool:
    """Further samples of a member make no other roster, and neither does leaving out one whose quota has run out."""
    seated = {name for name, member in status.roster.items() if name in names or member.quota not in status.exhausted}
    return {name.partition("#")[0] for name in seated} == {name.partition("#")[0] for name in names}


def _lacks_answers(run: Run, status: Status, round_: Round, is_ask: bool) -> bool:
    played = status.roster_rounds()
    role = status.brief.role if status.mode == "review" else round_.role.name
    if role not in played or "vote" in played or (is_ask and run.days_old > _QUESTION_DAYS):
        return False
    if _was_cut_short(status):
        return True
    is_judged = any(kept.answers() for kept in status.rounds.values() if kept.role_name == "judge")
    return is_ask and len(status.roster) > 1 and not is_judged


def _was_cut_short(status: Status) -> bool:
    calls = (call for name in status.roster_rounds().values() for call in status.rounds[name].latest_calls())
    has_failed_call = any(call.status != "ok" and call.reason != "late" for call in calls)
    return has_failed_call or any(kept.failed and not kept.report for kept in status.rounds.values())


@contextmanager
def scratch_run(
    request: Request, repo: Path, config: Config, packet: Callable[[Run, Path], Packet] | None = None
) -> Iterator[Run]:
    """A run that leaves nothing behind."""
    with tempfile.TemporaryDirectory() as folder:
        run = start(request, folder, repo, config, packet, is_listed=False)
        try:
            yield run
        finally:
            copies.evict(0, only=run.id)
            files.remove(run.work)


def _write(run: Run, request: Request, config: Config, packet: Callable[[Run, Path], Packet] | None) -> None:
    parts: list[tuple[str | None, str]] = [(None, request.task)]
    added = Packet()
    if not request.verbatim:
        with copies.frozen(run, shared=False) as copy:
            added = packet(run, copy) if packet else added
            parts = _compose(run, copy, request, added)
    secrets = redact.known_secrets(digests=run.masked() or frozenset())
    pieces, sections, length, redacted = [], {}, 0, 0
    for path, part in parts:
        pieces.append(redact.redact(part, secrets))
        if path:
            sections[path] = (length, length + len(pieces[-1]))
        length += len(pieces[-1])
        redacted += redact.marks_added(part, pieces[-1])
    if redacted and config.secrets == "block":
        raise FusionError(f"the brief holds {redacted} credential(s). Take them out, or set `secrets: redact`.")
    if redacted:
        run.note_masked(frozenset().union(*(redact.digests_in(part) for _, part in parts)))
        note(f"Redacted {redacted} credential(s) from the brief.")
    if run.masked() is not None and not request.verbatim:
        pieces.append("\n" + prompts.render("parts/redacted"))
    content = "".join(pieces).encode(errors="replace")
    if len(content) > files.MAX_INPUT:
        raise FusionError(
            f"the brief is over the limit of {files.MAX_INPUT:,} bytes. Name fewer files, or a smaller diff."
        )
    with run.edit() as status:
        name = unique("brief", (path.stem for path in run.path.glob("brief*.md"))) + ".md"
        files.write(run.path / name, content)
        status.brief = Brief(name, files.sha256(content), request.key, redacted, added.role, sections)
        status.review, status.author = added.review, added.author
        if added.findings is not None:
            status.mode, status.findings = "review", added.findings
            files.write_json(run.path / "findings.json", added.findings)


def _compose(run: Run, copy: Path, request: Request, added: Packet) -> list[tuple[str | None, str]]:
    """The brief in parts, each with the path of the file that it shows, if any."""
    instructions, omitted = _instructions(copy, request, added.changed)
    omitted = ["Whatever git ignores.", *_left_out_lines(run.snapshot.left_out), *omitted]
    folders = "\n".join(map(str, copies.workspace(run, copy).dependencies[:_MOST_DEPENDENCY_FOLDERS]))
    sections = {
        "Task": request.task.strip(),
        "Focus": request.focus,
        "Folder": f"The task was given in `{one_line(request.folder)}/`." if request.folder != "." else None,
        # A review starts from what changed, and commit messages are only its author's assurances.
        **({"Files": _top_level(copy)} if request.subject else _outline(copy, omitted)),
        **{f"The repo's instructions: {name}": fenced(text) for name, text in instructions.items()},
        "Installed dependencies": folders and prompts.render("parts/dependencies", folders=fenced(folders)).strip(),
        "Lessons from earlier runs": "\n\n".join(map(fenced, _lessons(run)[: 1 if request.subject else _LESSONS])),
        **added.overview,
    }
    head = "# Brief\n\n" + "".join(f"## {title}\n\n{body}\n\n" for title, body in sections.items() if body)
    tail = "## Left out\n\n" + "".join(f"- {line}\n" for line in omitted)
    return [(None, head), *((path, f"{text}\n\n") for path, text in added.sections.items()), (None, tail)]


def _top_level(copy: Path) -> str:
    names = {path.partition("/")[0] + ("/" if "/" in path else "") for path in copies.paths(copy)}
    return fenced(one_line(listed(sorted(names), 40), 600)) if names else "The folder is empty."


def _outline(copy: Path, omitted: list[str]) -> dict[str, str]:
    """The sections on the whole repo. What they leave out is added to `omitted`."""
    paths = copies.paths(copy)
    tree, unlisted = _tree(paths)
    if unlisted:
        omitted.append(f"From the listing above: {unlisted} of {len(paths)} files. They are there to read.")
    listing = fenced("\n".join(tree)) if tree else "The folder is empty."
    return {"Files": listing, "Recent commits": _recent_commits(copy)}


def _recent_commits(copy: Path) -> str:
    with_masks = ("-c", "core.useReplaceRefs=true")
    log = private_git(copy)(*with_masks, "log", f"-{_COMMITS}", "--format=%h %as %s", check=False)
    return fenced("\n".join(one_line(line, 120) for line in log.splitlines())) if log else ""


def _tree(paths: list[str]) -> tuple[list[str], int]:
    """The deepest listing that fits, with deeper files counted by folder; and how many files it does not name."""
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        by_folder.setdefault(path[: path.rfind("/") + 1], []).append(path)

    def listing(depth: int) -> Counter[str]:
        found = Counter[str]()
        for folder, inside in by_folder.items():
            if folder.count("/") < depth:
                found.update(inside)
            else:
                found["/".join(folder.split("/")[:depth]) + "/"] += len(inside)
        return found

    best = listing(1)
    for depth in range(2, 12):
        if len(deeper := listing(depth)) > _TREE_LINES:
            break
        best = deeper
    folders_first = sorted(best, key=lambda name: not name.endswith("/"))
    shown = sorted(folders_first[:_TREE_LINES])
    lines = [one_line(name) + (f" ({best[name]} files)" if name.endswith("/") else "") for name in shown]
    return lines, len(paths) - sum(not name.endswith("/") for name in shown)


def _instructions(copy: Path, request: Request, changed: frozenset[str]) -> tuple[dict[str, str], list[str]]:
    """The repo's instructions for agents, by file; and a line for each such file that is left out."""
    found, omitted = dict[str, str](), []
    folder = Path(request.folder)
    for name in (str(parent / name) for parent in (*reversed(folder.parents), folder) for name in _INSTRUCTIONS):
        # Work under review must not instruct its own reviewers, through a link either.
        if name in request.named or not os.path.isfile(copy / name) or _is_among(copy / name, copy, changed):
            continue
        room = _REVIEW_INSTRUCTION_CHARS - sum(map(len, found.values())) if request.subject else _INSTRUCTION_CHARS
        with open(copy / name, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_INSTRUCTION_CHARS + 1)
        if not text.strip() or text in (checkout.DISARMED, *found.values()):
            continue
        if len(text) > room or "\0" in text:
            omitted.append(f"{name}, the repo's instructions, is too long or not UTF-8. Read it there.")
        else:
            found[name] = text
    return found, omitted


def _is_among(file: Path, copy: Path, paths: frozenset[str]) -> bool:
    return any(os.path.relpath(place, copy) in paths for place in (file, file.parent, file.resolve()))


def _lessons(run: Run) -> list[str]:
    notes = (other.path / "lessons.md" for other in islice(own_runs(run.repo), 50))
    texts = (path.read_text("utf-8-sig", "replace").strip() for path in notes if path.is_file())
    recent = islice(filter(None, texts), _LESSONS)
    return [
        text if len(text) <= _LESSON_CHARS else text[:_LESSON_CHARS] + "\n[the rest is left out]" for text in recent
    ]


def _left_out_lines(left_out: dict[str, str]) -> list[str]:
    groups = {title: [path for path in left_out if left_out[path] == why] for why, title in _LEFT_OUT.items()}
    return [f"{title}: {listed(sorted(paths), 10)}" for title, paths in groups.items() if paths]
