"""What a review adds to `fan`, `status` and `collect`."""

from msgspec.structs import replace

from fusion_pipe import prompts
from fusion_pipe.config import Config, roster
from fusion_pipe.model import Participant, Round, Seat
from fusion_pipe.providers import capacity
from fusion_pipe.review import blocks, dispositions, findings, gate, packet, presets, records, reports, suites
from fusion_pipe.run import Run
from fusion_pipe.run.report import Mode
from fusion_pipe.run.status import Status
from fusion_pipe.util.text import note
from fusion_pipe.workspace import copies


def _members(status: Status, members: list[Participant], is_named: bool) -> list[Participant]:
    if not status.review:
        return members
    return up_to_the_preset(status, presets.without_author(members, status.author), is_named)


def up_to_the_preset(status: Status, reviewers: list[Participant], is_named: bool) -> list[Participant]:
    """The usual roster is made up to the preset's number with fresh samples."""
    return reviewers if is_named else roster.sampled(reviewers, records.read(status).review.reviewers)


def _slots(run: Run, config: Config) -> dict[str, str]:
    review = records.read(run.load()).review
    with copies.frozen(run, shared=False) as copy:
        found = suites.required(run, copy, config, list(review.files))
    proofs = prompts.render("parts/proofs", checks="\n".join(f"- {suite}" for suite in found)) if found else ""
    if review.needs_proof:
        proofs += "\nA proof is required here for each blocker and major finding."
    form = prompts.render("parts/findings", proofs=proofs if review.bases or not review.artifacts else "")
    return {"packs": "\n\n".join(presets.pack(name).prompt for name in review.packs), "form": form}


def _adapt(run: Run, round_: Round) -> Round:
    """Give the round its ending, and split the packet for whoever cannot take it whole."""
    status, role = run.load(), replace(round_.role, ending=blocks.FindingsBlock())
    if run.brief(status) not in round_.seats[0].prompt:
        note("This prompt does not hold the work, so its answers count for no reviewer. Their findings still count.")
        return replace(round_, role=role)
    seats = [part for seat in round_.seats for part in _in_parts(run, status, seat)]
    return replace(round_, role=role, seats=seats, facts=replace(round_.facts, of=status.brief.file))


def _in_parts(run: Run, status: Status, seat: Seat) -> list[Seat]:
    room = capacity(seat.participant)
    if len(seat.prompt.encode()) <= room:
        return [seat]
    job, _, closing = seat.prompt.partition(run.brief(status))
    frame = len((job + closing + prompts.render("parts/split", number="999", count="999")).encode())
    if len(groups := packet.split(run, status, room - frame)) < 2:
        return [seat]
    note(f"{seat.participant.name} gets the packet in {len(groups)} parts, split by file.")
    seats = []
    for number, paths in enumerate(groups, 1):
        which = prompts.render("parts/split", number=str(number), count=str(len(groups)))
        prompt = job + packet.excerpt(run, status, paths) + which + closing
        seats.append(Seat(seat.participant, prompt, f"part-{number}-of-{len(groups)}"))
    return seats


def _before_collect(run: Run) -> None:
    findings.gather(run)
    with run.edit() as status:
        dispositions.prepare(run, records.read(status))


def _against(run: Run, status: Status) -> list[str]:
    kept = records.read(status)
    if run.is_own and (run.path / dispositions.NAME).exists():
        dispositions.apply(run, kept, run.path / dispositions.NAME, [])
    return gate.gate(gate.facts_of(status, kept, {}, status.drift)).facts


MODE = Mode(_members, _slots, _adapt, findings.gather, _before_collect, findings.summary, reports.markdown, _against)
