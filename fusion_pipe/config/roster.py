"""From the names that users type to participants, and who sits when none is named."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from fusion_pipe.config import Config, overlaid
from fusion_pipe.config.schema import PanelMember, ParticipantSettings
from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.model import HOST, Options, Participant
from fusion_pipe.providers import CONFIGURED, PROVIDERS, lockouts, names, provider
from fusion_pipe.run.status import Member
from fusion_pipe.util.text import listed, note

MAX_ROSTER = 256
_ALIASES = {"deepseek": "opencode"}
_NAME = re.compile(r"(?P<kind>[^:@#]+)(?::(?P<model>.+?))?(?:@(?P<effort>[A-Za-z]+))?(?:#\d+)?", re.S)


def participant(name: str, config: Config, options: Options | None = None, is_backup: bool = False) -> Participant:
    """`options` are a panel's for this member, or what a run has pinned."""
    typed, named_model, named_effort = _parts(name, config)
    configured = config.participants.get(typed) or ParticipantSettings()
    own = overlaid(configured, overlaid(Options(), options or Options()))
    kind = next(iter(own.kinds), _ALIASES.get(typed, typed))
    model = options.model if isinstance(options, Member) and options.answered else _model(typed, named_model, config)
    effort = _effort(typed, kind, named_effort or own.effort)
    if not (model or provider(kind).family or kind in ("command", "acp")):
        raise FusionError(f"'{name}' needs a model. Write {typed}:MODEL.")
    is_compound = names.is_compound(model or "") if own.compound is None else own.compound
    member = Participant(
        name,
        kind,
        _family(own.family, kind, model, is_compound),
        model,
        effort,
        # A backup has none of its own, so that two cannot name each other without end.
        backup=participant(own.backup, config, is_backup=True) if own.backup and not is_backup else None,
        command=_command(name, own, model, effort),
        url=own.url,
        key_env=own.key_env,
        timeout=own.timeout,
        context=own.context,
        max_tokens=own.max_tokens,
        max_tokens_field=own.max_tokens_field,
        roles=tuple(own.roles),
        compound=is_compound,
        scripted=own.scripted,
    )
    return replace(member, quota=own.quota or provider(kind).quota(member) or typed)


def _parts(name: str, config: Config) -> tuple[str, str | None, str | None]:
    parts = _NAME.fullmatch(name)
    if not parts or re.search(r"[\x00-\x1f]|:-", name):
        raise FusionError(f"'{name}' is not a participant. Write KIND[:MODEL][@EFFORT], such as codex@high.")
    if parts["kind"] == HOST:
        raise FusionError("`self` is the host, and can never be called. Name a CLI, such as claude.")
    known = {*PROVIDERS, *_ALIASES}.difference(CONFIGURED).union(config.participants)
    if parts["kind"] not in known:
        raise unknown("participant", parts["kind"], known)
    return parts["kind"], parts["model"], parts["effort"]


def _model(typed: str, named: str | None, config: Config) -> str | None:
    model = named or os.environ.get(f"FUSION_MODEL_{typed.upper().replace('-', '_')}") or config.models.get(typed)
    if typed in config.participants:
        return model or config.participants[typed].model
    if typed in _ALIASES and model and "/" not in model:
        return f"{typed}/{model}"
    if typed == "local" and model and re.match(r"[.~/]|[^/]+$", model) and os.path.isdir(os.path.expanduser(model)):
        return os.path.abspath(os.path.expanduser(model))
    return model or provider(_ALIASES.get(typed, typed)).default_model()


def _effort(typed: str, kind: str, effort: str | None) -> str | None:
    if effort and kind != "command" and effort.lower() not in provider(kind).efforts:
        raise unknown(f"effort for {typed}", effort.lower(), provider(kind).efforts)
    return effort and effort.lower()


def _family(configured: str | None, kind: str, model: str | None, is_compound: bool) -> str:
    if configured:
        return configured.lower()
    if is_compound:
        return names.UNKNOWN
    # A name that tells nothing, such as `gemini:pro`, must not pass for a second family beside its CLI's own.
    told = names.family(model or "")
    return told if told != names.UNKNOWN else provider(kind).family or told


def _command(name: str, own: ParticipantSettings, model: str | None, effort: str | None) -> tuple[str, ...]:
    command = own.command or own.acp
    for slot, value, form in (("{model}", model, ":MODEL"), ("{effort}", effort, "@EFFORT")):
        has_slot = any(slot in word for word in command)
        if has_slot and not value:
            raise FusionError(f"the command of '{name}' has {slot}. Write {name}{form}.")
        if value and not has_slot and own.command and (slot == "{effort}" or f":{value}" in name):
            raise FusionError(f"'{name}' would ignore '{value}'. Put {slot} in its command.")
        command = [word.replace(slot, value or "") for word in command]
    return tuple(command)


