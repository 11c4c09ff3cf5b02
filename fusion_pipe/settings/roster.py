"""From the names that users type to participants, and who sits when none is named."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from fusion_pipe.base.errors import FusionError, unknown
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import listed, note
from fusion_pipe.calling import models
from fusion_pipe.calling.calls import Participant
from fusion_pipe.providers import CONFIGURED, PROVIDERS, provider
from fusion_pipe.settings.config import Config

MAX_ROSTER = 256
_ALIASES = {"deepseek": "opencode"}
_NAME = re.compile(r"(?P<kind>[^:@#]+)(?::(?P<model>.+?))?(?:@(?P<effort>[A-Za-z]+))?(?:#\d+)?", re.S)
_PASSED_ON = ("url", "key_env", "timeout", "context", "max_tokens", "max_tokens_field", "scripted")


def participant(name: str, config: Config, options: Json | None = None) -> Participant:
    """`options` are a panel's for this member, or what a run has pinned."""
    parts = _NAME.fullmatch(name)
    if not parts or re.search(r"[\x00-\x1f]|:-", name):
        raise FusionError(f"'{name}' is not a participant. Write KIND[:MODEL][@EFFORT], such as codex@high.")
    typed = parts["kind"]
    if typed == "self":
        raise FusionError("`self` is the host, and can never be called. Name a CLI, such as claude.")
    if typed not in (known := {*PROVIDERS, *_ALIASES} - {*CONFIGURED} | {*config.participants}):
        raise unknown("participant", typed, known)
    options = options or {}
    entry = config.participants.get(typed, {}) | options
    kind = next((key for key in CONFIGURED if key in entry), _ALIASES.get(typed, typed))
    module, effort = provider(kind), (parts["effort"] or entry.get("effort") or "").lower() or None
    model = options["model"] if "model" in options else _model(typed, parts["model"], entry, config)
    if effort and kind != "command" and effort not in module.efforts:
        raise unknown(f"effort for {typed}", effort, module.efforts)
    if not (model or module.family or kind in ("command", "acp")):
        raise FusionError(f"'{name}' needs a model. Write {typed}:MODEL.")
    compound = entry.get("compound", models.is_compound(model or ""))
    # A name that tells nothing, such as `gemini:pro`, must not pass for a second family beside its CLI's own.
    told = models.family(model or "")
    family = entry.get("family", "").lower() or (told if told != models.UNKNOWN else module.family or told)
    member = Participant(
        name,
        kind,
        models.UNKNOWN if compound and "family" not in entry else family,
        model,
        effort,
        command=_command(name, entry, model, effort),
        roles=tuple(entry.get("roles", ())),
        compound=compound,
        **{key: entry[key] for key in _PASSED_ON if key in entry},
    )
    # A backup has none of its own, so that two cannot name each other without end.
    backup = participant(entry["backup"], config, {"backup": None}) if entry.get("backup") else None
    return replace(member, quota=entry.get("quota") or module.quota(member) or typed, backup=backup)


def _model(typed: str, named: str | None, entry: Json, config: Config) -> str | None:
    model = named or os.environ.get(f"FUSION_MODEL_{typed.upper().replace('-', '_')}") or config.models.get(typed)
    if typed in config.participants:
        return model or entry.get("model")
    if typed in _ALIASES and model and "/" not in model:
        return f"{typed}/{model}"
    if typed == "local" and model and re.match(r"[.~/]|[^/]+$", model) and os.path.isdir(os.path.expanduser(model)):
        return os.path.abspath(os.path.expanduser(model))
    return model or provider(_ALIASES.get(typed, typed)).default_model()


def _command(name: str, entry: Json, model: str | None, effort: str | None) -> tuple[str, ...]:
    command = entry.get("command") or entry.get("acp") or []
    for slot, value, form in (("{model}", model, ":MODEL"), ("{effort}", effort, "@EFFORT")):
        wanted = any(slot in word for word in command)
        if wanted and not value:
            raise FusionError(f"the command of '{name}' has {slot}. Write {name}{form}.")
        if value and not wanted and "command" in entry and (slot == "{effort}" or f":{value}" in name):
            raise FusionError(f"'{name}' would ignore '{value}'. Put {slot} in its command.")
        command = [word.replace(slot, value or "") for word in command]
    return tuple(command)


