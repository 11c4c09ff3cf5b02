"""The union of what the reviewers found. Nothing that one of them said is dropped."""

import json
import re
from collections import Counter
from typing import Any

from fusion_pipe.base import files
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import counted, plain
from fusion_pipe.calling import replies
from fusion_pipe.frozen import copies
from fusion_pipe.review import SERIOUS, SEVERITIES, packet
from fusion_pipe.review.places import Places
from fusion_pipe.store import coverage
from fusion_pipe.store.runs import Run

_OTHER_WORDS = {"critical": "blocker", "low": "minor", "nit": "minor", "info": "minor", "trivial": "minor"}
_SHARED = ("severity", "file", "line", "quote", "claim", "fix", "check", "proof")


def _rounds(status: Json) -> list[Json]:
    return [round_ for round_ in status["rounds"].values() if round_["role"] in replies.REVIEW_ROLES]


def reviews(status: Json) -> list[Json]:
    return [call for round_ in _rounds(status) for call in coverage.answers_of(round_)]


def gather(run: Run) -> None:
    """Add the findings of answers that were not read yet. An id, once given, never changes."""
    status = run.load()
    if all(call["answer"] in status.get("reviews", {}) for call in reviews(status)):
        return
    with copies.frozen(run, shared=False) as copy, run.edit() as status:
        places, known = Places(run, packet.facts(status), copy), status.setdefault("findings", [])
        # The host may have answered those that it has seen, so nothing more can join them.
        by_file: dict[str, list[Json]] = {}
        seen = (run.path / "dispositions.yaml").exists()
        for finding in [f for f in known if f["state"] == "open" or not seen]:
            by_file.setdefault(finding["file"], []).append(finding)
        number = max((int(finding["id"][1:]) for finding in known), default=0)
        for call in reviews(status):
            if call["answer"] in status.setdefault("reviews", {}):
                continue
            block, source = replies.review_block(run.answer(call)) or {}, coverage.answerer(call)
            status["reviews"][call["answer"]] = _scope(block, call)
            for item in block["findings"]:
                wording: Json = _wording(item) | {"source": source, "seat": call["participant"]}
                place = places.locate(wording["file"], wording["line"], wording["quote"])
                neighbours = by_file.setdefault(place["file"], [])
                group = next((finding for finding in neighbours if _same_place(finding, wording, place)), None)
                if group is None:
                    number += 1
                    group = _new(f"F{number}", place)
                    neighbours.append(group)
                    known.append(group)
                _join(group, wording)
        export(run, status)


def _scope(block: Json, call: Json) -> Json:
    covered, not_covered = ([_text(part) for part in _listed(block.get(key))] for key in ("covered", "not_covered"))
    return {
        "participant": call["participant"],
        "abstained": call["verdict"] == "abstain",
        "covered": covered,
        "not_covered": not_covered,
        "earlier_blocks": block["superseded"],
    }


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] if value else []


def _text(value: object) -> str:
    return plain(value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False))


def _wording(item: Any) -> Json:
    """What cannot be read as a finding is kept whole as a major one, so that someone has to look at it."""
    given = {str(key).lower(): value for key, value in item.items()} if isinstance(item, dict) else {}
    severity = _text(given.get("severity")).lower().strip(" *")
    line = re.search(r"\d{1,9}", _text(given.get("line")))
    return {
        "severity": severity if severity in SEVERITIES else _OTHER_WORDS.get(severity, "major"),
        "line": int(line[0]) if line else None,
        **{key: _text(given.get(key)) for key in ("file", "quote")},
        "claim": _text(given.get("claim") or item),
        **{key: _text(given.get(key)) or None for key in ("fix", "check", "fails")},
        "proof": given.get("proof") or None,
        "unparsed": not given.get("claim"),
    }


