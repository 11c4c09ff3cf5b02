"""What the commands that call models share: their flags, and playing one round from start to report."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import wraps

from fusion_pipe import config
from fusion_pipe.commands import add_run, add_timeout
from fusion_pipe.config import Config, schema
from fusion_pipe.errors import RUNNING, FusionError
from fusion_pipe.model import Budget, Round
from fusion_pipe.run import Run, detach, dry_run, report, runner
from fusion_pipe.run.status import CallRecord, Status

Main = Callable[[Namespace], int]


def add_caps(parser: ArgumentParser, whose: str = "the whole run's") -> None:
    parser.add_argument("--dry-run", action="store_true", help="show the calls, and make none")
    for cap in Budget.__struct_fields__:
        parser.add_argument(f"--max-{cap}", metavar="N", help=f"cap {whose} {cap}")
    add_timeout(parser)


def add_detach(parser: ArgumentParser) -> None:
    parser.add_argument("--detach", action="store_true", help="go on in the background, and exit 4")
    parser.add_argument("--wait", metavar="SECONDS", help="detach, and print the result if it comes within this time")


def add_round(parser: ArgumentParser) -> None:
    add_detach(parser)
    add_caps(parser)
    add_run(parser)


def add_judging(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--by", "--judge", metavar="PARTICIPANT", help="the judge (default: the panel's, else a member)"
    )
    names = "default, deep_research, code_review, creative, tool_synthesis, or a Markdown file"
    parser.add_argument("--template", metavar="NAME", help=names)


def add_members(parser: ArgumentParser) -> None:
    parser.add_argument("--panel", metavar="NAME", help="a panel from the configuration (default: your roster)")
    instead = "in place of the panel's; repeatable"
    parser.add_argument("-m", "--member", metavar="PARTICIPANT", action="append", default=[], help=instead)


def add_panel(parser: ArgumentParser) -> None:
    add_members(parser)
    add_judging(parser)
    parser.add_argument("--web-search", action="store_true", help="for the members who have it")


def detachable(main: Main) -> Main:
    @wraps(main)
    def here_or_in_background(args: Namespace) -> int:
        args.detach = args.detach or args.wait is not None
        if not args.detach or detach.is_child():
            return main(args)
        return detach.in_background(args.argv, schema.convert(args.wait or "0", schema.ZeroOrMore, "--wait"), args.json)

    return here_or_in_background


def caps_of(args: Namespace) -> Budget:
    kinds = {"calls": int, "seconds": float, "dollars": float}
    given = {cap: getattr(args, f"max_{cap}", None) for cap in kinds}
    return Budget(**{cap: schema.convert(value, kinds[cap], f"--max-{cap}") for cap, value in given.items() if value})


def apply_caps(run: Run, settings: Config, args: Namespace) -> None:
    """Caps that are given as flags hold for the rest of the run."""
    kept = run.load().budget
    caps = config.overlaid(kept, caps_of(args))
    if caps != kept and not args.dry_run:
        with run.edit() as status:
            status.budget = caps
    settings.budget = config.overlaid(settings.budget, caps)


def play(run: Run, round_: Round, settings: Config, args: Namespace, after: Callable[[], object] | None = None) -> int:
    """`after` runs before anyone can see that the round is over."""
    apply_caps(run, settings, args)
    if args.dry_run:
        return dry_run.show(run, round_, settings, args.json)
    with runner.holding(run, settings) as store:
        runner.play(store, round_)
        if after:
            after()
    return report.show(run, args.json, [store.name_of(round_)])


def drafts_of(status: Status, command: str) -> tuple[str, dict[str, CallRecord]]:
    """The roster's latest round of free answers, and those answers by author."""
    played = reversed(status.roster_rounds().values())
    source = next((name for name in played if status.rounds[name].role.for_fan), "")
    if source in status.running.values():
        raise FusionError(f"{source} is still running. Wait with `status --wait`.", RUNNING)
    drafts = {call.participant: call for call in status.rounds[source].answers()} if source else {}
    if len(drafts) < 2:
        raise FusionError(
            f"{command} needs two drafts, and this run has {len(drafts)}. Run or repeat `fan`, or skip it."
        )
    return source, drafts
