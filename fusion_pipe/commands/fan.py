import re
from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from fusion_pipe import brief, config, crosschecks, prompts, rounds
from fusion_pipe.brief import Request
from fusion_pipe.commands import _calling, folder_of, own_run_of, repo_of, text_of
from fusion_pipe.config import Config, roster
from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.model import ROLES, Participant, Role, Round, RoundFacts, Seat, role_named
from fusion_pipe.run import Run, is_run, report, runner
from fusion_pipe.run.budget import Spending
from fusion_pipe.util.text import note

FAN_ROLES = [name for name, role in ROLES.items() if role.for_fan]
_OTHER_FOLDERS = ("spikes", "raw", "prompts", "plans", "receipts", "checks", "artifacts")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("participants", nargs="*", metavar="PARTICIPANT", help="such as claude, codex@high or deepseek")
    parser.add_argument("--panel", metavar="NAME", help="a panel from the configuration")
    parser.add_argument("--role", metavar="NAME", help=f"{', '.join(FAN_ROLES)} (default: a review's own, else draft)")
    parser.add_argument("--task", metavar="TEXT", help="start a run with this task")
    parser.add_argument("--prompt", metavar="FILE", help="send this file in place of the template and the brief")
    parser.add_argument("--cross", action="store_true", help="also check each draft as it comes, and collect blind")
    parser.add_argument("--web-search", action="store_true", help="for those who have it")
    _calling.add_round(parser)


@_calling.detachable
def main(args: Namespace) -> int:
    task = text_of("task", args.task, args.prompt) if (args.task, args.prompt) != (None, None) else None
    run = own_run_of(args) if task is None or is_run(args.run) else None
    repo = run.repo if run else repo_of(args)
    settings = config.load(repo, args.timeout)
    role = _role(args.role or (run.load().brief.role if run else "draft"), bool(args.prompt), args.cross)
    members = members_of(run, role, settings, args.participants, args.panel)
    fan = partial(_fan, role, task if args.prompt else None, members, settings, args)
    if run and (task is None or args.prompt):
        return fan(run)
    request = Request(task or "", folder_of(args, repo), verbatim=bool(args.prompt))
    first = Round(role, "", [Seat(member, request.task) for member in members])
    with _briefed(request, run or _admit_or_resume(request, repo, first, settings, args), repo, settings, args) as run:
        return fan(run)


def _briefed(
    request: Request, run: Run | None, repo: Path, settings: Config, args: Namespace
) -> AbstractContextManager[Run]:
    if args.dry_run and not (run and run.load().brief.key == request.key):
        return brief.scratch_run(request, repo, settings)
    return nullcontext(brief.start(request, str(run.path) if run else args.run, repo, settings))


def _role(name: str, has_prompt: bool, is_checked: bool) -> Role:
    if not has_prompt and name not in FAN_ROLES:
        raise unknown("role", name, FAN_ROLES)
    role = role_named(name)
    if not role.for_fan or name in _OTHER_FOLDERS or not re.fullmatch(r"[a-z]([\w-]{0,30}[a-z_])?\d*", name):
        raise FusionError(f"'{name}' cannot name a role. Use another lower-case word.")
    if is_checked and role.mode != "plan":
        raise FusionError("--cross checks drafts. For a review's findings, run `cross` afterwards.")
    return role


def members_of(run: Run | None, role: Role, settings: Config, named: list[str], panel: str | None) -> list[Participant]:
    status = run.load() if run else None
    if status and status.roster and not panel:
        return roster.pinned(status.roster, settings, named)
    members = roster.choose(named, panel, settings)
    if status:
        members = report.mode_named(role.mode).members(status, members, bool(named or panel))
    if status and status.roster:
        note("This run keeps the options that its members first had. The panel only chooses which of them are called.")
        return roster.pinned(status.roster, settings, [member.name for member in members])
    return members


def _admit_or_resume(request: Request, repo: Path, round_: Round, settings: Config, args: Namespace) -> Run | None:
    """Refuse before a run is made for nothing; and find the one that this command left unfinished, if any."""
    rounds.admit(round_, round_.seats, settings)
    caps = config.overlaid(settings.budget, _calling.caps_of(args))
    names = [seat.participant.name for seat in round_.seats]
    Spending(caps, [], []).require(names * 2 if args.cross and len(names) > 1 else names)
    return None if args.run else brief.unfinished(request, repo, round_, args.detach)


def _fan(
    role: Role, own_prompt: str | None, members: list[Participant], settings: Config, args: Namespace, run: Run
) -> int:
    panel = roster.panel_name(args.participants, args.panel, settings)
    round_ = round_of(run, role, members, settings, panel, own_prompt, args.web_search)
    if args.cross and args.dry_run:
        note("Each draft would also be checked, at one more call.")
    elif args.cross:
        return _fan_and_cross(run, round_, settings, args)
    return _calling.play(run, round_, settings, args, after=partial(report.mode_named(role.mode).after_round, run))


def _fan_and_cross(run: Run, round_: Round, settings: Config, args: Namespace) -> int:
    _calling.apply_caps(run, settings, args)
    with runner.holding(run, settings) as store:
        runner.begin(store, round_)
        runner.supervise(store, partial(crosschecks.play, store, round_), shows_table=True)
        runner.end_with_aggregate(store, blind=True)
    return report.show(run, args.json)


def round_of(
    run: Run,
    role: Role,
    members: list[Participant],
    settings: Config,
    panel: str | None,
    own_prompt: str | None = None,
    web_search: bool = False,
) -> Round:
    mode = report.mode_named(role.mode)
    prompt = own_prompt or prompts.render(role.name, brief=run.brief(run.load()), **mode.slots(run, settings))
    seats = [Seat(member, prompt) for member in members]
    return mode.adapt(run, Round(role, prompts.key_of(prompt, web_search), seats, RoundFacts(panel=panel), web_search))
