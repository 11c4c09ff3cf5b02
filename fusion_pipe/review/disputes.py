"""Challenges to findings, and rebuttals. A run has one round of each, so a finding gets one of each."""

import json
import random
from collections import Counter

from fusion_pipe import prompts
from fusion_pipe.config import Config, roster
from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.model import ROLES, Participant, Round, RoundFacts, Seat
from fusion_pipe.review import findings, packet, presets, records
from fusion_pipe.review.records import DISMISSED, Finding
from fusion_pipe.run import Run
from fusion_pipe.run.status import CallRecord, Status
from fusion_pipe.util.text import fenced, note

_KEY = "findings"


def challenges(run: Run, config: Config, ids: list[str], named: str | None, seed: int) -> Round:
    """Each finding goes to one who did not raise it: of another family if possible, and spread evenly."""
    status, found = _findings(run, ids)
    members = _challengers(status, config, named)
    order, load, seats = random.Random(seed).sample(members, len(members)), Counter[str](), []
    done = {call.subject for call in _answers(status, "challenge")}
    for finding in (finding for finding in found if finding.id not in done and (ids or _is_open(finding))):
        if member := _challenger(status, finding, order, load):
            load[member.name] += 1
            seats.append(Seat(member, _prompt(run, status, finding, "challenge"), finding.id))
        else:
            note(f"{finding.id} goes unchallenged: everyone here raised it. --by names someone else.")
    return Round(ROLES["challenge"], _KEY, seats, RoundFacts(seed=seed))


def rebuttals(run: Run, config: Config, ids: list[str]) -> Round:
    status, found = _findings(run, ids)
    members = {member.name: member for member in roster.pinned(status.roster, config)}
    refuted = {call.subject: call for call in _answers(status, "challenge") if call.verdict == "issues-found"}
    seats = []
    for finding in (finding for finding in found if finding.id in refuted):
        challenge = fenced(run.unsigned(status, refuted[finding.id]))
        if raiser := next((members[wording.seat] for wording in finding.wordings if wording.seat in members), None):
            seats.append(Seat(raiser, _prompt(run, status, finding, "rebuttal", challenge=challenge), finding.id))
    return Round(ROLES["rebuttal"], _KEY, seats)


def _findings(run: Run, ids: list[str]) -> tuple[Status, list[Finding]]:
    """Those with these ids, or all."""
    findings.gather(run)
    status, wanted = run.load(), {name.upper() for name in ids}
    found = records.read(status).findings
    for name in wanted.difference(finding.id for finding in found):
        raise unknown("finding", name, (finding.id for finding in found))
    return status, [finding for finding in found if finding.id in wanted or not ids]


def _challengers(status: Status, config: Config, named: str | None) -> list[Participant]:
    members = roster.pinned(status.roster, config)
    chosen = members
    if named:
        chosen = [member for member in members if member.name == named] or [roster.participant(named, config)]
    allowed = presets.without_author([*members, *chosen], status.author)
    if not (chosen := [member for member in chosen if member in allowed]):
        raise FusionError(f"{named} wrote the work. Name someone else.")
    return chosen


def _challenger(status: Status, finding: Finding, order: list[Participant], load: Counter[str]) -> Participant | None:
    raisers = {wording.seat for wording in finding.wordings}
    families = {status.roster[name].family for name in raisers if name in status.roster}
    others = [member for member in order if member.name not in raisers]
    # Of a finding from an earlier review the question is whether it still holds, which its author can answer too.
    if not others and finding.state == "open":
        others = order
    return min(others, key=lambda other: (other.family in families, load[other.name]), default=None)


def _is_open(finding: Finding) -> bool:
    """No argument outranks a test, and a finding that an earlier review dismissed is settled."""
    is_settled = finding.confirmed or (finding.state == "open" and finding.disposition in DISMISSED)
    return finding.is_serious and not is_settled


def _answers(status: Status, role: str) -> list[CallRecord]:
    return [call for round_ in status.rounds.values() if round_.role_name == role for call in round_.answers()]


def _prompt(run: Run, status: Status, finding: Finding, role: str, **slots: str) -> str:
    """Without its sources or their number, which would only sway the reader."""
    claims = " / ".join(dict.fromkeys(wording.claim for wording in finding.wordings))
    shown = {key: getattr(finding, key) for key in ("severity", "file", "line", "quote", "located")}
    text = json.dumps(shown | {"claim": prompts.anonymous(claims, status.roster)}, indent=1, ensure_ascii=False)
    return prompts.render(role, brief=packet.excerpt(run, status, [finding.file]), finding=fenced(text), **slots)
