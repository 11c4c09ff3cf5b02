"""The checks that everyone passes before anyone is called, and the calls that would follow."""

from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from fusion_pipe import adapter
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.text import note
from fusion_pipe.calling.calls import Call, Participant, Pool, Reply, Round, Seat
from fusion_pipe.calling.failures import REMEDIES
from fusion_pipe.play import host
from fusion_pipe.providers import Cli, provider, sandbox
from fusion_pipe.settings.config import Config
from fusion_pipe.store.runs import Run, task_in


def call_for(participant: Participant, prompt: str, round_: Round, config: Config, pool: Pool | None = None) -> Call:
    timeout = config.timeout if config.timeout_binds else min(participant.timeout or config.timeout, config.timeout_cap)
    searches = round_.web_search and "web_search" in provider(participant.kind).options
    passed = (round_.reads, round_.chat if chats(participant) else None, round_.on_text)
    return Call(
        participant, prompt, round_.role, timeout, config.secrets == "block", searches, *passed, pool=pool or Pool()
    )


def chats(participant: Participant) -> bool:
    return provider(participant.kind).chats


def _refusal(seat: Seat, round_: Round, config: Config) -> Reply | None:
    """Why neither the seat's participant nor its backup can be called."""
    candidates = filter(None, (seat.participant.backup, seat.participant))
    refusals = [adapter.refusal(call_for(member, seat.prompt, round_, config)) for member in candidates]
    return refusals[-1] if all(refusals) else None


def _explained(refused: Reply) -> str:
    return f"{refused.detail}. {REMEDIES[refused.reason or 'failed']}"


def problem(seat: Seat, round_: Round, config: Config) -> str | None:
    return _explained(refused) if (refused := _refusal(seat, round_, config)) else None


@cache
def account(cli: Cli) -> str | None:
    return cli.account()


def obstacle(member: Participant, config: Config) -> str | None:
    """What keeps it from drafting here, its login included, as far as that can be told for free."""
    round_, cli = Round(next(iter(member.roles), "draft"), "", []), provider(member.kind).cli
    if found := problem(Seat(replace(member, backup=None), ""), round_, config):
        return found
    # opencode takes keys from more variables than can be known, and an unverified CLI cannot be asked.
    if cli and cli.tested and (not cli.seat or member.quota == "deepseek") and not account(cli):
        return f"it is not logged in. Run: {cli.login}"
    return provider(member.kind).obstacle(member)


def admit(seats: list[Seat], round_: Round, config: Config) -> None:
    """Refuse the whole round if any of its calls cannot work."""
    host.require_able()
    for seat in seats:
        if refused := _refusal(seat, round_, config):
            raise FusionError(f"{seat.participant.name}: {_explained(refused)}", reason=refused.reason)


def warn(seats: list[Seat], round_: Round) -> None:
    """Say what was asked for that a participant cannot honour."""
    for member in dict.fromkeys(seat.participant for seat in seats):
        module = provider(member.kind)
        for option, wanted in (("max_tokens", member.max_tokens), ("web_search", round_.web_search)):
            if wanted and option not in module.options:
                note(f"{member.name} has no {option}, and goes without.")
        if module.own_copy and sandbox.problem():
            note(f"{member.name} works in a copy of its own, with no sandbox around it: {sandbox.problem()}.")


@lru_cache(1)
def _brief(run: Run) -> str:
    return run.brief(run.load())


def placed(call: Call, run: Run, copy: Path) -> tuple[Call, list[str] | None]:
    """The call as it is made in that copy; and, if it cannot read the repo, the files that it is shown."""
    hidden, protected = host.guarded_paths(run)
    call = replace(call, repo=copy, hidden=hidden, protected=protected)
    if not provider(call.participant.kind).inline:
        return call, None
    brief = _brief(run)
    if call.prompt == brief or not call.prompt.startswith(brief):  # the user's own prompt, or a part of a packet
        return call, []
    from fusion_pipe.play import inlining

    return inlining.with_files(call, brief, task_in(brief))
