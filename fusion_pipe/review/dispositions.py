"""The host's answer to each finding."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError, unknown
from fusion_pipe.base.files import Json
from fusion_pipe.base.redact import clean
from fusion_pipe.base.text import one_line
from fusion_pipe.review import DISMISSED
from fusion_pipe.settings import config_file
from fusion_pipe.store.runs import Run

NAME = "dispositions.yaml"
CHOICES = ("accepted", "rejected", "resolved", "waived", "deadlock")
_KEYS = ("disposition", "reason", "waiver")
_CUT_SHORT = re.compile(r"""(?im)^[ \t]*(reason|waiver):[ \t]+[^\s"'|>#].*[ \t]#.*""")
_HEADER = """\
# Answer each finding with a disposition and a reason, in quotes.
#   accepted  it is real, and still to be fixed
#   rejected  it is wrong
#   resolved  it was fixed; only in a run started with `brief --after`
#   waived    it may be real, and the operator ships with it
#   deadlock  it is disputed, and goes to the operator
# `waiver: "the operator's words"` waives a required proof or check.
"""


def prepare(run: Run, status: Json) -> None:
    """Add a blank for each finding that the file lacks. What the host wrote stays as it is."""
    path = run.path / NAME
    before = path.read_bytes() if path.is_file() else b""
    present = {name.upper() for name in _entries(before, path)}
    blanks = [
        _blank(finding, run.is_recorded) for finding in status.get("findings", []) if finding["id"] not in present
    ]
    if blanks or not os.path.lexists(path):
        longer = (before or _HEADER.encode()) + "".join(blanks).encode(errors="replace")
        with suppress(FusionError):  # a file that the host wrote as JSON cannot be added to
            _entries(longer, path)
            files.write(path, longer)


def _blank(finding: Json, recorded: bool) -> str:
    """A dismissal in an earlier review is carried, so that it need not be argued again."""
    carried = finding.get("disposition") in DISMISSED and not recorded  # else it is the one that the host took out
    values = {key: json.dumps(finding[key]) if carried and finding.get(key) else "" for key in _KEYS}
    if finding["state"] == "gone":
        values = {"disposition": "resolved", "reason": '"Its proof no longer holds."', "waiver": ""}
    about = one_line(f"{finding['severity']}, {finding['file']}:{finding['line']}: {finding['claim']}", 110)
    lines = [f"  {key}: {value}".rstrip() for key, value in values.items() if value or key != "waiver"]
    return "\n".join(["", f"# {''.join(filter(str.isprintable, about))}", f"{finding['id']}:", *lines, ""])


def _entries(content: bytes, path: Path) -> Json:
    entries = config_file.load_yaml(content, path) or {}
    if not isinstance(entries, dict) or not all(isinstance(entry or {}, dict) for entry in entries.values()):
        raise FusionError(f"{path} must give each finding's id, with `disposition:` and `reason:` indented below it.")
    return entries


def read(path: Path, status: Json) -> dict[str, Json]:
    """The answers that are filled in, by a finding's id, or by `check NAME` for a check that the operator waives."""
    names = [
        *(finding["id"] for finding in status.get("findings", [])),
        *(f"check {name}" for name in status.get("checks", {})),
    ]
    known, answers = {name.lower(): name for name in names}, {}
    entries = _entries(content := files.read_input(path), path)
    if cut := _CUT_SHORT.search(files.decode(content, path)):
        raise FusionError(
            f"{path}: YAML would drop all from the # in `{one_line(cut[0], 80)}`. Put the text in quotes."
        )
    for name, entry in entries.items():
        given = {key.lower(): value for key, value in (entry or {}).items() if value not in ("", "null", "~")}
        if name.lower() not in known:
            raise unknown(f"finding in {path}", name, names)
        for key in given.keys() - {*_KEYS}:
            raise unknown(f"key of {name} in {path}", key, _KEYS)
        if not all(isinstance(value, str) for value in given.values()):
            raise FusionError(f"{path}: put the reason of {name} in quotes.")
        answer = {key: clean(given.get(key, "")).strip() or None for key in _KEYS}
        if choice := answer["disposition"]:
            answer["disposition"] = choice.lower().rstrip(".")
            if answer["disposition"] not in CHOICES:
                raise unknown(f"disposition of {name} in {path}", choice, CHOICES)
            if not answer["reason"]:
                raise FusionError(f"{path}: {name} is {choice} with no reason. Give one.")
        answers[known[name.lower()]] = answer
    return answers


def apply(status: Json, answers: dict[str, Json]) -> None:
    for finding in status.get("findings", []):
        finding |= answers.get(finding["id"], dict.fromkeys(_KEYS))
    for name, check in status.get("checks", {}).items():
        answer = answers.get(f"check {name}", {})
        check["waiver"] = answer.get("waiver") or (answer["reason"] if answer.get("disposition") == "waived" else None)
