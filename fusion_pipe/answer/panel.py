"""Who answers, who judges, and by which template."""

import os
from dataclasses import dataclass
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError, unknown
from fusion_pipe.base.files import Json
from fusion_pipe.calling.calls import Participant
from fusion_pipe.play import prompts
from fusion_pipe.settings import config, roster
from fusion_pipe.settings.config import Config

GRACE = 5.0


@dataclass(frozen=True)
class Template:
    name: str
    text: str


@dataclass(frozen=True)
class Panel:
    name: str | None
    members: list[Participant]
    judge: Participant
    template: Template
    quorum: int | None = None
    grace: float = GRACE
    web_search: bool = False

    def __post_init__(self) -> None:
        if self.quorum is not None and not 2 <= self.quorum <= len(self.members):
            raise FusionError(f"the quorum must be from 2 to the {len(self.members)} members, not {self.quorum}.")
        if not 0 <= self.grace < float("inf"):
            raise FusionError(f"the grace must be 0 or more seconds, not {self.grace}.")


def choose(
    settings: Config,
    names: list[str],
    name: str | None = None,
    judge: str | None = None,
    template_name: str | None = None,
    quorum: int | None = None,
    grace: float | None = None,
    web_search: bool = False,
) -> Panel:
    """What is not given is the panel's. With no judge there either, the first member judges."""
    members = roster.choose(names, name, settings)
    name = name or (None if names or os.environ.get("FUSION_ROSTER") else settings.panel)
    return seated(settings, name, members, judge, template_name, quorum, grace, web_search)


def seated(
    settings: Config,
    name: str | None,
    members: list[Participant],
    judge: str | None = None,
    template_name: str | None = None,
    quorum: int | None = None,
    grace: float | None = None,
    web_search: bool = False,
) -> Panel:
    own: Json = settings.panels.get(name or "", {})
    judge = judge or own.get("judge") or members[0].name
    return Panel(
        name,
        members,
        next((member for member in members if member.name == judge), None) or roster.participant(judge, settings),
        template(template_name or own.get("template", "default")),
        quorum if quorum is not None else own["quorum"] if 0 < own.get("quorum", 0) <= len(members) else None,
        own.get("grace", GRACE) if grace is None else grace,
        web_search,
    )


def templates() -> dict[str, Path]:
    """By name. The user's own, beside their configuration, replace the packaged ones."""
    folders = (prompts.SKILL_DIR / "prompts/judges", config.user_file().with_name("templates"))
    return {path.stem.lower(): path for folder in folders for path in sorted(folder.glob("*.[mM][dD]"))}


def template(name: str) -> Template:
    """By its name, or from a Markdown file."""
    is_path = "/" in name or name.lower().endswith(".md")
    if not (path := Path(name).expanduser() if is_path else templates().get(name.lower())):
        raise unknown("template", name, templates())
    if not (text := files.decode(files.read_input(path, config.MAX_BYTES), path).strip()):
        raise FusionError(f"{path} is empty. Write the judge's instructions in it.")
    return Template(path.stem.lower(), text)
