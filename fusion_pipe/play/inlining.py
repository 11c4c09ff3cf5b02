"""Choosing files for a participant that cannot read the repo, and putting them in its prompt."""

import math
import re
import stat
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from fusion_pipe import adapter
from fusion_pipe.base.git import private_git, records
from fusion_pipe.base.redact import redact
from fusion_pipe.base.text import fenced, one_line
from fusion_pipe.calling.calls import Call
from fusion_pipe.frozen import copies
from fusion_pipe.play import prompts
from fusion_pipe.providers import provider

_MOST_FILES, _MOST_WORDS = 40, 24
_GENERATED = re.compile(r"(\.lock|-lock\.\w+|\.min\.\w+|\.map|\.svg)$")


def with_files(call: Call, brief: str, task: str) -> tuple[Call, list[str]]:
    """The call with whole files after its brief, the most relevant first, up to its limit. And their paths."""
    participant, module = call.participant, provider(call.participant.kind)
    context = participant.context or min(module.context(participant) or module.inline, module.inline)
    room = adapter.capacity(replace(participant, context=context))
    prompt, chosen = _filled(call.prompt, call.repo, call.block_secrets, brief, task, room)
    return replace(call, prompt=prompt), chosen


@lru_cache(4)  # most seats of a round have the same prompt and the same room
def _filled(prompt: str, copy: Path, block: bool, brief: str, task: str, room: int) -> tuple[str, list[str]]:
    job = prompt.removeprefix(brief)
    room -= len((prompt + prompts.render("parts/files", files="")).encode(errors="replace"))
    chosen: dict[str, str] = {}
    for path in _relevant(copy, task, job)[:_MOST_FILES] if room > 0 else ():
        if f"## File: {path}\n" in brief or f"## Change: {path} (" in brief or (copy / path).stat().st_size > room:
            continue
        text = (copy / path).read_text("utf-8-sig", "replace")
        section = f"## File: {one_line(path, 1000)}\n\n{fenced(text)}\n\n"
        size = len(section.encode(errors="replace"))
        if size <= room and "\0" not in text and not (block and redact(text)[1]):
            chosen[path], room = section, room - size
    longer = f"{brief}\n{prompts.render('parts/files', files=''.join(chosen.values()))}{job}"
    return (longer, list(chosen)) if room >= 0 else (prompt, [])


def _relevant(copy: Path, task: str, job: str) -> list[str]:
    """Files that the task or the job cites by path, then those that best match the task's rarer words."""
    paths, scores = _matching(copy, task)
    cited = {word.strip("./") for word in re.findall(r"[\w./-]+", task + " " + job)}
    named = (path for path in paths if path in cited or ("." in (name := path.rpartition("/")[2]) and name in cited))
    scores = scores + Counter(dict.fromkeys(named, 1000))
    best_first = sorted(scores.keys() & paths, key=lambda path: (-scores[path], path))
    return [path for path in best_first[: 2 * _MOST_FILES] if stat.S_ISREG((copy / path).lstat().st_mode)]


@lru_cache(1)
def _matching(copy: Path, task: str) -> tuple[list[str], Counter[str]]:
    paths, matches = copies.paths(copy), Counter[str]()
    for word in _words(task):
        found = _grep(copy, word)
        defining = _grep(copy, f"(class|def|fn|func|function|interface|struct|type) {word}[^a-z0-9_]") if found else []
        for group in (found, defining, [path for path in paths if word in path.lower()]):
            weight = math.log(1 + len(paths) / len(group)) ** 2 if group else 0
            matches.update({path: round(weight * 10) for path in group if not _GENERATED.search(path)})
    best = max(matches.values(), default=0) or 1
    return paths, Counter({path: 999 * score // best for path, score in matches.items() if score * 5 >= best})


def _grep(copy: Path, pattern: str) -> list[str]:
    return records(private_git(copy, "grep", "--no-index", "-IliEz", "-e", pattern, check=False))


def _words(task: str) -> list[str]:
    """The longest, which in a task are mostly the names of things."""
    words = {word.lower() for word in re.findall(r"\w{4,}", task)}
    return sorted(words, key=lambda word: (-len(word), word))[:_MOST_WORDS]
