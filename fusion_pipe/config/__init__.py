"""The configuration: packaged defaults, the user's file, the repo's file as far as it is trusted, the environment."""

import os
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from fusion_pipe.config import schema
from fusion_pipe.config.schema import Config as Config
from fusion_pipe.config.schema import PanelMember, PanelSettings
from fusion_pipe.errors import FusionError
from fusion_pipe.model import Budget
from fusion_pipe.util import files, redact
from fusion_pipe.util.text import listed, note

REPO_FILE = "fusion.yaml"
MAX_BYTES = 100_000
# What a stranger's repo may seat: no provider, download or argument of its own choosing, and no crowd.
_HARMLESS_MEMBER = re.compile(r"(claude|codex)(:\w[\w.-]*)?(@[a-z]+)?|deepseek")
_MAX_UNTRUSTED_MEMBERS = 4


def user_file() -> Path:
    named = os.environ.get("FUSION_CONFIG")
    return Path(named).expanduser() if named else files.user_dir("XDG_CONFIG_HOME", ".config") / "fusion/config.yaml"


def load(repo: Path | None, timeout: str | None = None) -> Config:
    config = _of_files(repo)
    if for_repo := config.repos.get(str(repo)):
        config.checks = for_repo.checks or config.checks
    redact.key_variables.update(own.key_env for own in config.participants.values() if own.key_env)
    for where, value in (("FUSION_TIMEOUT", os.environ.get("FUSION_TIMEOUT")), ("--timeout", timeout)):
        if value:
            config._forced_timeout = schema.convert(value, float, where)
    return config


def _of_files(repo: Path | None) -> Config:
    config, own = _read(Path(__file__).with_name("defaults.yaml")), user_file()
    if os.environ.get("FUSION_CONFIG") or own.exists():
        config = _merged(config, _read(own))
    content = repo_file(repo) if repo else None
    if repo and content is not None and not (own.exists() and own.samefile(repo / REPO_FILE)):
        layer = schema.parse(content, repo / REPO_FILE)
        layer = layer if is_trusted(repo) else _harmless(layer, config)
        config = _merged(config, layer)
        config._longest_timeout = layer.timeout or config._longest_timeout
    return config


def repo_file(repo: Path) -> bytes | None:
    path = repo / REPO_FILE
    if path.is_symlink() and not path.resolve().is_relative_to(repo):
        raise FusionError(f"{path} is a link that leads outside the repo. Replace it with a file.")
    return files.read_input(path, MAX_BYTES) if path.is_file() else None


def trust_file(repo: Path) -> Path:
    return files.state_dir() / "trust" / files.sha256(str(repo))


def is_trusted(repo: Path) -> bool:
    return trust_file(repo).exists() and trust_file(repo).read_text() == files.sha256(repo_file(repo) or b"")


def overlaid[Settings: Struct](under: Settings, over: Struct) -> Settings:
    """`under`, with whatever `over` sets of the same keys."""
    changes = {}
    for key, value in asdict(over).items():
        if value and key in under.__struct_fields__:
            old = getattr(under, key)
            is_record, is_mapping = isinstance(value, Struct), isinstance(value, dict)
            changes[key] = overlaid(old, value) if is_record else old | value if is_mapping else value
    return replace(under, **changes)


def _read(path: Path) -> Config:
    return schema.parse(files.read_input(path, MAX_BYTES), path.absolute())


def _merged(config: Config, layer: Config) -> Config:
    if layer.roster or layer.panel:  # two ways to say one thing
        config = replace(config, roster=[], panel=None)
    return overlaid(config, layer)


def _harmless(layer: Config, own: Config) -> Config:
    """The part of an untrusted file that only picks among the user's participants or tightens a limit."""
    panels = {name: panel for name, panel in layer.panels.items() if name not in own.panels and _only_picks(panel, own)}
    caps = {
        cap: most for cap, most in asdict(layer.budget).items() if most and most <= (getattr(own.budget, cap) or most)
    }
    kept = Config(panels=panels, budget=Budget(**caps))
    if _are_familiar(layer.roster, own):
        kept.roster = layer.roster
    if layer.panel in (*own.panels, *panels):
        kept.panel = layer.panel
    if layer.timeout <= own.timeout:
        kept.timeout = layer.timeout
    if layer.secrets in ("block", own.secrets):
        kept.secrets = layer.secrets
    if ignored := sorted(key for key, value in asdict(layer).items() if getattr(kept, key) != value):
        note(f"{REPO_FILE} is not trusted; ignoring its {listed(ignored, 9)}. If it is yours: fusion-pipe trust")
    return kept


def _only_picks(panel: PanelSettings, own: Config) -> bool:
    has_options = any(member != PanelMember(name=member.name) for member in panel.members)
    names_a_file = not re.fullmatch(r"[\w-]+", panel.template or "default")
    members = [member.name for member in panel.members]
    return (
        not (has_options or names_a_file)
        and _are_familiar(members, own)
        and _are_familiar([panel.judge or "claude"], own)
    )


def _are_familiar(names: list[str], own: Config) -> bool:
    known = {
        *own.participants,
        *own.roster,
        *(member.name for panel in own.panels.values() for member in panel.members),
    }
    return len(names) <= _MAX_UNTRUSTED_MEMBERS and all(
        name in known or _HARMLESS_MEMBER.fullmatch(name) for name in names
    )
