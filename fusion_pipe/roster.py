"""From the names that users type to participants, and who sits when none is named."""

import os
import re
from dataclasses import replace

from fusion_pipe import models
from fusion_pipe.calls import Participant
from fusion_pipe.config import Config
from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.files import Json
from fusion_pipe.providers import PROVIDERS, provider
from fusion_pipe.text import listed, note

MAX_ROSTER = 32
_ALIASES = {"deepseek": "opencode"}
_NAME = re.compile(r"(?P<kind>[^:@#]+)(?::(?P<model>.+?))?(?:@(?P<effort>[A-Za-z]+))?(?:#\d+)?", re.S)


def participant(name: str, config: Config) -> Participant:
    parts = _NAME.fullmatch(name)
    if not parts or re.search(r"[\x00-\x1f]|:-", name):
        raise FusionError(f"'{name}' is not a participant. Write KIND[:MODEL][@EFFORT], such as codex@high.")
    kind, effort = parts["kind"], parts["effort"] and parts["effort"].lower()
    if kind == "self":
        raise FusionError("`self` is the host, and can never be called. Name a CLI, such as claude.")
    model = (
        parts["model"] or os.environ.get(f"FUSION_MODEL_{kind.upper().replace('-', '_')}") or config.models.get(kind)
    )
    if kind in config.participants:
        return _configured(name, config.participants[kind], model, effort)
    built_in = {*PROVIDERS, *_ALIASES} - {"command"}
    if kind not in built_in:
        raise unknown("participant", kind, {*built_in, *config.participants})
    if kind in _ALIASES and model and "/" not in model:
        model = f"{kind}/{model}"
    kind = _ALIASES.get(kind, kind)
    module = provider(kind)
    if effort and effort not in module.EFFORTS:
        raise unknown(f"effort for {kind}", effort, module.EFFORTS)
    model = model or module.default_model()
    if kind == "local" and model and re.match(r"[.~/]|[^/]+$", model) and os.path.isdir(os.path.expanduser(model)):
        model = os.path.abspath(os.path.expanduser(model))
    family = models.family(model) if model else module.FAMILY
    if family is None:
        raise FusionError(f"'{name}' needs a model. Write {kind}:MODEL.")
    return Participant(name, kind, family, model, effort)


def _configured(name: str, entry: Json, model: str | None, effort: str | None) -> Participant:
    if "command" not in entry:
        raise FusionError(f"'{name}' has a `url`, which this release cannot call. Give it a `command`.")
    model, command = model or entry.get("model"), entry["command"]
    for slot, value, form in (("{model}", model, ":MODEL"), ("{effort}", effort, "@EFFORT")):
        wanted = any(slot in word for word in command)
        if wanted and not value:
            raise FusionError(f"the command of '{name}' has {slot}. Write {name}{form}.")
        if value and not wanted and form[0] + value in name:
            raise FusionError(f"'{name}' would ignore '{value}'. Put {slot} in its command.")
        command = [word.replace(slot, value or "") for word in command]
    family = entry.get("family", "").lower() or models.family(model or "")
    return Participant(name, "command", family, model, effort, tuple(command))


def choose(names: list[str], panel: str | None, config: Config) -> list[Participant]:
    """The arguments, else the panel, else FUSION_ROSTER, else the configuration, else the CLIs found logged in."""
    usual = os.environ.get("FUSION_ROSTER", "").replace(",", " ").split()
    usual = usual or config.roster or _members(config.panel, config)
    chosen = names or _members(panel, config) or usual or _detect()
    if len(chosen) > MAX_ROSTER:
        raise FusionError(f"a roster holds at most {MAX_ROSTER} participants. Name fewer.")
    if usual and sorted(chosen) != sorted(usual):
        note(f"This roster differs from the configured one ({listed(usual)}).")
    return [participant(name, config) for name in _numbered(chosen)]


def pinned(roster: Json, config: Config, only: list[str] | None = None) -> list[Participant]:
    """A run's own roster, or a part of it. Whoever has answered keeps the model that answered."""
    names = _numbered(only) if only else list(roster)
    if strangers := [name for name in names if name not in roster]:
        raise FusionError(f"this run's roster is {listed(roster, 9)}. For {listed(strangers)}, start a new run.")
    members = []
    for name in names:
        member, pin = participant(name, config), roster[name]
        if pin["answered"] and pin["model"] != member.model:
            kind = re.split("[:@#]", name)[0]
            again = kind + (f":{pin['model']}" if pin["model"] else "") + (f"@{member.effort}" if member.effort else "")
            member = replace(participant(again, config), name=name, model=pin["model"], family=pin["family"])
        members.append(member)
    return members


def _members(panel: str | None, config: Config) -> list[str]:
    if panel and panel not in config.panels:
        raise unknown("panel", panel, config.panels)
    return list(config.panels[panel]["members"]) if panel else []


def _numbered(names: list[str]) -> list[str]:
    """A name given twice means two fresh samples: `claude`, `claude#2`."""
    numbered: list[str] = []
    for name in names:
        samples = (name, *(f"{name.partition('#')[0]}#{number}" for number in range(2, len(names) + 2)))
        numbered.append(next(sample for sample in samples if sample not in numbered))
    return numbered


def _detect() -> list[str]:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as pool:
        found = [name for name in pool.map(lambda kind: provider(kind).detect(), PROVIDERS) if name]
    if not found:
        raise FusionError("no model CLI is logged in. Log in to claude, codex or opencode, or name the participants.")
    return found * 2 if len(found) == 1 else found
