"""The configuration: packaged defaults, the user's file, the repo's file as far as it is trusted, the environment."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import listed, note
from fusion_pipe.settings.config_file import number, parse

REPO_FILE = "fusion.yaml"
MAX_BYTES = 100_000
# What a stranger's repo may seat: no provider, download or argument of its own choosing, and no crowd.
_HARMLESS_MEMBER = re.compile(r"(claude|codex)(:\w[\w.-]*)?(@[a-z]+)?|deepseek")
_MAX_UNTRUSTED_MEMBERS = 4


@dataclass
class Config:
    timeout: float
    secrets: str
    budget: Json
    timeout_binds: bool = False  # it also overrides a participant's own
    timeout_cap: float = float("inf")  # the repo's, on a participant's own
    roster: list[str] = field(default_factory=list)
    panel: str | None = None
    carry: list[str] = field(default_factory=list)
    models: dict[str, str] = field(default_factory=dict)
    participants: dict[str, Json] = field(default_factory=dict)
    panels: dict[str, Json] = field(default_factory=dict)
    checks: dict[str, Json] = field(default_factory=dict)
    sandbox: Json = field(default_factory=dict)


def user_file() -> Path:
    named = os.environ.get("FUSION_CONFIG")
    return Path(named).expanduser() if named else files.user_dir("XDG_CONFIG_HOME", ".config") / "fusion/config.yaml"


def load(repo: Path | None, timeout: str | None = None) -> Config:
    merged, own, named = _read(Path(__file__).with_name("defaults.yaml")), user_file(), os.environ.get("FUSION_CONFIG")
    if named or own.exists():
        _merge(merged, _read(own))
    if repo and (content := repo_file(repo)) is not None and not (named and own.samefile(repo / REPO_FILE)):
        layer = parse(content, repo / REPO_FILE)
        layer = layer if is_trusted(repo, content) else _harmless(layer, merged)
        _merge(merged, layer | ({"timeout_cap": layer["timeout"]} if "timeout" in layer else {}))
    for where, value in (("FUSION_TIMEOUT", os.environ.get("FUSION_TIMEOUT")), ("--timeout", timeout)):
        if value:
            merged |= {"timeout": number(value, where), "timeout_binds": True}
    return Config(**merged)


def repo_file(repo: Path) -> bytes | None:
    path = repo / REPO_FILE
    if path.is_symlink() and not path.resolve().is_relative_to(repo):
        raise FusionError(f"{path} is a link that leads outside the repo. Replace it with a file.")
    return files.read_input(path, MAX_BYTES) if path.is_file() else None


def trust_file(repo: Path) -> Path:
    return files.state_dir() / "trust" / files.sha256(str(repo))


def is_trusted(repo: Path, content: bytes) -> bool:
    return trust_file(repo).exists() and trust_file(repo).read_text() == files.sha256(content)


def _read(path: Path) -> Json:
    return parse(files.read_input(path, MAX_BYTES), path.absolute())


def _merge(merged: Json, layer: Json) -> None:
    if "roster" in layer or "panel" in layer:  # two ways to say one thing
        merged |= {"roster": [], "panel": None}
    for key, value in layer.items():
        merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value


def _harmless(layer: Json, own: Json) -> Json:
    """The part of an untrusted file that only picks among the user's participants or tightens a limit."""
    panels = own.get("panels", {})
    known = {
        *own.get("participants", ()),
        *own.get("roster", ()),
        *(m["name"] for p in panels.values() for m in p["members"]),
    }

    def safe(members: list[str]) -> bool:
        familiar = all(member in known or _HARMLESS_MEMBER.fullmatch(member) for member in members)
        return familiar and len(members) <= _MAX_UNTRUSTED_MEMBERS

    picked = {
        name: panel
        for name, panel in layer.get("panels", {}).items()
        if name not in panels
        and all(member.keys() == {"name"} for member in panel["members"])
        and safe([member["name"] for member in panel["members"]])
        and safe([panel.get("judge", "claude")])
        and re.fullmatch(r"[\w-]+", panel.get("template", "default"))
    }
    allowed = {
        "roster": safe(layer.get("roster", [])),
        "panel": layer.get("panel") in (*panels, *picked),
        "timeout": layer.get("timeout", 0) <= own["timeout"],
        "secrets": layer.get("secrets") in ("block", own["secrets"]),
    }
    kept = {key: value for key, value in layer.items() if allowed.get(key)} | {"panels": picked}
    kept["budget"] = {
        cap: most for cap, most in layer.get("budget", {}).items() if most <= own["budget"].get(cap, most)
    }
    if ignored := [key for key, value in layer.items() if value and kept.get(key) != value]:
        note(f"{REPO_FILE} is not trusted; ignoring its {listed(ignored, 9)}. If it is yours: fusion-pipe trust")
    return kept
