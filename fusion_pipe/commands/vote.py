import random
from argparse import ArgumentParser, Namespace
from itertools import takewhile
from pathlib import Path

from fusion_pipe import config, prompts
from fusion_pipe.commands import _calling, own_run_of
from fusion_pipe.config import roster
from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.model import HOST, ROLES, Round, RoundFacts, Seat
from fusion_pipe.run import Run, plans
from fusion_pipe.run.status import Status
from fusion_pipe.util import files, redact
from fusion_pipe.util.text import fenced


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("plan", metavar="PLAN", help="the plan's file")
    left_out = "leave out, which degrades the run; repeatable"
    parser.add_argument("--without", metavar="PARTICIPANT", action="append", default=[], help=left_out)
    _calling.add_round(parser)


@_calling.detachable
def main(args: Namespace) -> int:
    run = own_run_of(args)
    settings, status = config.load(run.repo, args.timeout), run.load()
    content = files.read_input(args.plan)
    plan = fenced(plans.text_of(content, args.plan))
    members = roster.pinned(status.roster, settings, _voters(status, args.without))
    facts = RoundFacts(plan=files.sha256(content), evidence=[call.file for _, call in status.evidence()])
    facts.plan_file = str(Path(args.plan).absolute()) if Path(args.plan).is_file() else None
    facts.plan_copy = None if args.dry_run else plans.keep(run, content)
    key = status.vote_key(facts)
    record = _evidence(run, status) + _objections(run, status, before=status.round_name(ROLES["vote"], key))
    seats = []
    for member in members:
        shuffled = random.Random(f"{status.seed} {member.name}").sample(record, len(record))
        prompt = prompts.render("vote", brief=run.brief(status), plan=plan, record="\n\n".join(shuffled) or "None.")
        seats.append(Seat(member, prompt))
    # The host may have copied a real password into what it filed, so only participants' examples are spared.
    written = (run.text(call) for kept in status.rounds.values() for call in kept.answers() if call.participant != HOST)
    return _calling.play(
        run, Round(ROLES["vote"], key, seats, facts, spared=redact.examples_in(written)), settings, args
    )


def _voters(status: Status, without: list[str]) -> list[str]:
    if not status.roster:
        raise FusionError("this run has no roster yet. Run `fan` first.")
    for name in set(without) - status.roster.keys():
        raise unknown("participant in this run", name, status.roster)
    if not (voters := [name for name in status.roster if name not in without]):
        raise FusionError("--without leaves nobody to vote. Leave out fewer.")
    return voters


def _evidence(run: Run, status: Status) -> list[str]:
    shown = []
    for round_, call in status.evidence():
        title, text = "A check of an earlier draft", run.unsigned(status, call)
        if round_.hypothesis:
            by = "the plan's author, not independently" if call.participant == HOST else "a participant"
            title, text = f"An experiment, run by {by}", f"Hypothesis: {round_.hypothesis}\n\n{text}"
        shown.append(f"### {title}\n\n{fenced(text)}")
    return sorted(shown)


def _objections(run: Run, status: Status, before: str | None) -> list[str]:
    earlier = (status.rounds[name] for name in takewhile(lambda name: name != before, status.rounds))
    shown = []
    for round_ in (round_ for round_ in earlier if round_.role_name == "vote"):
        objections = [call for call in round_.answers() if call.verdict == "object"]
        for title, calls in (
            ("An objection in an earlier vote", objections),
            ("An unclear earlier vote", round_.unclear()),
        ):
            shown += [f"### {title}\n\n{fenced(run.unsigned(status, call))}" for call in calls]
    return shown
