"""dispositions.yaml: the host's answer to each finding, and the operator's waivers."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from fusion_pipe.config.schema import load_yaml
from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.review.records import DISMISSED, GONE, Finding, Records
from fusion_pipe.run import Run
from fusion_pipe.util import files
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import one_line, plain

NAME = "dispositions.yaml"
CHOICES = ("accepted", "rejected", "resolved", "waived", "deadlock")
_BLANK = ("", "null", "~")
_NO_WAIVER = ("no", "false", "none", "n/a", "-")
_CUT_SHORT = re.compile(r"""(?im)^[ \t]*(reason|waiver):[ \t]+[^\s"'|>#].*[ \t]#.*""")
_HEADER = """\
# Answer each finding with a disposition and a reason, in quotes.
#   accepted  it is real, and still to be fixed
#   rejected  it is wrong
#   resolved  it was fixed; only in a run started with `--after`
#   waived    it may be real, and the operator ships with it
#   deadlock  it is disputed, and goes to the operator
# `same_as: F1` in place of both gives a finding the answer of another that makes the same claim.
# `waiver: "the operator's words"` waives a proof or a confirmed finding. In an entry named `check NAME`, `file PATH` or
# `preset`, it waives that check, a file that nobody saw, or the preset's round.
"""


class Answer(Struct):
    disposition: str | None = None
    reason: str | None = None
    waiver: str | None = None
    same_as: str | None = None


def prepare(run: Run, kept: Records) -> None:
    """Add a blank for each finding that the file lacks. What the host wrote stays as it is."""
    path = run.path / NAME
    before = path.read_bytes() if path.is_file() else b""
    present = {name.upper() for name in _entries(before, path)}
    blanks = [_blank(finding, run.is_recorded) for finding in kept.findings if finding.id not in present]
    if blanks or not os.path.lexists(path):
        longer = (before or _HEADER.encode()) + "".join(blanks).encode(errors="replace")
        with suppress(FusionError):  # a file that the host wrote as JSON cannot be added to
            if before:
                _entries(longer, path)
            files.write(path, longer)


def _blank(finding: Finding, is_recorded: bool) -> str:
    answer = Answer()
    if finding.state == GONE:
        answer = Answer("resolved", "Its proof no longer holds." if finding.proved else "Every reviewer saw it fixed.")
    # An earlier review's dismissal need not be argued again. After this run's own record, the host took it out.
    elif finding.disposition in DISMISSED and not is_recorded:
        answer = Answer(finding.disposition, finding.reason, finding.waiver)
    about = one_line(f"{finding.severity}, {finding.file}:{finding.line}: {finding.claim}", 110)
    lines = ["", f"# {''.join(filter(str.isprintable, about))}", f"{finding.id}:"]
    lines.append(f"  disposition: {answer.disposition or ''}".rstrip())
    lines.append(f"  reason: {json.dumps(answer.reason) if answer.reason else ''}".rstrip())
    if answer.waiver:
        lines.append(f"  waiver: {json.dumps(answer.waiver)}")
    return "\n".join(lines) + "\n"


def _entries(content: bytes, path: Path) -> Json:
    entries = load_yaml(content, path) or {}
    if not isinstance(entries, dict) or not all(isinstance(entry or {}, dict) for entry in entries.values()):
        raise FusionError(f"{path} must give each finding's id, with `disposition:` and `reason:` indented below it.")
    return entries


def apply(run: Run, kept: Records, path: Path, checks: Iterable[str]) -> None:
    """Put the file's answers on the findings, and its waivers on the review. `checks` are those that must run."""
    waivable = ["preset", *(f"check {name}" for name in {*checks, *kept.checks, *kept.review.suites})]
    waivable += [f"file {name}" for name in (*kept.review.not_shown, *kept.review.excluded)]
    ids = [finding.id for finding in kept.findings]
    answers = _read(run, path, [*ids, *waivable])
    for finding in kept.findings:
        own = answers.get(finding.id, Answer())
        answer = _answer_of_the_same(finding.id, own, answers, ids, path) if own.same_as else own
        finding.disposition, finding.reason = answer.disposition, answer.reason
        finding.waiver, finding.same_as = own.waiver, own.same_as and own.same_as.upper()
    words = {name: answers[name] for name in waivable if name in answers}
    waived = {name: said.waiver or (said.disposition == "waived" and said.reason) for name, said in words.items()}
    kept.review.waivers = {name: text for name, text in sorted(waived.items()) if text}


def _answer_of_the_same(name: str, own: Answer, answers: dict[str, Answer], ids: list[str], path: Path) -> Answer:
    other = (own.same_as or "").upper()
    if other not in ids:
        raise unknown(f"finding in `same_as` of {name} in {path}", own.same_as, ids)
    if own.disposition or answers.get(other, Answer()).same_as:
        raise FusionError(
            f"{path}: {name} must have `same_as` alone, and it must name a finding with an answer of its own."
        )
    return answers.get(other, Answer())


def _read(run: Run, path: Path, names: list[str]) -> dict[str, Answer]:
    content = files.read_input(path)
    entries = _entries(content, path)
    if cut := _CUT_SHORT.search(files.decode(content, path)):
        raise FusionError(
            f"{path}: YAML would drop all from the # in `{one_line(cut[0], 80)}`. Put the text in quotes."
        )
    known = {name.lower(): name for name in names} | {name: name for name in names}
    answers = {}
    for name, entry in entries.items():
        if not (spelled := known.get(name) or known.get(name.lower())):
            raise unknown(f"finding in {path}", name, names)
        if spelled in answers:
            raise FusionError(f"{path} answers {spelled} twice. Keep one answer.")
        answers[spelled] = _answer(run, entry or {}, f"{name} in {path}")
    return answers


def _answer(run: Run, entry: Json, where: str) -> Answer:
    given = {key.lower(): value for key, value in entry.items() if str(value).lower() not in _BLANK}
    for key in given.keys() - {*Answer.__struct_fields__}:
        raise unknown(f"key of {where}", key, Answer.__struct_fields__)
    if not all(isinstance(value, str) for value in given.values()):
        raise FusionError(f"put the reason of {where} in quotes.")
    answer = Answer(**{key: run.without_secrets(plain(value)).strip() or None for key, value in given.items()})
    if (answer.waiver or "").lower().rstrip(".") in _NO_WAIVER:
        answer.waiver = None
    if answer.disposition:
        answer.disposition = answer.disposition.lower().rstrip(".")
        if answer.disposition not in CHOICES:
            raise unknown(f"disposition of {where}", given["disposition"], CHOICES)
        if not answer.reason:
            raise FusionError(f"{where} is {answer.disposition} with no reason. Give one.")
    return answer
