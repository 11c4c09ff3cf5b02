"""How high a review's bar is, from its preset and packs, and who may not sit because they wrote the work."""

import re
from dataclasses import replace
from pathlib import Path

import yaml

from fusion_pipe.base.errors import FusionError, unknown
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import listed, note
from fusion_pipe.calling import models
from fusion_pipe.calling.calls import Participant
from fusion_pipe.play import prompts
from fusion_pipe.settings import roster
from fusion_pipe.settings.config import Config


def pack(name: str) -> tuple[Json, str]:
    """Its settings and its prompt."""
    known = {path.stem: path for path in (prompts.SKILL_DIR / "prompts/packs").glob("*.md")}
    if name not in known:
        raise unknown("pack", name, known)
    _, settings, text = known[name].read_text("utf-8").split("---\n", 2)
    return yaml.safe_load(settings), text.strip()


def level(preset: str | None, packs: list[str], paths: list[str], is_diff: bool) -> Json:
    data = yaml.safe_load(Path(__file__).with_name("presets.yaml").read_text())
    order, asked = list(data["presets"]), (preset or "adaptive").lower()
    if asked not in (known := (*order, *data["aliases"], "adaptive")):
        raise unknown("preset", asked, known)
    wanted = [order[0] if asked == "adaptive" else data["aliases"].get(asked, asked)]
    for rule in data["always"] + data.get(asked, []):
        by_path = "paths" in rule and any(re.search(rule["paths"], path, re.I) for path in paths)
        if by_path or len(paths) > rule.get("more_files_than", len(paths)) or (rule.get("no_diff") and not is_diff):
            wanted.append(rule["preset"])
    settings = [pack(name)[0] for name in packs]
    chosen = max(wanted + [own["preset"] for own in settings], key=order.index)
    needs_proof = is_diff and any(own["proof"] == "required" for own in settings)
    return {"asked": asked, "preset": chosen, "packs": packs, "needs_proof": needs_proof, **data["presets"][chosen]}


def author(name: str, config: Config) -> Json:
    """A participant, a bare model's name, or `human`."""
    if name.lower() == "human":
        return {"name": "human", "family": "human", "model": None}
    try:
        member = roster.participant(name, config)
    except FusionError:
        if ":" in name or not re.search(r"\d", name) or models.family(name) == models.UNKNOWN:
            raise
        return {"name": name, "family": models.family(name), "model": name}
    return {"name": name, "family": member.family, "model": member.model}


def wrote(member: Participant, writer: Json | None) -> bool:
    return writer is not None and models.may_be_one(member, writer["name"], writer["family"], writer["model"])


def without_author(members: list[Participant], writer: Json | None) -> list[Participant]:
    others = [member for member in members if not wrote(member, writer)]
    if writer and not others:
        note(f"{writer['name']} wrote this, but nobody else is here to look at it. That is no second opinion.")
        return members
    if len(others) < len(members):
        note(f"Not seating {listed(m.name for m in members if m not in others)}: that model wrote the work.")
    return [
        replace(member, backup=None) if member.backup and wrote(member.backup, writer) else member for member in others
    ]
