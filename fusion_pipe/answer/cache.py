"""Finished fusions, by everything that went into them. Only answers are kept, not the question."""

import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from fusion_pipe.answer.panel import Panel
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer, Fusion, Totals
from fusion_pipe.util import files
from fusion_pipe.workspace import worktrees

MOST = 2000  # entries; past that, the older half goes


def entry(question: Question, panel: Panel, repo: Path | None) -> Path:
    work = [(prefix, worktree.head, worktree.work) for prefix, worktree in worktrees(repo)] if repo else None
    return files.cache_dir() / "answers" / files.digest([question, panel, work])


def load(path: Path) -> Fusion | None:
    try:
        kept = json.loads(path.read_bytes())
        parts = {"members": [Answer(**member) for member in kept["members"]], "judge": Answer(**kept["judge"])}
        return Fusion(**kept | parts | {"totals": Totals(), "cached": True})
    except OSError, ValueError, LookupError, TypeError:
        return None


def store(path: Path, fusion: Fusion) -> None:
    """Never a failure, which a repeat should try again. Losing an entry must not lose the answer."""
    if fusion.fused and fusion.complete:
        with suppress(OSError):
            files.write(path, json.dumps(asdict(fusion)))
            if len(os.listdir(path.parent)) > MOST:
                for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[: MOST // 2]:
                    old.unlink()
