from argparse import ArgumentParser, Namespace

import anyio

from fusion_pipe import config, prompts, rounds
from fusion_pipe.commands import _calling, own_run_of, text_of
from fusion_pipe.config import Config, roster
from fusion_pipe.errors import FusionError
from fusion_pipe.model import HOST, ROLES, Participant, Reply, Round, RoundFacts, Seat
from fusion_pipe.run import Run, report, runner, store
from fusion_pipe.run.status import Status
from fusion_pipe.util import files
from fusion_pipe.util.text import fenced, plain

_ROLE = ROLES["spike"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "hypothesis", nargs="?", metavar="HYPOTHESIS", help="one claim that can be false, and how to test it"
    )
    parser.add_argument("--prompt", metavar="FILE", help="read the hypothesis from a file")
    parser.add_argument("--by", metavar="PARTICIPANT", help="default: the first on the roster that can")
    parser.add_argument("--evidence", metavar="FILE", help="file the host's own experiment; nobody is called")
    _calling.add_round(parser)


@_calling.detachable
def main(args: Namespace) -> int:
    run = own_run_of(args)
    settings, status = config.load(run.repo, args.timeout), run.load()
    hypothesis = text_of("hypothesis", args.hypothesis, args.prompt).strip()
    facts = RoundFacts(hypothesis=run.without_secrets(plain(hypothesis)))
    if args.evidence:
        return _file_evidence(run, facts, settings, args)
    prompt = prompts.render("spike", brief=run.brief(status), hypothesis=fenced(hypothesis))
    members = _candidates(status, args.by, settings)
    options = [Round(_ROLE, files.digest([member.name, prompt]), [Seat(member, prompt)], facts) for member in members]
    able = (option for option in options if not rounds.why_unavailable(option.seats[0], option, settings))
    with_quota_first = sorted(able, key=lambda option: store.is_exhausted(status, option, option.seats[0].participant))
    return _calling.play(run, (with_quota_first or options)[0], settings, args)


def _candidates(status: Status, named: str | None, settings: Config) -> list[Participant]:
    if named and named not in status.roster:
        return [roster.participant(named, settings)]
    if status.roster:
        return roster.pinned(status.roster, settings, [named] if named else None)
    return roster.choose([], None, settings)


def _file_evidence(run: Run, facts: RoundFacts, settings: Config, args: Namespace) -> int:
    if args.dry_run or args.by:
        raise FusionError("--evidence calls nobody, so it takes no --by or --dry-run. Drop one of them.")
    evidence = run.without_secrets(plain(text_of("evidence", None, args.evidence)))
    seat = Seat(Participant(HOST, HOST, "host"), "")
    round_ = Round(_ROLE, files.digest([{"hypothesis": facts.hypothesis}, evidence]), [seat], facts)
    reply = Reply(text=f"The host's own experiment, not a participant's.\n\n{evidence}")
    if _ROLE.ending:
        reply.verdict = _ROLE.ending.read(evidence)
    with runner.holding(run, settings) as calls:
        calls.is_quiet = True
        calls.open(round_)
        anyio.run(calls.finished, round_, seat, reply)
    return report.show(run, args.json, [calls.name_of(round_)])