def choose(names: list[str], panel: str | None, config: Config) -> list[Participant]:
    """The arguments, else the panel, else FUSION_ROSTER, else the configuration, else the CLIs found logged in."""
    usual = _entries(os.environ.get("FUSION_ROSTER", "").replace(",", " ").split() or config.roster)
    usual = usual or _panel(config.panel, config)
    named = _panel(panel, config)
    chosen = _entries(names) or named or usual or _entries(_detect())
    if usual and sorted(entry["name"] for entry in chosen) != sorted(entry["name"] for entry in usual):
        note(f"This roster differs from the configured one ({listed(entry['name'] for entry in usual)}).")
    return seated(chosen, config)


def seated(entries: list[Json], config: Config) -> list[Participant]:
    if len(entries) > MAX_ROSTER:
        raise FusionError(f"a roster holds at most {MAX_ROSTER} participants. Name fewer.")
    names = _numbered([entry["name"] for entry in entries])
    members = [participant(name, config, entry) for name, entry in zip(names, entries, strict=True)]
    backups = [member.backup.name for member in members if member.backup]
    if doubled := [name for name in backups if name in names or backups.count(name) > 1]:
        raise FusionError(f"{doubled[0]} could end up checking its own work. Give each member a backup of its own.")
    return members


def pinned(roster: Json, config: Config, only: list[str] | None = None) -> list[Participant]:
    """A run's own roster, a part of it, or further samples of it. Whoever has answered keeps that model."""
    names = _numbered(only) if only else list(roster)
    if strangers := [name for name in names if name not in roster and name.partition("#")[0] not in roster]:
        raise FusionError(f"this run's roster is {listed(roster, 9)}. For {listed(strangers)}, start a new run.")
    members = []
    for name in names:
        pin = roster.get(name) or roster[name.partition("#")[0]]
        keys = ("effort", "timeout", "max_tokens", "context", *(["backup"] if name in roster else []))
        options = {key: pin[key] for key in keys if pin.get(key)}
        members.append(participant(name, config, options | ({"model": pin["model"]} if pin["answered"] else {})))
    return members


def sampled(members: list[Participant], count: int) -> list[Participant]:
    """With further samples of them, until there are `count`."""
    seats = [members[index % len(members)] for index in range(max(count, len(members)))]
    names = _numbered([member.name for member in seats])
    return [
        member if member.name == name else replace(member, name=name, backup=None)
        for member, name in zip(seats, names, strict=True)
    ]


def _entries(names: list[str]) -> list[Json]:
    return [{"name": name} for name in names]


def _panel(panel: str | None, config: Config) -> list[Json]:
    if panel and panel not in config.panels:
        raise unknown("panel", panel, config.panels)
    return list(config.panels[panel]["members"]) if panel else []


def _numbered(names: list[str]) -> list[str]:
    """A name given twice means two fresh samples: `claude`, `claude#2`."""
    numbered, free = dict[str, None](), dict[str, Iterator[str]]()
    for name in names:
        base = name.partition("#")[0]
        free[base] = free.get(base) or (f"{base}#{number}" for number in range(2, 2 * len(names) + 2))
        samples = chain([name], free[base])
        numbered[next(sample for sample in samples if sample not in numbered)] = None
    return list(numbered)


def _detect() -> list[str]:
    from concurrent.futures import ThreadPoolExecutor

    clis = {kind: cli for kind in PROVIDERS if (cli := provider(kind).cli) and shutil.which(cli.program)}
    with ThreadPoolExecutor() as pool:
        seats = pool.map(lambda kind, cli: cli.account() and (cli.seat() if cli.seat else kind), clis, clis.values())
    if not (found := [name for name in seats if name]):
        raise FusionError("no model CLI is logged in. See `fusion-pipe doctor`, or name the participants.")
    return found * 2 if len(found) == 1 else found
