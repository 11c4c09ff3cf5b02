import re
from argparse import Namespace
from itertools import islice
from pathlib import Path

from fusion_pipe import briefing, config, coverage, files, prompts, report, roster, rounds, runs
from fusion_pipe.calls import Participant
from fusion_pipe.commands import folder_of, own_run_of, repo_of, text_of
from fusion_pipe.commands._playing import play
from fusion_pipe.errors import DONE, FusionError, unknown
from fusion_pipe.ledger import Round, Seat
from fusion_pipe.runs import Run
from fusion_pipe.text import note

_NOT_ROLES = {"cross", "vote", "spike", "spikes", "selftest", "raw", "prompts", "plans", "receipts"}


def main(args: Namespace) -> int:
    _check_role(args.role, templated=not args.prompt)
    given = text_of("task", args.task, args.prompt) if args.task is not None or args.prompt else None
    run = own_run_of(args) if given is None or runs.exists(args.run) else None
    repo = run.repo if run else repo_of(args)
    settings = config.load(repo, args.timeout)
    if run and (pinned := run.load()["roster"]):
        asked = args.participants or [m.name for m in (roster.choose([], args.panel, settings) if args.panel else [])]
        members = roster.pinned(pinned, settings, asked)
    else:
        members = roster.choose(args.participants, args.panel, settings)
    if args.dry_run or not run:  # before a run is made for nothing
        rounds.admit([Seat(member, given or "") for member in members], settings)
    if args.dry_run:
        return _show_roster(members, args.json)
    if given and not (run and args.prompt):
        request = briefing.Request(given, folder_of(args, repo), verbatim=bool(args.prompt))
        run = run or (None if args.run else _unfinished(repo, request, args.role, members))
        run = briefing.start(request, str(run.path) if run else args.run, repo, settings)
    assert run
    prompt = given if args.prompt and given else prompts.render(args.role, brief=run.brief(run.load()))
    return play(run, Round(args.role, files.sha256(prompt), [Seat(m, prompt) for m in members]), settings, args)


def _check_role(role: str, templated: bool) -> None:
    if templated and role not in (known := set(prompts.roles()) - _NOT_ROLES):
        raise unknown("role", role, known)
    if role in _NOT_ROLES or not re.fullmatch(r"[a-z]([\w-]{0,30}[a-z_])?\d*", role):
        raise FusionError(f"'{role}' cannot name a role. Use another lower-case word.")


def _unfinished(repo: Path, request: briefing.Request, role: str, members: list[Participant]) -> Run | None:
    """The run that this very command left without all its answers, so that repeating it buys none twice."""
    for run in islice(runs.own_runs(repo), 50):
        status = run.load()
        if status["brief"]["key"] == request.key and [*status["roster"]] == [member.name for member in members]:
            ended = status["running"] or status["write_leak"] or (run.path / "receipt.json").exists()
            if ended or [*coverage.latest_rounds(status)] != [role] or status["coverage"]["ok"] == len(members):
                return None
            note(f"Going on with the unfinished run {run.path}. For a fresh one, give --run a new folder.")
            return run
    return None


def _show_roster(members: list[Participant], as_json: bool) -> int:
    facts = {member.name: {"family": member.family, "model": member.model} for member in members}
    lines = [f"{member.name}: {member.model or 'its default model'}, family {member.family}" for member in members]
    families = len({member.family for member in members})
    total = f"{len(members)} call(s) a round, {families} {'family' if families == 1 else 'families'}"
    report.say(as_json, {"roster": facts, "families": families}, *lines, total)
    return DONE
