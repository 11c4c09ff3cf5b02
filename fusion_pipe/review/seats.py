"""Who is asked what in a review: the packet, a challenge to a finding, and the rebuttal."""

import json
import random
from collections import Counter

from fusion_pipe import adapter
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import fenced, note
from fusion_pipe.calling.calls import Participant, Seat
from fusion_pipe.calling.replies import anonymous
from fusion_pipe.play import prompts
from fusion_pipe.review import DISMISSED, bar, findings, packet
from fusion_pipe.store import coverage
from fusion_pipe.store.runs import Run


def prompt(role: str, brief: str, review: Json, checks: Json) -> str:
    required = "\n\nA proof is required here for each blocker and major finding." * review["needs_proof"]
    form = prompts.render("parts/findings", checks=", ".join(f"`{name}`" for name in checks) or "none") + required
    return prompts.render(
        role, brief=brief, packs="\n\n".join(bar.pack(name)[1] for name in review["packs"]), form=form
    )


def reviewing(run: Run, status: Json, role: str, members: list[Participant], checks: Json) -> list[Seat]:
    """One seat each; or, for one whose context the packet does not fit, a seat for each group of whole files."""
    review, seats = packet.facts(status), []
    whole = prompt(role, run.brief(status), review, checks)
    frame = len(prompt(role, prompts.render("parts/split", number="", count=""), review, checks).encode()) + 20
    for member in members:
        room = adapter.capacity(member)
        groups = packet.split(run, status, room - frame) if len(whole.encode()) > room else []
        if len(groups) < 2:
            seats.append(Seat(member, whole))
            continue
        note(f"{member.name} gets the packet in {len(groups)} parts, split by file.")
        for number, paths in enumerate(groups, 1):
            part = packet.excerpt(run, status, paths) + prompts.render(
                "parts/split", number=str(number), count=str(len(groups))
            )
            seats.append(Seat(member, prompt(role, part, review, checks), of=f"part-{number}-of-{len(groups)}"))
    return seats


def challenging(run: Run, status: Json, members: list[Participant], seed: int, ids: set[str]) -> list[Seat]:
    """Each finding goes to one who did not raise it: of another family if possible, and spread evenly."""
    seats, load = [], Counter[str]()
    order = random.Random(seed).sample(members, len(members))
    wanted = (ids or {f["id"] for f in status.get("findings", []) if _is_open(f)}) - {
        c["of"] for c in _answers(status, "cross")
    }
    for finding in (finding for finding in status.get("findings", []) if finding["id"] in wanted):
        raisers = {wording["seat"] for wording in finding["wordings"]}
        families = {status["roster"][name]["family"] for name in raisers if name in status["roster"]}
        # For one from an earlier review the question is whether it still holds, which its author can answer too.
        others = [member for member in order if member.name not in raisers] or order * (finding["state"] == "open")
        if not others:
            note(f"{finding['id']} goes unchallenged: everyone here raised it. --by names someone else.")
            continue
        member = min(others, key=lambda other: (other.family in families, load[other.name]))
        load[member.name] += 1
        seats.append(Seat(member, _about(run, status, finding, "challenge"), of=finding["id"]))
    return seats


def _is_open(finding: Json) -> bool:
    """No argument outranks a test, and one that an earlier review dismissed is settled."""
    settled = finding["confirmed"] or (finding["state"] == "open" and finding.get("disposition") in DISMISSED)
    return findings.is_serious(finding) and not settled


def rebutting(run: Run, status: Json, members: list[Participant], ids: set[str]) -> list[Seat]:
    by_id, by_name = {finding["id"]: finding for finding in status.get("findings", [])}, {m.name: m for m in members}
    seats = []
    refuted = (call for call in _answers(status, "cross") if call["verdict"] == "issues-found")
    for call in (call for call in refuted if not ids or call["of"] in ids):
        finding, challenge = by_id[call["of"]], fenced(prompts.unsigned(run, status, call))
        raisers = [by_name[wording["seat"]] for wording in finding["wordings"] if wording["seat"] in by_name]
        seats += [
            Seat(member, _about(run, status, finding, "rebuttal", challenge=challenge), of=finding["id"])
            for member in raisers[:1]
        ]
    return seats


def _answers(status: Json, role: str) -> list[Json]:
    rounds = (round_ for round_ in status["rounds"].values() if round_["role"] == role and round_.get("aside"))
    return [call for round_ in rounds for call in coverage.answers_of(round_)]


def _about(run: Run, status: Json, finding: Json, role: str, **slots: str) -> str:
    """Without its sources or their number, which would only sway the reader."""
    shown = {key: finding[key] for key in ("severity", "file", "line", "quote", "located")}
    shown["claim"] = anonymous(
        " / ".join(dict.fromkeys(wording["claim"] for wording in finding["wordings"])), status["roster"]
    )
    text = fenced(json.dumps(shown, indent=1, ensure_ascii=False))
    return prompts.render(role, brief=packet.excerpt(run, status, [finding["file"]]), finding=text, **slots)
