from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from msgspec.structs import replace

from fusion_pipe import brief, config, rounds
from fusion_pipe.commands import _calling, _subject, fan, repo_of
from fusion_pipe.commands._subject import Inputs
from fusion_pipe.config import Config, roster
from fusion_pipe.model import ROLES, Participant, Round, Seat
from fusion_pipe.review import dispositions, evidence, findings, mode, presets, records, reports, suites
from fusion_pipe.review.records import BROKEN, NOT_RUN, Records
from fusion_pipe.run import Run, dry_run, is_run, report, run_at, runner
from fusion_pipe.run.store import RunStore


def add_arguments(parser: ArgumentParser) -> None:
    _subject.add_arguments(parser)
    _calling.add_members(parser)
    _calling.add_round(parser)


@_calling.detachable
def main(args: Namespace) -> int:
    rounds.require_able_to_call()
    repo = run_at(args.run).repo if is_run(args.run) else repo_of(args)
    settings = config.load(repo, args.timeout)
    if is_run(args.run) and not _subject.names_work(args):
        return _review(_subject.briefed_for_review(args.run), None, settings, args)
    inputs = _subject.read_inputs(args, repo, settings, is_review=True)
    chosen = None if is_run(args.run) else _choose(inputs, settings, args)
    with _briefed(inputs, chosen, settings, args) as run:
        return _review(run, chosen, settings, args)


def _choose(inputs: Inputs, settings: Config, args: Namespace) -> list[Participant]:
    """Before a run is made, so that a reviewer who cannot be called leaves none behind."""
    chosen = presets.without_author(roster.choose(args.member, args.panel, settings), inputs.request.subject.author)
    first = _first_round(chosen)
    rounds.admit(first, first.seats, settings)
    return chosen


def _first_round(members: list[Participant]) -> Round:
    return Round(ROLES["review"], "", [Seat(member, "") for member in members])


def _briefed(
    inputs: Inputs, chosen: list[Participant] | None, settings: Config, args: Namespace
) -> AbstractContextManager[Run]:
    folder = args.run
    if chosen and not folder:
        unfinished = brief.unfinished(inputs.request, inputs.repo, _first_round(chosen), args.detach)
        folder = str(unfinished.path) if unfinished else None
    if args.dry_run and not is_run(folder):
        return brief.scratch_run(inputs.request, inputs.repo, settings, inputs.packet)
    return nullcontext(_subject.start(inputs, folder, settings))


def _review(run: Run, chosen: list[Participant] | None, settings: Config, args: Namespace) -> int:
    status = run.load()
    role = ROLES[records.read(status).review.role]
    if chosen and not status.roster:
        members = mode.up_to_the_preset(status, chosen, is_named=bool(args.member or args.panel))
    else:
        members = fan.members_of(run, role, settings, args.member, args.panel)
    round_ = fan.round_of(run, role, members, settings, roster.panel_name(args.member, args.panel, settings))
    _calling.apply_caps(run, settings, args)
    if args.dry_run:
        return dry_run.show(run, round_, settings, args.json)
    with runner.holding(run, settings) as store:
        runner.begin(store, round_)
        runner.supervise(store, lambda: _read_and_test(store, round_), shows_table=True)
        _write_result(run)
        runner.end_with_aggregate(store, blind=False)
    return report.show(run, args.json)


async def _read_and_test(store: RunStore, round_: Round) -> None:
    """The suite runs while the reviewers read, and each proof as soon as its review is there."""
    run, copy = store.run, store.shared_workspace().copy
    collector = evidence.Collector(store, copy)
    collector.begin()
    review = collector.review
    wanted = suites.required(run, copy, store.config, list(review.files)) if review.bases else []

    def test_findings(*_: object) -> None:
        findings.gather(run, copy)
        tasks.start(collector.prove_all)

    async with rounds.side_by_side() as tasks:
        tasks.start(partial(collector.check_all, wanted))
        tasks.start(collector.prove_all)  # the findings of an earlier review
        tasks.start(partial(rounds.play, replace(round_, on_reply=test_findings), store))
    findings.gather(run, copy)
    collector.end()


def _write_result(run: Run) -> None:
    """The checks are its last round, so that round keeps what it prints and how it exits, for `status --wait`."""
    with run.edit() as status:
        kept = records.read(status)
        dispositions.prepare(run, kept)
        status.rounds["check"].report = reports.lines(report.View(run, status), kept)
        status.rounds["check"].failed = _has_failed(kept)


def _has_failed(kept: Records) -> bool:
    """A suite that started and gave no results, as when the work hangs, counts as broken."""
    is_broken = any(
        check.result == BROKEN or (check.result == NOT_RUN and check.logs) for check in kept.checks.values()
    )
    return is_broken or any(finding.is_serious and not finding.is_dismissed for finding in kept.findings)
