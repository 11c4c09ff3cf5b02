from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec import Struct, field

from fusion_pipe import config, selftest
from fusion_pipe.commands import add_repo, repo_of
from fusion_pipe.config import Config, roster
from fusion_pipe.config.schema import PanelSettings
from fusion_pipe.errors import DONE, FusionError
from fusion_pipe.model import Participant
from fusion_pipe.run import budget
from fusion_pipe.util.text import counted, say


class ListedMember(Struct):
    name: str
    family: str
    model: str | None
    effort: str | None
    quota: str
    compound: bool
    backup: str | None
    problem: str | None


class ListedPanel(Struct):
    judge: str | None
    template: str | None
    cost: float | None
    cost_source: str | None
    cost_unknown: int = 0
    members: list[ListedMember] = field(default_factory=list)
    families: int = 0
    usable: bool = False
    problem: str | None = None


def add_arguments(parser: ArgumentParser) -> None:
    add_repo(parser)


def main(args: Namespace) -> int:
    settings = config.load(repo_of(args))
    with ThreadPoolExecutor() as pool:  # asking a CLI for its login takes a moment
        panels = dict(
            zip(settings.panels, pool.map(partial(_describe, settings), settings.panels.values()), strict=True)
        )
    say(args.json, {"panels": panels}, *(line for name, panel in panels.items() for line in _lines(name, panel)))
    return DONE


def _describe(settings: Config, panel: PanelSettings) -> ListedPanel:
    listed = ListedPanel(panel.judge, panel.template, panel.estimate, None if panel.estimate is None else "estimate")
    try:
        members = roster.seated(panel.members, settings)
        if panel.judge:
            roster.participant(panel.judge, settings)
    except FusionError as error:
        listed.problem = str(error)
        return listed
    listed.members = [_member(member, settings) for member in members]
    listed.families = len({member.family for member in members})
    listed.usable = not any(member.problem for member in listed.members)
    costs = budget.last_costs()
    seen = [cost for member in members if (cost := costs.get(member.name)) is not None]
    if len(seen) == len(members) or (seen and panel.estimate is None):
        listed.cost, listed.cost_source, listed.cost_unknown = sum(seen), "last seen", len(members) - len(seen)
    return listed


def _member(one: Participant, settings: Config) -> ListedMember:
    backup, problem = one.backup.name if one.backup else None, selftest.why_unusable(one, settings)
    return ListedMember(one.name, one.family, one.model, one.effort, one.quota, one.compound, backup, problem)


def _lines(name: str, panel: ListedPanel) -> list[str]:
    if panel.problem:
        return [f"{name}: not usable: {panel.problem}"]
    cost = budget.cost_text(panel.cost, panel.cost_unknown)
    cost += f" a round ({panel.cost_source})" if panel.cost_source else ""
    lines = [f"{name}: {'usable' if panel.usable else 'not usable here'}, {counted(panel.families, 'family')}, {cost}"]
    lines += [_member_line(member, panel) for member in panel.members]
    return [*lines, f"  judge: {panel.judge}"] if panel.judge else lines


def _member_line(member: ListedMember, panel: ListedPanel) -> str:
    notes = {
        member.family: True,
        f"{member.effort} effort": member.effort,
        "compound": member.compound,
        f"backup {member.backup}": member.backup,
        f"shares the {member.quota} quota": sum(other.quota == member.quota for other in panel.members) > 1,
    }
    line = f"  {member.name} ({', '.join(note for note, holds in notes.items() if holds)})"
    return f"{line}: {member.problem}" if member.problem else line
