from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, suppress

from msgspec import Struct, field

from fusion_pipe import prompts
from fusion_pipe.commands import add_run, run_of
from fusion_pipe.errors import INTERRUPTED, FusionError
from fusion_pipe.run import Run, plans, receipt, report
from fusion_pipe.run.status import Status
from fusion_pipe.util.text import listed, one_line
from fusion_pipe.workspace import refresh_drift
lazy from fusion_pipe.run import live

_MOST_FACTS = 12


class Progress(Struct):
    """The facts from which a host picks a run up again."""

    steps: list[str]
    votes_used: int
    task: str = ""
    decision: str | None = None  # as recorded, and not verified
    against: list[str] = field(default_factory=list)  # what stands against `consensus` or `ship`


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--wait", metavar="SECONDS", type=float, default=0, help="wait this long for it to finish")
    add_run(parser)


def main(args: Namespace) -> int:
    run = run_of(args)
    try:
        with ExitStack() as shown:
            if args.wait and report.is_watched() and run.load().running:
                shown.enter_context(live.showing(run))
            run.wait(args.wait)
    except KeyboardInterrupt:
        raise FusionError(report.left_waiting(run.path), INTERRUPTED) from None
    if run.is_own:
        with suppress(OSError):  # a read-only or full disk must not hide the status
            refresh_drift(run)
            with run.edit():  # writes down what a dead runner left unfinished
                pass
    progress = _progress(run, run.load())
    # Whoever waits is following one command, and wants only its result.
    return report.show(run, args.json, more=[] if args.wait else _lines(progress), more_facts=progress)


def _progress(run: Run, status: Status) -> Progress:
    steps = [name for name, round_ in status.in_order() if name not in status.running.values()]
    votes = [round_ for round_ in status.rounds.values() if round_.role_name == "vote"]
    progress = Progress([status.brief.file.removesuffix(".md"), *steps], len(votes))
    with suppress(FusionError):  # a damaged run must not hide its status; `verify` says what is wrong
        progress.task = one_line(prompts.task_in(run.brief(status))[:1000], 200)
        progress.decision = receipt.read(run).decision if run.is_recorded else None
        if against := report.mode_named(status.mode).against:
            progress.against = against(run, status)
        elif votes and run.is_own:
            plan, _ = plans.latest(run, status, None)
            progress.against = plans.gate(plans.facts_of(run, status, plan), has_ruling=False).facts
    return progress


def _lines(progress: Progress) -> list[str]:
    lines = [f"task: {progress.task}", f"steps done: {listed(progress.steps, 30)}"]
    lines += [f"votes used: {progress.votes_used}"] if progress.votes_used else []
    if progress.decision:
        return [*lines, f"recorded: {progress.decision}"]
    return lines + [f"stands: {one_line(fact)}" for fact in progress.against[:_MOST_FACTS]]
