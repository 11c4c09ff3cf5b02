"""The receipt: what was decided, bound by hash to everything that it rests on."""

import hmac
import json
import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from fusion_pipe.errors import FAILED, FusionError
from fusion_pipe.run import RECEIPT, REPORTS, Run, migration, now, plans, report
from fusion_pipe.run.budget import Totals
from fusion_pipe.run.status import FORMAT, Coverage, Status, Votes
from fusion_pipe.util import files, redact

# These may change after a decision: the user goes on editing, and commands may be repeated.
_OPEN_KEYS = ("drift", *REPORTS, "running", "latest", "participants", "totals", "spans", "budget")
_OPEN_ROUND_KEYS = ("turn", "key", "report", "failed")  # how a command finds the round, and what it printed
_OPEN_FILES = (RECEIPT, "status.json", *REPORTS.values(), "lessons.md")
_DISSENT = ("object", "abstain", "issues-found", "blocked")


class AnsweredCall(Struct):
    round: str
    participant: str
    stand_in: str | None = None
    saw: list[str] | None = None
    prompt_sha256: str | None = None
    answer: str | None = None
    answer_sha256: str | None = None
    verdict: str | None = None


class Receipt(Struct, kw_only=True):
    format: int = FORMAT
    run: str
    decision: str
    reason: str | None
    recorded: str
    brief: str
    plan: str | None
    tree: str | None = None
    votes: Votes
    coverage: Coverage
    totals: Totals = field(default_factory=Totals)
    write_leak: bool
    drift: list[str]
    dissent: list[str]
    concerns: dict[str, str] = field(default_factory=dict)
    calls: list[AnsweredCall]
    review: Any = None  # a review.gate.ReviewReceipt
    status: str
    files: dict[str, str]
    sha256: str = ""
    signature: str | None = None


def build(run: Run, status: Status, decision: str, reason: str | None, plan: str | None, review: object) -> Receipt:
    answers = [(name, call) for name, round_ in status.rounds.items() for call in round_.answers()]
    for _, call in answers:
        run.text(call)  # raises if it was changed since it was sealed, which a receipt must not vouch for
    run.brief(status)
    unclear = [call.file for round_ in status.rounds.values() for call in round_.unclear()]
    receipt = Receipt(
        run=status.id,
        decision=decision,
        reason=reason,
        recorded=now(),
        brief=status.brief.sha256,
        plan=plan,
        tree=status.snapshot.tree or run.snapshot.tree,
        votes=status.votes,
        coverage=status.coverage,
        totals=status.totals,
        write_leak=status.write_leak,
        drift=status.drift,
        dissent=[call.file for _, call in answers if call.verdict in _DISSENT] + unclear,
        concerns=report.View(run, status).concerns(),
        calls=[
            AnsweredCall(name, c.participant, c.stand_in, c.saw, c.prompt_sha256, c.answer, c.answer_sha256, c.verdict)
            for name, c in answers
        ],
        review=review,
        status=status_digest(status),
        files=_hashes(run.path),
    )
    receipt.sha256 = _digest(msgspec.to_builtins(receipt))
    receipt.signature = sign(receipt.sha256)
    return receipt


def sign(digest: str) -> str | None:
    key = redact.withheld_variables.get(redact.SIGNING_KEY)
    return hmac.new(os.fsencode(key), digest.encode(), "sha256").hexdigest() if key else None


def _digest(stored: dict[str, Any]) -> str:
    return files.digest({key: value for key, value in stored.items() if key not in ("sha256", "signature")})


def read(run: Run) -> Receipt:
    path = run.path / RECEIPT
    if not path.is_file():
        raise FusionError(f"{run.path} has no receipt. Write one with: fusion-pipe record DECISION", FAILED)
    try:
        stored = json.loads(path.read_text("utf-8-sig"))
        if stored["format"] > FORMAT:
            raise FusionError(f"{path} has format {stored['format']}. Upgrade fusion-pipe to read it.")
        if stored["sha256"] != _digest(stored):
            raise ValueError
        return msgspec.convert(stored, Receipt)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise FusionError(f"{path} was changed after it was written. Restore it, or record again.", FAILED) from error


def problems(run: Run, receipt: Receipt) -> list[str]:
    """What the run's files now say against it."""
    status, found = run.load(), _changed_files(run, receipt)
    if receipt.format < FORMAT:
        is_same_status = migration(receipt.format).is_as_recorded(run, status, receipt.status)
    else:
        is_same_status = status_digest(status) == receipt.status
    if not is_same_status:
        found.append("status.json was changed")
    expected = sign(receipt.sha256)
    if expected and not hmac.compare_digest(expected.encode(), (receipt.signature or "").encode(errors="replace")):
        found.append("the receipt is not signed with this key")
    if not found and receipt.decision == "consensus" and receipt.format == FORMAT:
        return plans.gate(plans.facts_of(run, status, receipt.plan), has_ruling=False).facts
    return found


def is_contradicted(run: Run) -> bool:
    """Whether it has a receipt that its files no longer bear out."""
    try:
        return run.is_recorded and bool(problems(run, read(run)))
    except FusionError:
        return True


def written_reports(run: Run) -> dict[str, str]:
    """By key in the status, the hash of each report that is there now."""
    paths = {kind: run.path / name for kind, name in REPORTS.items()}
    return {kind: files.sha256(path.read_bytes()) for kind, path in paths.items() if path.is_file()}


def changed_reports(run: Run, status: Status) -> list[str]:
    changed = (kind for kind, sha256 in written_reports(run).items() if sha256 != getattr(status, kind))
    return [f"{REPORTS[kind]} is not as `collect` wrote it (run `collect` to write it again)" for kind in changed]


def _changed_files(run: Run, receipt: Receipt) -> list[str]:
    then, present = receipt.files, _hashes(run.path)
    changes = dict.fromkeys(present.keys() - then.keys(), "added") | dict.fromkeys(
        then.keys() - present.keys(), "deleted"
    )
    changes |= {name: "changed" for name in then.keys() & present.keys() if then[name] != present[name]}
    return [f"{name} was {change}" for name, change in sorted(changes.items())]


def status_digest(status: Status) -> str:
    """Blank values are left out, so that a later release can add a key without voiding receipts."""
    stored = {key: value for key, value in msgspec.to_builtins(status).items() if key not in _OPEN_KEYS}
    for round_ in stored["rounds"].values():
        for key in _OPEN_ROUND_KEYS:
            round_.pop(key, None)
    return files.digest(_without_blanks(stored))


def _without_blanks(value: object) -> object:
    if isinstance(value, dict):
        kept = {key: _without_blanks(item) for key, item in value.items()}
        return {key: item for key, item in kept.items() if item}
    if isinstance(value, float) and value.is_integer():  # a cost of 1 is read back as 1.0
        return int(value)
    return [_without_blanks(item) for item in value] if isinstance(value, list | tuple) else value


def _hashes(top: Path) -> dict[str, str]:
    hashes = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            if (name := str(path.relative_to(top))) not in _OPEN_FILES:
                hashes[name] = files.sha256(path.read_bytes()) if path.is_file() else "not a file"
    return dict(sorted(hashes.items()))
