"""Who answers, who judges, and by which template."""

from dataclasses import dataclass
from pathlib import Path

from fusion_pipe import config, prompts
from fusion_pipe.config import Config, roster
from fusion_pipe.config.schema import PanelSettings
from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.model import Participant
from fusion_pipe.util import files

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


@dataclass(frozen=True)
class Choices:
    """What a caller sets in place of the panel's own."""

    judge: str | None = None
    template: str | None = None
    quorum: int | None = None
    grace: float | None = None
    web_search: bool = False


def choose(settings: Config, names: list[str], name: str | None, choices: Choices) -> Panel:
    return seated(settings, roster.panel_name(names, name, settings), roster.choose(names, name, settings), choices)


def seated(settings: Config, name: str | None, members: list[Participant], choices: Choices) -> Panel:
    own = settings.panels.get(name or "") or PanelSettings([])
    own_quorum = own.quorum if (own.quorum or 0) <= len(members) else None
    named = choices.judge or own.judge
    judge = next((member for member in members if named in (None, member.name)), None)
    return Panel(
        name,
        members,
        judge or roster.participant(named or "", settings),
        template(choices.template or own.template or "default"),
        quorum=own_quorum if choices.quorum is None else choices.quorum,
        grace=next(grace for grace in (choices.grace, own.grace, GRACE) if grace is not None),
        web_search=choices.web_search,
        any_judge=not named,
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