def choose(named: list[str], panel: str | None, config: Config) -> list[Participant]:
    """The arguments, else the panel, else FUSION_ROSTER, else the configuration, else the CLIs found logged in."""
    configured, of_panel = _configured(config), _panel(panel, config)
    if not (chosen := _members(named) or of_panel):
        able = _without_lockouts(usual(config))
        is_panel_of_one = len(configured) == 1 and not _listed_roster(config)
        if is_panel_of_one or len(able) > 1:
            return able
        note(f"{able[0].name} is alone, so it is seated twice to check its own work. Name it to call it once.")
        return sampled(able, 2)
    if configured and sorted(member.name for member in chosen) != sorted(member.name for member in configured):
        note(f"This roster differs from the configured one ({listed(member.name for member in configured)}).")
    return seated(chosen, config)


def usual(config: Config) -> list[Participant]:
    """Who would sit if nobody is named and nobody is locked out."""
    return seated(_configured(config) or _members(_detect()), config)


def _configured(config: Config) -> list[PanelMember]:
    return _members(_listed_roster(config)) or _panel(config.panel, config)


def _listed_roster(config: Config) -> list[str]:
    return os.environ.get("FUSION_ROSTER", "").replace(",", " ").split() or config.roster


def _without_lockouts(members: list[Participant]) -> list[Participant]:
    """A member with a backup keeps its seat."""
    reasons = {member.name: lockouts.current(member) for member in members if not member.backup}
    said = [f"{name} is not seated: {why}. Name it to call it anyway." for name, why in reasons.items() if why]
    if not (able := [member for member in members if not reasons.get(member.name)]):
        raise FusionError(" ".join(said), reason="quota")
    for line in said:
        note(line)
    return able


def panel_name(named: list[str], panel: str | None, config: Config) -> str | None:
    """The panel whose judge and template go with the roster that `choose` gives."""
    return panel or (None if named or os.environ.get("FUSION_ROSTER") else config.panel)


def seated(chosen: list[PanelMember], config: Config) -> list[Participant]:
    if len(chosen) > MAX_ROSTER:
        raise FusionError(f"a roster holds at most {MAX_ROSTER} participants. Name fewer.")
    numbered = _numbered([member.name for member in chosen])
    members = [participant(name, config, options) for name, options in zip(numbered, chosen, strict=True)]
    backups = [member.backup.name for member in members if member.backup]
    if doubled := [name for name in backups if name in numbered or backups.count(name) > 1]:
        raise FusionError(f"{doubled[0]} could end up checking its own work. Give each member a backup of its own.")
    return members


def pinned(roster: dict[str, Member], config: Config, only: list[str] | None = None) -> list[Participant]:
    """A run's own roster, a part of it, or further samples of it. Whoever has answered keeps that model."""
    wanted = _numbered(only) if only else list(roster)
    if strangers := [name for name in wanted if name not in roster and name.partition("#")[0] not in roster]:
        raise FusionError(f"this run's roster is {listed(roster, 9)}. For {listed(strangers)}, start a new run.")
    pins = {name: roster.get(name) or replace(roster[name.partition("#")[0]], backup=None) for name in wanted}
    return [participant(name, config, pin) for name, pin in pins.items()]


def sampled(members: list[Participant], count: int) -> list[Participant]:
    """With further samples of them, until there are `count`."""
    seats = [members[index % len(members)] for index in range(max(count, len(members)))]
    renamed = zip(seats, _numbered([member.name for member in seats]), strict=True)
    return [member if member.name == name else replace(member, name=name, backup=None) for member, name in renamed]


def _members(named: list[str]) -> list[PanelMember]:
    return [PanelMember(name=name) for name in named]


def _panel(panel: str | None, config: Config) -> list[PanelMember]:
    if panel and panel not in config.panels:
        raise unknown("panel", panel, config.panels)
    return config.panels[panel].members if panel else []


def _numbered(named: list[str]) -> list[str]:
    """A name given twice means two fresh samples: `claude`, `claude#2`."""
    taken: dict[str, None] = {}
    last_number: dict[str, int] = {}
    for name in named:
        base = name.partition("#")[0]
        while name in taken:
            last_number[base] = last_number.get(base, 1) + 1
            name = f"{base}#{last_number[base]}"
        taken[name] = None
    return list(taken)


def _detect() -> list[str]:
    with ThreadPoolExecutor() as pool:
        found = [name for name in pool.map(_default_seat, PROVIDERS) if name]
    if not found:
        raise FusionError(
            "no model CLI is logged in. See `fusion-pipe doctor`, or name the participants.", reason="auth"
        )
    return found


def _default_seat(kind: str) -> str | None:
    """A CLI that could read the home folder on this machine sits only where the user names it."""
    cli = provider(kind).cli
    try:
        if not (cli and shutil.which(cli.program) and cli.account()) or provider(kind).why_unconfined():
            return None
        return cli.seat() if cli.seat else kind
    except FusionError as error:
        note(f"{kind} is not seated: {error}")
        return None