def _same_place(finding: Json, wording: Json, place: Json) -> bool:
    """Two findings of one reviewer are two, even on one line."""
    if finding["state"] != "new":  # the same words again, about nothing that is there
        return not (place["located"] or finding["located"]) and all(wording[key] == finding[key] for key in _SHARED)
    if wording["source"] in finding["sources"] or finding["side"] != place["side"]:
        return False
    if place["located"]:
        return bool(place["line"] <= finding["end_line"] and finding["line"] <= place["end_line"])
    return bool(wording["quote"]) and wording["quote"].split() == finding["quote"].split()


def _new(name: str, place: Json) -> Json:
    blank = {"state": "new", "sources": [], "wordings": [], "confirmed": False, "evidence": [], "work_changed": False}
    return {"id": name, **dict.fromkeys(_SHARED), **place, **blank}


def _join(finding: Json, wording: Json) -> None:
    finding["wordings"].append(wording)
    finding["sources"] = [*dict.fromkeys([*finding["sources"], wording["source"]])]
    gravest_first = sorted(finding["wordings"], key=lambda other: SEVERITIES.index(other["severity"]))
    for key in set(_SHARED) - {"file", "line"}:
        finding[key] = next((other[key] for other in gravest_first if other[key]), gravest_first[0][key])


def carry(run: Run, earlier: Json) -> None:
    """Bring an earlier review's findings to this copy. They are open until something shows otherwise."""
    with copies.frozen(run, shared=False) as copy, run.edit() as status:
        places = Places(run, packet.facts(status), copy)
        status["findings"] = [
            finding
            | places.locate(finding["file"], finding["line"], finding["quote"])
            | {
                "state": "open",
                "confirmed": False,
                "evidence": [],
                "proved": proved(finding) or finding.get("proved", []),
            }
            | {"was_confirmed": finding["confirmed"] or finding.get("was_confirmed", False)}
            | {"work_changed": finding["work_changed"] or bool(earlier["drift"])}
            for finding in earlier.get("findings", [])
        ]
        export(run, status)


def proved(finding: Json) -> list[int]:
    """Which of its wordings have a proof that held."""
    return [seen["wording"] for seen in finding["evidence"] if (seen["kind"], seen["result"]) == ("proof", "confirmed")]


def is_serious(finding: Json) -> bool:
    return finding["severity"] in SERIOUS and finding["state"] != "gone"


def export(run: Run, status: Json) -> None:
    files.write_json(run.path / "findings.json", status.get("findings", []))


def unparsed(status: Json) -> list[str]:
    """Replies with no readable block or with findings outside their last one, and items that are no finding."""
    kept = [call["partial"] for round_ in _rounds(status) for call in round_["calls"] if call["partial"]]
    kept += [answer for answer, scope in status.get("reviews", {}).items() if scope["earlier_blocks"]]
    return kept + [f["id"] for f in status.get("findings", []) if any(wording["unparsed"] for wording in f["wordings"])]


def summary(status: Json) -> list[str]:
    found = status.get("findings", [])
    live = [finding for finding in found if finding["state"] != "gone"]
    counts = {severity: sum(finding["severity"] == severity for finding in live) for severity in SEVERITIES}
    counts |= {"confirmed": sum(f["confirmed"] for f in live), "not located": sum(not f["located"] for f in live)}
    counts["unparsed"] = len(unparsed(status))
    detail = ", ".join(f"{number} {what}" for what, number in counts.items() if number)
    lines = [counted(len(live), "finding") + (f": {detail}" if detail else "")]
    if any(finding["state"] != "new" for finding in found):
        states = {state: [f["id"] for f in found if f["state"] == state] for state in ("gone", "open", "new")}
        lines.append("; ".join(f"{state}: {', '.join(names) or 'none'}" for state, names in states.items()))
    if answers := Counter(finding["disposition"] for finding in live if finding.get("disposition")):
        lines.append("answered: " + ", ".join(f"{number} {what}" for what, number in sorted(answers.items())))
    abstained = sorted({scope["participant"] for scope in status.get("reviews", {}).values() if scope["abstained"]})
    return lines + ([f"abstained: {', '.join(abstained)}"] if abstained else [])
