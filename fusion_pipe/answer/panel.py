"""Who answers, who judges, and by which template."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    any_judge: bool = False  # nobody named one, so it is the first member that answers

    def __post_init__(self) -> None:
        if self.quorum is not None and not 2 <= self.quorum <= len(self.members):
            raise FusionError(f"the quorum must be from 2 to the {len(self.members)} members, not {self.quorum}.")
        if not 0 <= self.grace < float("inf"):
            raise FusionError(f"the grace must be 0 or more seconds, not {self.grace}.")


def choose(settings: Config, names: list[str], name: str | None, **options: Any) -> Panel:
    members = roster.choose(names, name, settings)
    return seated(
        settings, name or (None if names or os.environ.get("FUSION_ROSTER") else settings.panel), members, **options
    )


def seated(settings: Config, name: str | None, members: list[Participant], **options: Any) -> Panel:
    """An option that is None, or not given, is the named panel's."""
    own: Json = dict(settings.panels.get(name or "", {}))
    if own.get("quorum", 0) > len(members):
        del own["quorum"]
    own |= {key: value for key, value in options.items() if value is not None}
    judge = own.get("judge") or members[0].name
    return Panel(
        name,
        members,
        next((member for member in members if member.name == judge), None) or roster.participant(judge, settings),
        template(os.fspath(own.get("template", "default"))),
        any_judge="judge" not in own,
        **{key: own[key] for key in ("quorum", "grace", "web_search") if key in own},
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
