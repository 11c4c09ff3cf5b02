"""The receipt: what was decided, bound by hash to everything that it rests on."""

import hmac
import json
import os
from pathlib import Path

from fusion_pipe.base import attestation, files
from fusion_pipe.base.errors import FAILED, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import listed
from fusion_pipe.calling import replies
from fusion_pipe.store import coverage
from fusion_pipe.store.runs import FORMAT, RECEIPT, Run, now

REPORTS = {
    "aggregate": "aggregate.md",
    "sarif": "findings.sarif",
    "html": "report.html",
}  # by their hash's key in the status
# These may change after a decision: the user goes on editing, and a repeated command renumbers turns.
_OPEN_KEYS = ("drift", *REPORTS, "running", "latest", "participants", "totals", "spans", "budget")
_OPEN_FILES = (RECEIPT, "status.json", *REPORTS.values(), "lessons.md")


def against_consensus(run: Run, status: Json, plan: str | None) -> list[str]:
    """What the files say against a consensus on the plan with this hash."""
    name = coverage.latest_rounds(status).get("vote")
    if name is None:
        return ["nobody has voted"]
    round_ = status["rounds"][name]
    # Counted again from the sealed answers, not taken from status.json.
    cast = {call["participant"]: replies.ending(run.answer(call), "vote") for call in coverage.answers_of(round_)}
    votes = {member: cast.get(member, replies.MISSING) for member in status["roster"]}
    facts = [f"{member}'s vote is {vote}" for member, vote in votes.items() if vote != "accept"]
    facts += [f"{name}'s objection stands" for name in status["votes"]["standing"] if votes.get(name) != "object"]
    if plan != round_["plan"]:
        facts.append("the plan has changed since the vote, so the votes no longer count")
    later = [call["answer"] for _, call in coverage.evidence(status)]
    if unseen := [answer for answer in later if answer not in round_.get("evidence", later)]:
        facts.append(f"{listed(unseen)} came after the vote, so no voter has weighed it; vote again")
    if status["write_leak"]:
        facts.append("a participant wrote to the frozen copy")
    if status["coverage"]["degraded"]:
        facts.append(f"the run is degraded ({listed(status['coverage']['reasons'])})")
    return facts


def build(
    run: Run, status: Json, decision: str, reason: str | None, plan: str | None, review: Json | None = None
) -> Json:
    calls = [(name, call) for name, round_ in status["rounds"].items() for call in coverage.answers_of(round_)]
    for _, call in calls:
        run.answer(call)  # a receipt must not vouch for a file that was changed after it was sealed
    run.brief(status)
    links = ("participant", "stand_in", "saw", "prompt_sha256", "answer", "answer_sha256", "verdict")
    answers = [{"round": name, **{key: call.get(key) for key in links}} for name, call in calls]
    receipt = {
        "format": FORMAT,
        "run": status["id"],
        "decision": decision,
        "reason": reason,
        "recorded": now(),
        "brief": status["brief"]["sha256"],
        "plan": plan,
        **{key: status[key] for key in ("votes", "coverage", "totals", "write_leak", "drift")},
        "dissent": [a["answer"] for a in answers if a["verdict"] in ("object", "abstain", "issues-found", "blocked")],
        "calls": answers,
        **({"review": review} if review else {}),
        "status": _status_digest(status),
        "files": _hashes(run.path),
    }
    return receipt | {"sha256": (sha256 := files.digest(receipt)), "signature": attestation.sign(sha256)}


def read(run: Run) -> Json:
    path = run.path / RECEIPT
    if not path.is_file():
        raise FusionError(f"{run.path} has no receipt. Write one with: fusion-pipe record DECISION", FAILED)
    try:
        receipt: Json = json.loads(path.read_text("utf-8-sig"))
        if receipt["format"] > FORMAT:
            raise FusionError(f"{path} has format {receipt['format']}. Upgrade fusion-pipe to read it.")
        if receipt["sha256"] != files.digest(
            {key: value for key, value in receipt.items() if key not in ("sha256", "signature")}
        ):
            raise ValueError
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise FusionError(f"{path} was changed after it was written. Restore it, or record again.", FAILED) from error
    return receipt


def problems(run: Run, receipt: Json) -> list[str]:
    """What the files now say against it."""
    claimed = receipt["decision"] == "consensus"
    return _changes(run, receipt) or (against_consensus(run, run.load(), receipt["plan"]) if claimed else [])


def _changes(run: Run, receipt: Json) -> list[str]:
    status, then, present = run.load(), receipt["files"], _hashes(run.path)
    found = [
        f"{name} was {'added' if name not in then else 'changed' if name in present else 'deleted'}"
        for name in sorted({*then, *present})
        if then.get(name) != present.get(name)
    ]
    if _status_digest(status) != receipt["status"]:
        found.append("status.json was changed")
    for kind, name in REPORTS.items():
        if (run.path / name).is_file() and files.sha256((run.path / name).read_bytes()) != status.get(kind):
            found.append(f"{name} is not as `collect` wrote it")
    if (expected := attestation.sign(receipt["sha256"])) and not hmac.compare_digest(
        expected, ascii(receipt.get("signature")).strip("'")
    ):
        found.append("the receipt is not signed with this key")
    return found


def _status_digest(status: Json) -> str:
    rounds = {name: round_ | {"turn": None} for name, round_ in status["rounds"].items()}
    return files.digest({key: value for key, value in status.items() if key not in _OPEN_KEYS} | {"rounds": rounds})


def _hashes(top: Path) -> dict[str, str]:
    hashes = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            if (name := str(path.relative_to(top))) not in _OPEN_FILES:
                hashes[name] = files.sha256(path.read_bytes()) if path.is_file() else "not a file"
    return dict(sorted(hashes.items()))
