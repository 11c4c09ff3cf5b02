"""How hard a review is, from its preset and packs; and who may not sit because they wrote the work."""

import re
from pathlib import Path

import msgspec
import yaml
from msgspec import Struct
from msgspec.structs import replace

from fusion_pipe import prompts
from fusion_pipe.config import Config, roster
from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.model import Participant
from fusion_pipe.providers import names
from fusion_pipe.review.records import Review
from fusion_pipe.run.status import Author
from fusion_pipe.util.text import listed, note


class Preset(Struct):
    reviewers: int
    role: str


class Rule(Struct):
    preset: str
    paths: str | None = None
    more_files_than: int | None = None
    no_diff: bool = False

    def fits(self, paths: list[str], is_diff: bool) -> bool:
        if self.paths:
            return any(re.search(self.paths, path, re.I) for path in paths)
        return not is_diff if self.no_diff else len(paths) > (self.more_files_than or 0)


class Presets(Struct):
    presets: dict[str, Preset]
    aliases: dict[str, str]
    always: list[Rule]
    adaptive: list[Rule]


class Pack(Struct):
    preset: str
    proof: str
    prompt: str


def pack(name: str) -> Pack:
    known = {path.stem: path for path in (prompts.SKILL_DIR / "prompts/packs").glob("*.md")}
    if name not in known:
        raise unknown("pack", name, known)
    _, settings, text = known[name].read_text("utf-8").split("---\n", 2)
    return msgspec.convert(yaml.safe_load(settings) | {"prompt": text.strip()}, Pack)


def level(preset: str | None, pack_names: list[str], paths: list[str], is_diff: bool) -> Review:
    """A review with the highest preset that the user, a pack or a path calls for."""
    table = msgspec.convert(yaml.safe_load(Path(__file__).with_name("presets.yaml").read_text()), Presets)
    order, asked = list(table.presets), (preset or "adaptive").lower()
    if asked not in (known := (*order, *table.aliases, "adaptive")):
        raise unknown("preset", asked, known)
    if asked == "adaptive":
        named, rules = order[0], table.always + table.adaptive
    else:
        named, rules = table.aliases.get(asked, asked), table.always
    packs = [pack(name) for name in pack_names]
    wanted = [named, *(rule.preset for rule in rules if rule.fits(paths, is_diff)), *(one.preset for one in packs)]
    chosen = max(wanted, key=order.index)
    return Review(
        asked=asked,
        preset=chosen,
        reviewers=table.presets[chosen].reviewers,
        role=table.presets[chosen].role,
        packs=pack_names,
        needs_proof=is_diff and any(one.proof == "required" for one in packs),
    )


def author_named(name: str, config: Config) -> Author:
    """A participant, a bare model's name, or `human`."""
    if name.lower() == "human":
        return Author("human", "human")
    try:
        member = roster.participant(name, config)
    except FusionError:
        if ":" in name or not re.search(r"\d", name) or names.family(name) == names.UNKNOWN:
            raise
        return Author(name, names.family(name), name)
    return Author(name, member.family, member.model)


def without_author(members: list[Participant], author: Author | None) -> list[Participant]:
    if not author:
        return members

    def wrote(member: Participant | None) -> bool:
        return member is not None and names.may_be_one(member, author.name, author.family, author.model)

    others = [member for member in members if not wrote(member)]
    if not others:
        note(f"{author.name} wrote this, but nobody else is here to look at it. That is no second opinion.")
        return members
    if len(others) < len(members):
        note(f"Not seating {listed(member.name for member in members if wrote(member))}: that model wrote the work.")
    return [replace(member, backup=None) if wrote(member.backup) else member for member in others]
