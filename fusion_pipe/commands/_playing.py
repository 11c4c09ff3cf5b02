"""What the commands that call models share."""

from argparse import Namespace
from dataclasses import replace

from fusion_pipe.base.errors import RUNNING, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.calling.calls import Round
from fusion_pipe.play import rounds
from fusion_pipe.reports import report
from fusion_pipe.settings.config import Config
from fusion_pipe.settings.config_file import BUDGET
from fusion_pipe.store import coverage, ledger
from fusion_pipe.store.runs import Run


def caps_of(args: Namespace) -> Json:
    given = {cap: getattr(args, f"max_{cap}") for cap in BUDGET}
    return {cap: BUDGET[cap](value, f"--max-{cap}") for cap, value in given.items() if value is not None}


def capped(run: Run, config: Config, args: Namespace) -> Config:
    """Caps that are given as flags hold for the rest of the run."""
    caps = run.load().get("budget", {}) | caps_of(args)
    if caps_of(args) and not args.dry_run:
        with run.edit() as status:
            status["budget"] = caps
    return replace(config, budget=config.budget | caps)


def drafts_of(status: Json, command: str) -> tuple[str, dict[str, Json]]:
    """The roster's latest round of free answers, and those by author."""
    latest = coverage.latest_rounds(status)
    source = next((name for role, name in reversed(latest.items()) if role not in ("cross", "vote")), "")
    if source in status["running"].values():
        raise FusionError(f"{source} is still running. Wait with `status --wait`.", RUNNING)
    drafts = {call["participant"]: call for call in coverage.answers_of(status["rounds"][source])} if source else {}
    if len(drafts) < 2:
        raise FusionError(
            f"{command} needs two drafts, and this run has {len(drafts)}. Run or repeat `fan`, or skip it."
        )
    return source, drafts


def play(run: Run, round_: Round, config: Config, args: Namespace, after: rounds.Step | None = None) -> int:
    def show() -> int:
        name = ledger.name_of(run.load(), round_.role, round_.key)
        return report.show(run, args.json, [name] if name else [])

    config = capped(run, config, args)
    if args.dry_run:
        from fusion_pipe.play import dry_run

        return dry_run.show(run, round_, config, args.json)
    rounds.play(run, round_, config, show if args.detach else None, after)
    return show()
