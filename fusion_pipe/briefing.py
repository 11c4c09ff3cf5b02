"""Starting a run: freezing the repo and writing the brief."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path

from fusion_pipe import checkout, copies, files, host, runs, snapshot
from fusion_pipe.config import Config
from fusion_pipe.errors import FusionError
from fusion_pipe.files import Json
from fusion_pipe.git import private_git
from fusion_pipe.redact import redact
from fusion_pipe.review import changes, packet
from fusion_pipe.review.packet import Subject
from fusion_pipe.runs import Run
from fusion_pipe.text import fenced, listed, note, one_line, unique

_TREE_LINES, _COMMITS, _LESSONS = 120, 10, 3
_INSTRUCTION_CHARS, _LESSON_CHARS = 8000, 1500
_INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", ".github/copilot-instructions.md")
_LEFT_OUT = {
    "credentials": "Credential files",
    "large": f"Uncommitted files over {snapshot.MAX_FILE // 10**6} MB",
    "unreadable": "Unreadable",
    "dependencies": "Dependency folders (`carry:` in the configuration adds them)",
}


@dataclass(frozen=True)
class Request:
    task: str
    folder: str = "."  # the part of the repo that the user is in
    focus: str | None = None
    named: dict[str, str] = field(default_factory=dict)  # path: content
    verbatim: bool = False  # the task is the whole brief
    subject: Subject | None = None  # for a review

    @property
    def key(self) -> str:
        return files.digest(asdict(self))


def start(request: Request, folder: str | None, repo: Path, config: Config) -> Run:
    """A new run, or the run in `folder` with this request as its brief."""
    host.require_outside_sandbox()
    if folder and runs.exists(folder):
        run = runs.at(folder)
        run.require_own()
        status = run.load()
        if status["brief"]["key"] != request.key:
            if request.subject or status.get("findings") or packet.facts(status)["bases"]:
                raise FusionError("a review has one brief, on a tree frozen for it. Start a new run, with --after.")
            _write(run, request, config)
        return run
    with runs.create(folder, repo) as run:
        files.private_dir(run.stored_files.parent)
        end = changes.commit(repo, request.subject.end) if request.subject and request.subject.end else None
        frozen = snapshot.freeze(repo, run.stored_files, config.carry, end)
        run.stored_files.chmod(0o600)
        files.write_json(manifest := run.stored_files.with_name("manifest.json"), frozen)
        with run.edit() as status:
            facts = {"head": frozen["layers"][""]["head"], "left_out": frozen["left_out"]}
            status["snapshot"] = facts | {"sha256": files.sha256(manifest.read_bytes())}
        _write(run, request, config)
    for line in _left_out(frozen["left_out"]):
        note(f"Left out of the copy. {line}")
    return run


def unfinished(
    repo: Path, request: Request, names: list[str], lacks: Callable[[Run, Json], bool], detached: bool
) -> Run | None:
    """The run that this very command left without all its answers, so that repeating it buys none twice."""
    for run in islice(runs.own_runs(repo), 50):
        status = run.load()
        if status["brief"]["key"] == request.key and {*status["roster"]} == {*names}:
            if status["write_leak"] or (run.path / "receipt.json").exists() or not lacks(run, status):
                return None
            if status["running"] and not detached:
                note(f"The same task is running in {run.path}. This is a second run of it; `cancel` stops either.")
                return None
            note(f"Going on with the unfinished run {run.path}. For a fresh one, give --run a new folder.")
            return run
    return None


@contextmanager
def scratch_run(request: Request, repo: Path, config: Config) -> Iterator[Run]:
    """A run that leaves nothing behind."""
    with tempfile.TemporaryDirectory() as folder:
        run = start(request, folder, repo, config)
        entry = runs.registry(repo) / run.id
        entry.unlink()  # at once, so that no other command takes it for the latest
        try:
            yield run
        finally:
            copies.evict(0, only=run.id)
            files.remove(run.work)


def _write(run: Run, request: Request, config: Config) -> None:
    parts, review = ([(None, request.task)], None) if request.verbatim else _compose(run, request)
    pieces, redacted, spans, length = [], 0, {}, 0
    for path, part in parts:
        clean, found = redact(part)
        if path:
            spans[path] = [length, length + len(clean)]
        pieces.append(clean)
        length, redacted = length + len(clean), redacted + found
    if redacted and config.secrets == "block":
        raise FusionError(f"the brief holds {redacted} credential(s). Take them out, or set `secrets: redact`.")
    content = "".join(pieces).encode(errors="replace")
    if len(content) > files.MAX_INPUT:
        raise FusionError(
            f"the brief is over the limit of {files.MAX_INPUT:,} bytes. Name fewer files, or a smaller diff."
        )
    with run.edit() as status:
        name = unique("brief", (path.stem for path in run.path.glob("brief*.md"))) + ".md"
        files.write(run.path / name, content)
        status["brief"] = {"file": name, "sha256": files.sha256(content), "key": request.key, "redacted": redacted}
        status["brief"]["sections"] = spans
        status.pop("review", None)
        status |= {"review": review | {"task": redact(request.task)[0]}} if review else {}
    if redacted:
        note(f"Redacted {redacted} credential(s) from the brief.")


def _compose(run: Run, request: Request) -> tuple[list[tuple[str | None, str]], Json | None]:
    """The brief in parts, each with the file that it shows, if any; and what a review of it needs to know."""
    with copies.frozen(run, shared=False) as copy:
        paths = copies.paths(copy)
        tree, unlisted = _tree(paths)
        # In a review, commit messages are the author's assurances.
        log = "" if request.subject else private_git(copy, "log", f"-{_COMMITS}", "--format=%h %as %s", check=False)
        subject = request.subject or (Subject() if request.named else None)
        review, shown, changed = packet.build(run, copy, subject, request.named) if subject else (None, {}, "")
        instructions, cut = _instructions(copy, request)
    omitted = _left_out(run.load()["snapshot"]["left_out"]) + cut
    if unlisted:
        omitted.append(f"From the listing above: {unlisted} of {len(paths)} files. They are there to read.")
    sections = {
        "Task": request.task.strip(),
        "Focus": request.focus,
        "Folder": f"The task was given in `{one_line(request.folder)}/`." if request.folder != "." else None,
        "Files": fenced("\n".join(tree)) if tree else "The folder is empty.",
        "Recent commits": fenced("\n".join(one_line(line, 120) for line in log.splitlines())) if log else None,
        **{f"The repo's instructions: {name}": fenced(text) for name, text in instructions.items()},
        "Lessons from earlier runs": "\n\n".join(map(fenced, _lessons(run))),
        "What changed": fenced(changed) if changed else None,
    }
    head = "# Brief\n\n" + "".join(f"## {title}\n\n{body}\n\n" for title, body in sections.items() if body)
    tail = "## Left out\n\n" + "".join(f"- {line}\n" for line in ["Whatever git ignores.", *omitted])
    return [(None, head), *((path, f"{text}\n\n") for path, text in shown.items()), (None, tail)], review


def _tree(paths: list[str]) -> tuple[list[str], int]:
    """The deepest listing that fits, with deeper files counted by folder; and how many files it does not name."""

    by_folder: dict[str, list[str]] = {}
    for path in paths:
        by_folder.setdefault(path[: path.rfind("/") + 1], []).append(path)

    def listing(depth: int) -> Counter[str]:
        found = Counter[str]()
        for folder, inside in by_folder.items():
            found.update(
                inside if folder.count("/") < depth else {"/".join(folder.split("/")[:depth]) + "/": len(inside)}
            )
        return found

    best = listing(1)
    for depth in range(2, 12):
        if len(deeper := listing(depth)) > _TREE_LINES:
            break
        best = deeper
    shown = sorted(sorted(best, key=lambda name: not name.endswith("/"))[:_TREE_LINES])
    lines = [one_line(name) + (f" ({best[name]} files)" if name.endswith("/") else "") for name in shown]
    return lines, len(paths) - sum(not name.endswith("/") for name in shown)


def _instructions(copy: Path, request: Request) -> tuple[dict[str, str], list[str]]:
    found, cut = dict[str, str](), []
    folder = Path(request.folder)
    for name in (str(parent / name) for parent in (*reversed(folder.parents), folder) for name in _INSTRUCTIONS):
        if name in request.named or not os.path.isfile(copy / name):
            continue
        with open(copy / name, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_INSTRUCTION_CHARS + 1)
        if len(text) > _INSTRUCTION_CHARS or "\0" in text:
            cut.append(f"{name}, the repo's instructions, is too long or not UTF-8. Read it there.")
        elif text.strip() and text not in (checkout.DISARMED, *found.values()):
            found[name] = text
    return found, cut


def _lessons(run: Run) -> list[str]:
    notes = (other.path / "lessons.md" for other in islice(runs.own_runs(run.repo), 50))
    texts = (path.read_text("utf-8-sig", "replace").strip() for path in notes if path.is_file())
    recent = islice(filter(None, texts), _LESSONS)
    return [
        text if len(text) <= _LESSON_CHARS else text[:_LESSON_CHARS] + "\n[the rest is left out]" for text in recent
    ]


def _left_out(left_out: Json) -> list[str]:
    groups = {title: [path for path in left_out if left_out[path] == why] for why, title in _LEFT_OUT.items()}
    return [f"{title}: {listed(sorted(paths), 10)}" for title, paths in groups.items() if paths]
