"""Reading a review: every block of findings in it, wherever that starts, and the words around those."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct, field
lazy import json_repair

from fusion_pipe import prompts
from fusion_pipe.endings import MISSING, lines_of
from fusion_pipe.review.records import Wording
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import plain

REVIEWED, ABSTAINED = "reviewed", "abstain"
_START = re.compile(r"""(?:\[\s*)?\{\s*(?://[^\n]*\s*)?(?:["'\u201c][\w -]{1,40}["'\u201d]|[A-Za-z_]{1,40})\s*:""")
_OWN_KEYS = re.compile(r"""(?i)["'\u201c{,]\s*(findings|severity|claim)["'\u201d]?\s*:""")
_SEVERITY_KEY = re.compile(r"""(?i)(?<!\\)["'\u201c{,]\s*severity["'\u201d]?\s*:""")
_PROSE_AFTER = re.compile(r"[}\]][ \t]*\n\s*\n(?!\s*[,\]}\"'{])|[}\]]\s*\n(?=[^\W\d]+ )")
_JSON_LANGUAGES = ("", "json", "jsonc", "json5")
_BLOCK_KEYS = ("findings", "covered", "not_covered", "fixed", "abstain")
_FINDING_KEYS = ("severity", "file", "line", "quote", "claim", "fix", "check", "proof")
_RANKS = {
    "blocker": ("blocker", "blocking", "critical", "fatal", "showstopper", "severe", "p0", "s0", "sev0"),
    "minor": ("minor", "low", "nit", "nitpick", "info", "informational", "trivial", "suggestion", "style", "cosmetic"),
}
_RANKS["minor"] += ("note", "optional", "nonblocking", "p3", "p4", "s3", "s4")


class CodeBlock(NamedTuple):
    label: str  # its info string, and the line before it
    language: str
    text: str


class Reading(Struct):
    findings: list[Wording] = field(default_factory=list)
    covered: list[str] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    abstains: bool = False
    has_block: bool = False
    unreadable: list[str] = field(default_factory=list)  # blocks that may have held more than could be read
    other_keys: list[str] = field(default_factory=list)  # what its blocks say under keys that nobody asked for
    remarks: str = ""


class FindingsBlock:
    """The ending of a review."""

    @property
    def form(self) -> str:
        return prompts.render("parts/findings-again")

    def appears_in(self, text: str) -> bool:
        return bool(_OWN_KEYS.search(text))

    def read(self, text: str) -> str:
        reading = read(text)
        if reading.unreadable or not reading.has_block:
            return MISSING
        if reading.abstains:
            return ABSTAINED
        if reading.findings or reading.covered:
            return REVIEWED
        return ABSTAINED if reading.not_covered else MISSING


def read(text: str) -> Reading:
    """Findings count from any block but a quotation. A block in another language cannot say what was covered."""
    reading, remarks, code = Reading(), [], []
    for label, language, part in _parts(text):
        rest = (
            part if language in ("diff", "quote") else _take_blocks(part, reading, language in (*_JSON_LANGUAGES, None))
        )
        if language in ("yaml", "yml") and rest == part and _has_finding_keys(part):
            reading.unreadable.append(_inside_fence(part))
        if language not in (None, "quote") and rest == part:
            code.append(CodeBlock(label, language or "", _inside_fence(part)))
        if language is None or _inside_fence(rest).strip() or language == "quote":
            remarks.append(rest)
    for block in _attach_proofs(reading.findings, code):
        remarks = [part for part in remarks if _inside_fence(part) != block.text]
    reading.remarks = "\n".join([*remarks, *reading.other_keys]).strip()
    return reading


def _has_finding_keys(yaml: str) -> bool:
    return all(re.search(rf"(?im)^[ -]*{key}:", yaml) for key in ("severity", "claim"))


def code_blocks(text: str) -> list[CodeBlock]:
    fenced = (part for part in _parts(text) if part.language not in (None, "quote"))
    return [CodeBlock(label, language or "", _inside_fence(part)) for label, language, part in fenced]


class _Part(NamedTuple):
    label: str
    language: str | None  # None for prose, and "quote" for a block quotation
    text: str


def _parts(text: str) -> Iterator[_Part]:
    last_line = ""
    for (block, is_quote), group in groupby(lines_of(text), key=lambda line: (line.block, line.is_block_quote)):
        lines = list(group)
        part, info = "\n".join(line.text for line in lines), lines[0].fence or ""
        language = None if block is None else re.split(r"[\s:]", info.lower())[0]
        yield _Part(f"{info}\n{last_line}", "quote" if is_quote else language, part)
        last_line = part.rstrip().rpartition("\n")[2] if block is None else ""


def _inside_fence(part: str) -> str:
    opening, _, body = part.partition("\n")
    indent = len(opening) - len(opening.lstrip())
    return re.sub(rf"(?m)^ {{0,{indent}}}", "", re.sub(r"(?:^|(?<=\n)) *(`{3,}|~{3,})\s*\Z", "", body))


def _take_blocks(part: str, reading: Reading, is_own: bool) -> str:
    """Add the blocks in this part to the reading. Returns the rest of it."""
    rest, position, searched = [], 0, 0
    while start := _START.search(part, searched):
        value, searched, is_whole = _parse(part, start.start())
        blocks = list(_blocks_in(value))
        if not is_whole:
            reading.unreadable.append(part[start.start() : searched])
        for block in blocks:
            _add(reading, block, is_own)
        if blocks:
            rest.append(part[position : start.start()])
            position = searched
    return "".join([*rest, part[position:]])


def _parse(text: str, start: int) -> tuple[Any, int, bool]:
    """The value that starts there, where it ends, and whether no finding in it can have been lost."""
    with suppress(ValueError, RecursionError):
        value, length = json.JSONDecoder(strict=False, object_pairs_hook=_one_object).raw_decode(text, start)
        return value, length, True
    first_end = text.find("}", start) + 1
    if first_end and not _OWN_KEYS.search(text, start, first_end):  # such as {a: 1} in a sentence
        return None, first_end, True
    closing = _PROSE_AFTER.search(text, start)
    end = closing.start() + 1 if closing else len(text)
    chunk = re.sub(r"(`{3,}|~{3,})\Z", "", text[start:end].rstrip()).rstrip()
    if not _OWN_KEYS.search(chunk):
        return None, end, True
    if re.search(r'"severity": <|"findings": \[<', chunk):  # the prompt's own form, repeated
        return None, end, False
    try:
        value = json_repair.loads(chunk)
    except ValueError, RecursionError:
        return None, end, False
    with_severity = sum(isinstance(item, dict) and "severity" in _lower_keys(item) for item in _findings_in(value))
    has_all = any(_blocks_in(value)) and with_severity >= len(_SEVERITY_KEY.findall(chunk))
    return value, end, has_all and _is_closed(chunk)


def _is_closed(chunk: str) -> bool:
    """A block that was cut off may end with the brace of a finding, inside a list that is still open."""
    outside_strings = re.sub(r'"(?:[^"\\\n]|\\.)*+"', "", chunk)
    is_in_list = outside_strings.rfind("[") > outside_strings.rfind("]")
    return chunk.endswith("]" if chunk.startswith("[") else "}") and not is_in_list


def _one_object(pairs: list[tuple[str, Any]]) -> Json:
    if sum(key.lower() == "claim" for key, _ in pairs) > 1:
        raise ValueError("two findings with no braces between them")
    return _merged(pairs)


def _merged(pairs: Iterable[tuple[str, Any]]) -> Json:
    """A key that comes twice keeps the items of both lists."""
    merged: Json = {}
    for key, value in pairs:
        is_second_list = isinstance(merged.get(key), list) and isinstance(value, list)
        merged[key] = merged[key] + value if is_second_list else value
    return merged


def _blocks_in(value: Any, depth: int = 4) -> Iterator[Json]:
    """A bare finding, or a list of them, counts as a block. So does one that is wrapped in another object."""
    given = _lower_keys(value) if isinstance(value, dict) else {}
    if "findings" in given:
        yield given
    elif "claim" in given or "severity" in given:
        yield {"findings": [value]}
    elif depth and isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _blocks_in(inner, depth - 1)


def _add(reading: Reading, block: Json, is_own: bool) -> None:
    for item in _listed(block["findings"]):  # an item may be a group of findings, such as those of one file
        for found in _findings_in(item) or [item]:
            reading.findings.append(wording(found))
            reading.other_keys += _other_keys(found, _FINDING_KEYS)
    reading.has_block |= is_own or bool(block["findings"])
    reading.not_covered += map(_text, _listed(block.get("not_covered")))
    reading.abstains |= str(block.get("abstain")).lower() not in ("none", "false", "")
    if is_own:
        reading.covered += (text for text in map(_text, _listed(block.get("covered"))) if re.search(r"\w", text))
        reading.fixed += (_text(name).strip().upper() for name in _listed(block.get("fixed")))
    # Whatever else the block lists may be findings under another name.
    reading.findings += map(wording, _findings_in([value for key, value in block.items() if key not in _BLOCK_KEYS]))
    reading.other_keys += _other_keys(block, _BLOCK_KEYS)


def _findings_in(value: Any) -> list[Any]:
    return [item for block in _blocks_in(value) for item in _listed(block["findings"])]


def _other_keys(item: Any, known: tuple[str, ...]) -> list[str]:
    given = _lower_keys(item) if isinstance(item, dict) else {}
    return [f"{plain(key)}: {_text(value)}" for key, value in given.items() if value and key not in known]


def wording(item: Any) -> Wording:
    """What cannot be read as a finding is kept whole, so that someone has to look at it."""
    given = _lower_keys(item) if isinstance(item, dict) else {}
    line = re.search(r"\d{1,9}", _text(given.get("line")))
    return Wording(
        severity=_severity(_text(given.get("severity"))),
        file=_text(given.get("file")),
        line=int(line[0]) if line else None,
        quote=_text(given.get("quote")),
        claim=_text(given.get("claim") or item),
        fix=_text(given.get("fix")) or None,
        check=_text(given.get("check")) or None,
        proof=given.get("proof") or None,
        unparsed=not given.get("claim"),
    )


def _severity(said: str) -> str:
    """Any word that is not known counts as major, which stands against shipping."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"\bno[nt][ _-]blocking", "nonblocking", said.lower()))
    ranks = {rank for word in words for rank in _rank(word)}
    return "blocker" if "blocker" in ranks else "minor" if ranks == {"minor"} else "major"


def _rank(word: str) -> list[str]:
    return [rank for rank, words in _RANKS.items() if word in words] or ["major"]


def _attach_proofs(findings: list[Wording], code: list[CodeBlock]) -> list[CodeBlock]:
    """A proof's content may be a code block that names its path. Returns the blocks that were taken."""
    lacking = [found.proof for found in findings if isinstance(found.proof, dict) and not found.proof.get("content")]
    taken = []
    for proof in lacking:
        path = _text(proof.get("path"))
        named = [block for block in code if path and (path in block.label or path in block.text.partition("\n")[0])]
        if fitting := named or (code if len(lacking) == len(code) == 1 else []):
            proof["content"] = fitting[-1].text
            taken.append(fitting[-1])
    return taken


def _lower_keys(item: Json) -> Json:
    return _merged((str(key).lower(), value) for key, value in item.items())


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _text(value: Any) -> str:
    if value is None:
        return ""
    return plain(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
