"""Choosing files for a participant that cannot read the repo, and putting them in its prompt."""

import math
import re
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from fusion_pipe import adapter, copies, prompts
from fusion_pipe.calls import Call
from fusion_pipe.git import private_git, records
from fusion_pipe.providers import provider
from fusion_pipe.redact import redact
from fusion_pipe.text import fenced, one_line

_MOST_FILES, _MOST_WORDS = 40, 24
_GENERATED = re.compile(r"(\.lock|-lock\.\w+|\.min\.\w+|\.map|\.svg)$")


def with_files(call: Call, brief: str, task: str) -> tuple[Call, list[str]]:
    """The call with whole files after its brief, the most relevant first, up to its limit. And their paths."""
    participant, module = call.participant, provider(call.participant.kind)
    context = participant.context or min(module.context(participant) or module.inline, module.inline)
    room = adapter.capacity(replace(participant, context=context))
    job = call.prompt.removeprefix(brief)
    room -= len((call.prompt + prompts.render("parts/files", files="")).encode(errors="replace"))
    chosen: dict[str, str] = {}
    for path in _relevant(call.repo, task, job)[:_MOST_FILES]:
        if f"## File: {path}\n" in brief or f"## Change: {path} (" in brief or (call.repo / path).stat().st_size > room:
            continue
        text = (call.repo / path).read_text("utf-8-sig", "replace")
        block = f"## File: {one_line(path, 1000)}\n\n{fenced(text)}\n\n"
        size = len(block.encode(errors="replace"))
        if size <= room and "\0" not in text and not (call.block_secrets and redact(text)[1]):
            chosen[path], room = block, room - size
    longer = replace(call, prompt=f"{brief}\n{prompts.render('parts/files', files=''.join(chosen.values()))}{job}")
    return (longer, list(chosen)) if room >= 0 else (call, [])


@cache
def _relevant(copy: Path, task: str, job: str) -> list[str]:
    """Files that the task or the job cites by path, then those that best match the task's rarer words."""
    paths = [
        path for path, entry in copies.walk(copy) if entry.is_file(follow_symlinks=False) and "/.git/" not in f"/{path}"
    ]
    cited = {word.strip("./") for word in re.findall(r"[\w./-]+", task + " " + job)}
    scores = Counter[str](
        {path: 1000 for path in paths if path in cited or ("." in (name := path.rpartition("/")[2]) and name in cited)}
    )
    matches = Counter[str]()
    for word in _words(task):
        found = _grep(copy, word)
        defining = _grep(copy, f"(class|def|fn|func|function|interface|struct|type) {word}[^a-z0-9_]") if found else []
        for group in (found, defining, [path for path in paths if word in path.lower()]):
            weight = math.log(1 + len(paths) / len(group)) ** 2 if group else 0
            matches.update({path: round(weight * 10) for path in group if not _GENERATED.search(path)})
    best = max(matches.values(), default=0)
    scores.update({path: 999 * score // best for path, score in matches.items() if score * 5 >= best})
    return sorted(scores.keys() & set(paths), key=lambda path: (-scores[path], path))


def _grep(copy: Path, pattern: str) -> list[str]:
    return records(private_git(copy, "grep", "--no-index", "-IliEz", "-e", pattern, check=False))


def _words(task: str) -> list[str]:
    """The longest, which in a task are mostly the names of things."""
    words = {word.lower() for word in re.findall(r"\w{4,}", task)}
    return sorted(words, key=lambda word: (-len(word), word))[:_MOST_WORDS]
