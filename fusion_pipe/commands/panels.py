from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor

from fusion_pipe.base.errors import DONE, FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import counted, say
from fusion_pipe.commands import repo_of
from fusion_pipe.play import admission
from fusion_pipe.settings import config, roster
from fusion_pipe.settings.config import Config
from fusion_pipe.store import budget


def main(args: Namespace) -> int:
    settings = config.load(repo_of(args))
    with ThreadPoolExecutor() as pool:  # asking a CLI for its login takes a moment
        panels = dict(
            zip(settings.panels, pool.map(lambda p: _describe(p, settings), settings.panels.values()), strict=True)
        )
    say(args.json, {"panels": panels}, *(line for name, panel in panels.items() for line in _lines(name, panel)))
    return DONE


def _describe(panel: Json, settings: Config) -> Json:
    facts = {"judge": panel.get("judge"), "template": panel.get("template"), "cost": panel.get("estimate")}
    facts |= {"cost_source": "estimate" if "estimate" in panel else None, "cost_unknown": 0}
    try:
        members = roster.seated(panel["members"], settings)
        if facts["judge"]:
            roster.participant(facts["judge"], settings)
    except FusionError as error:
        return facts | {"members": [], "families": 0, "usable": False, "problem": str(error)}
    described = [
        {key: getattr(member, key) for key in ("name", "family", "model", "effort", "quota", "compound")}
        | {"backup": member.backup and member.backup.name, "problem": admission.obstacle(member, settings)}
        for member in members
    ]
    costs = budget.last_seen()
    seen = [cost for member in members if (cost := costs.get(member.name)) is not None]
    if len(seen) == len(members) or (seen and facts["cost"] is None):
        facts |= {"cost": sum(seen), "cost_source": "last seen", "cost_unknown": len(members) - len(seen)}
    usable = not any(member["problem"] for member in described)
    return facts | {
        "members": described,
        "families": len({m.family for m in members}),
        "usable": usable,
        "problem": None,
    }


def _lines(name: str, panel: Json) -> list[str]:
    if panel["problem"]:
        return [f"{name}: not usable: {panel['problem']}"]
    cost = budget.cost_text(panel["cost"], panel["cost_unknown"])
    cost += f" a round ({panel['cost_source']})" if panel["cost_source"] else ""
    families = counted(panel["families"], "family")
    lines = [f"{name}: {'usable' if panel['usable'] else 'not usable here'}, {families}, {cost}"]
    for member in panel["members"]:
        sharing = [
            other["name"] for other in panel["members"] if other["quota"] == member["quota"] and other is not member
        ]
        notes = [member["family"], member["effort"] and f"{member['effort']} effort", member["compound"] and "compound"]
        notes += [member["backup"] and f"backup {member['backup']}", sharing and f"shares the {member['quota']} quota"]
        lines.append(
            f"  {member['name']} ({', '.join(filter(None, notes))})"
            + (f": {member['problem']}" if member["problem"] else "")
        )
    return lines + ([f"  judge: {panel['judge']}"] if panel["judge"] else [])
