"""Choosing files for a participant that cannot read the repo, and putting them in its prompt."""

import math
import re
import stat
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain, groupby
from pathlib import Path

from msgspec.structs import replace

from fusion_pipe import prompts
from fusion_pipe.model import Call
from fusion_pipe.providers import capacity, provider
from fusion_pipe.util.git import private_git
from fusion_pipe.util.redact import MARK
from fusion_pipe.util.text import fenced, one_line
from fusion_pipe.workspace import copies

_MOST_FILES, _MOST_WORDS = 40, 24
_REACHES = (400, 120, 40)  # lines on each side of an edit
_GENERATED = re.compile(r"(\.lock|-lock\.\w+|\.min\.\w+|\.map|\.svg)$")


def up_to(tokens: int) -> Callable[[Call, str], Call]:
    """A provider's `with_files`, which fills a prompt up to this size unless the user has set a context."""
    return partial(_with_files, tokens)


def _with_files(tokens: int, call: Call, brief: str) -> Call:
    """The call with whole files after its brief, the most relevant first."""
    if call.prompt == brief or not (brief := _as_quoted(brief, call.prompt)):  # the user's own prompt
        return replace(call, saw=[])
    participant = call.participant
    context = participant.context or min(provider(participant.kind).context(participant) or tokens, tokens)
    room = capacity(replace(participant, context=context))
    prompt, chosen = _filled(call.prompt, call.workspace.copy, call.block_secrets, brief, room)
    return replace(call, prompt=prompt, saw=chosen)


def _as_quoted(brief: str, prompt: str) -> str:
    """A challenge, or a part of a large review, quotes the brief with only some of its files."""
    if brief in prompt:
        return brief
    start, tail = prompt.find("# Brief\n"), "".join(brief.rpartition("\n## Left out\n")[1:])
    end = prompt.find(tail, start)
    return prompt[start : end + len(tail)] if 0 <= start < end else ""


@lru_cache(4)  # most seats of a round have the same prompt and the same room
def _filled(prompt: str, copy: Path, block: bool, brief: str, room: int) -> tuple[str, list[str]]:
    before, _, after = prompt.partition(brief)
    room -= len((prompt + prompts.render("parts/files", files="")).encode(errors="replace")) + 1
    edits, chosen = _edits(brief, copy), dict[str, str]()
    topic = "\n".join([prompts.task_in(brief), *re.findall(r"(?m)^ *\d* [+-].*", brief if edits else "")])
    cited = after + brief.rpartition("\n## Left out\n")[2]
    others = _relevant(copy, topic, cited, _shown_in(brief))[:_MOST_FILES] if room > 0 else []
    for place, path in enumerate([*edits, *others]):
        # Each edited file has a share, so that a large one leaves room for the other edits and for related files.
        most = room // max(1, len(edits) - place + bool(others))
        if (section := _section(copy, path, edits.get(path, []), most)) and not (block and MARK in section):
            chosen[path] = section
            room -= len(section.encode(errors="replace"))
    longer = f"{before}{brief}\n{prompts.render('parts/files', files=''.join(chosen.values()))}{after}"
    return (longer, list(chosen)) if room >= 0 else (prompt, [])


def _shown_in(brief: str) -> frozenset[str]:
    return frozenset([*re.findall(r"(?m)^## File: (.*)", brief), *re.findall(r"(?m)^## Change: (.*) \(", brief)])


def _edits(brief: str, copy: Path) -> dict[str, list[int]]:
    """For each file of which a review's brief shows only hunks, the lines at which those start."""
    edits, known = {}, set(copies.paths(copy))
    for section in brief.split("\n## Change: ")[1:]:
        title = re.match(r"(.*) \((modified|renamed)[^;\n]*\)\n", section)
        if title and title[1] in known and not (copy / title[1]).is_symlink():
            edits[title[1]] = [int(start) for start in re.findall(r"(?m)^@@ \S+ \+(\d+)", section)]
    return edits


def _section(copy: Path, path: str, edited_lines: list[int], room: int) -> str | None:
    """The whole file, or else as much around its edits as fits."""
    if not edited_lines and (copy / path).stat().st_size > room:
        return None
    text = (copy / path).read_text("utf-8-sig", "replace")
    forms = (_around(text, edited_lines, reach) for reach in _REACHES if edited_lines)
    for form in chain([text], forms) if "\0" not in text else ():
        section = f"## File: {one_line(path, 1000)}\n\n{fenced(form)}\n\n"
        if len(section.encode(errors="replace")) <= room:
            return section
    return None


def _around(text: str, edited_lines: list[int], reach: int) -> str:
    wanted = {number for line in edited_lines for number in range(line - reach, line + reach)}
    shown = []
    for is_wanted, group in groupby(enumerate(text.split("\n"), 1), key=lambda row: row[0] in wanted):
        rows = list(group)
        shown += [row for _, row in rows] if is_wanted else [f"[lines {rows[0][0]} to {rows[-1][0]} are left out]"]
    return "\n".join(shown)


def _relevant(copy: Path, task: str, job: str, without: frozenset[str]) -> list[str]:
    """Files that the task or the job cites by path, then those that best match the task's rarer words."""
    paths, scores = _matching(copy, task, without)
    cited = {word.strip("./") for word in re.findall(r"[\w./-]+", task + " " + job)}
    named = (path for path in paths if path in cited or ("." in (name := path.rpartition("/")[2]) and name in cited))
    scores = scores + Counter(dict.fromkeys(named, 1000))
    best_first = sorted(scores.keys() & paths, key=lambda path: (-scores[path], path))
    return [path for path in best_first[: 2 * _MOST_FILES] if stat.S_ISREG((copy / path).lstat().st_mode)]


@lru_cache(1)
def _matching(copy: Path, task: str, without: frozenset[str]) -> tuple[list[str], Counter[str]]:
    paths, matches = [path for path in copies.paths(copy) if path not in without], Counter[str]()
    for word in _words(task):
        found = _grep(copy, word)
        defining = _grep(copy, f"(class|def|fn|func|function|interface|struct|type) {word}[^a-z0-9_]") if found else []
        for group in (found, defining, [path for path in paths if word in path.lower()]):
            weight = math.log(1 + len(paths) / len(group)) ** 2 if group else 0
            matches.update({path: round(weight * 10) for path in group if not _GENERATED.search(path)})
    for path in without:
        del matches[path]
    best = max(matches.values(), default=0) or 1
    return paths, Counter({path: 999 * score // best for path, score in matches.items() if score * 5 >= best})


def _grep(copy: Path, pattern: str) -> list[str]:
    return private_git(copy).records("grep", "--no-index", "-IliEz", "-e", pattern, check=False)


def _words(task: str) -> list[str]:
    """The longest, which in a task are mostly the names of things."""
    words = {word.lower() for word in re.findall(r"\w{4,}", task)}
    return sorted(words, key=lambda word: (-len(word), word))[:_MOST_WORDS]
