"""What a brief says."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.files import Json
from fusion_pipe.base.git import private_git
from fusion_pipe.base.text import fenced, listed, one_line
from fusion_pipe.frozen import checkout, copies, snapshot
from fusion_pipe.store import runs
from fusion_pipe.store.runs import Run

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
    subject: Json | None = None  # for a review: what is reviewed, and how

    @property
    def key(self) -> str:
        return files.digest(asdict(self))


# From the run and its copy: a review's facts, a section for each file, and the list of what changed.
Packet = Callable[[Run, Path], tuple[Json, dict[str, str], str]]


def compose(run: Run, request: Request, packet: Packet | None) -> tuple[list[tuple[str | None, str]], Json | None]:
    """The brief in parts, each with the file that it shows, if any; and what a review of it needs to know."""
    with copies.frozen(run, shared=False) as copy:
        paths = copies.paths(copy)
        tree, unlisted = _tree(paths)
        # In a review, commit messages are the author's assurances.
        log = "" if request.subject else private_git(copy, "log", f"-{_COMMITS}", "--format=%h %as %s", check=False)
        review, shown, changed = packet(run, copy) if packet else (None, {}, "")
        instructions, cut = _instructions(copy, request)
    omitted = left_out_lines(run.load()["snapshot"]["left_out"]) + cut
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


def left_out_lines(left_out: Json) -> list[str]:
    groups = {title: [path for path in left_out if left_out[path] == why] for why, title in _LEFT_OUT.items()}
    return [f"{title}: {listed(sorted(paths), 10)}" for title, paths in groups.items() if paths]
