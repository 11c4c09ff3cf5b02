import re
from argparse import Namespace
from functools import partial
from pathlib import Path

from fusion_pipe.base.errors import FusionError, unknown
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import note
from fusion_pipe.calling.calls import Participant, Round, Seat, key_of
from fusion_pipe.calling.replies import REVIEW_ROLES
from fusion_pipe.commands import folder_of, own_run_of, repo_of, text_of
from fusion_pipe.commands._playing import caps_of, play
from fusion_pipe.play import admission, briefing, prompts
from fusion_pipe.play.brief import Request
from fusion_pipe.settings import config, roster
from fusion_pipe.settings.config import Config
from fusion_pipe.store import budget, coverage, runs
from fusion_pipe.store.runs import Run

_NOT_ROLES = {"cross", "vote", "spike", "selftest", "challenge", "rebuttal", "rank", "judge", "check", "grade"}
_NOT_ROLES |= {"spikes", "raw", "prompts", "plans", "receipts", "checks", "artifacts"}  # a run's other folders


def main(args: Namespace) -> int:
    _check_role(args.role, templated=not args.prompt)
    given = text_of("task", args.task, args.prompt) if args.task is not None or args.prompt else None
    run = own_run_of(args) if given is None or runs.exists(args.run) else None
    repo = run.repo if run else repo_of(args)
    settings = config.load(repo, args.timeout)
    members = _members(run, settings, args)
    if run and (given is None or args.prompt):
        return _fan(run, given, members, settings, args)
    request = Request(given or "", folder_of(args, repo), verbatim=bool(args.prompt))
    run = run or _admit_or_resume(request, repo, members, settings, args)
    if args.dry_run and not (run and run.load()["brief"]["key"] == request.key):
        with briefing.scratch_run(request, repo, settings) as run:
            return _fan(run, given, members, settings, args)
    run = briefing.start(request, str(run.path) if run else args.run, repo, settings)
    return _fan(run, given, members, settings, args)


def _admit_or_resume(
    request: Request, repo: Path, members: list[Participant], settings: Config, args: Namespace
) -> Run | None:
    """Refuse before a run is made for nothing; and find the one that this command left unfinished, if any."""
    probe, names = Round(args.role, "", [Seat(member, request.task) for member in members]), [m.name for m in members]
    admission.admit(probe.seats, probe, settings)
    budget.require({"rounds": {}}, settings.budget | caps_of(args), names)
    return (
        None if args.run else briefing.unfinished(repo, request, names, partial(_lacks_answers, args.role), args.detach)
    )


def _members(run: Run | None, settings: Config, args: Namespace) -> list[Participant]:
    status = run.load() if run else {}
    chosen = None if status.get("roster") and not args.panel else roster.choose(args.participants, args.panel, settings)
    if (review := status.get("review")) and chosen and args.role in REVIEW_ROLES:
        from fusion_pipe.review import bar

        chosen = bar.without_author(chosen, review["author"])
        if not args.participants and not args.panel:  # the usual roster is made up to the preset with fresh samples
            chosen = roster.sampled(chosen, review["reviewers"])
    if not status.get("roster"):
        return chosen or []
    if chosen:
        note("This run's roster is pinned with its options, so the panel only says who of it is called.")
    return roster.pinned(
        status["roster"], settings, [member.name for member in chosen] if chosen else args.participants
    )


def _fan(run: Run, given: str | None, members: list[Participant], settings: Config, args: Namespace) -> int:
    status, own, after = run.load(), given if args.prompt else None, None
    if args.role in REVIEW_ROLES:
        from fusion_pipe.review import findings, seats

        after = partial(findings.gather, run)
    if args.role in REVIEW_ROLES and not own:
        asked = seats.reviewing(run, status, args.role, members, settings.checks)
        prompt = prompts.render(args.role, brief=run.brief(status), packs="", form="")
    else:
        prompt = own or prompts.render(args.role, brief=run.brief(status))
        asked = [Seat(member, prompt) for member in members]
    panel = args.panel or (None if args.participants else settings.panel)
    round_ = Round(
        args.role,
        key_of(prompt, args.web_search),
        asked,
        {"panel": panel} if panel else {},
        args.web_search,
    )
    return play(run, round_, settings, args, after)


def _lacks_answers(role: str, run: Run, status: Json) -> bool:
    return [*coverage.latest_rounds(status)] == [role] and status["coverage"]["ok"] < len(status["roster"])


def roles() -> list[str]:
    return sorted({path.stem for path in prompts.SKILL_DIR.glob("prompts/*.md")} - _NOT_ROLES)


def _check_role(role: str, templated: bool) -> None:
    if templated and role not in (known := roles()):
        raise unknown("role", role, known)
    if role in _NOT_ROLES or not re.fullmatch(r"[a-z]([\w-]{0,30}[a-z_])?\d*", role):
        raise FusionError(f"'{role}' cannot name a role. Use another lower-case word.")
