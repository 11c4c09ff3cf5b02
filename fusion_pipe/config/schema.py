"""What a configuration file may hold, and reading one so that an error says exactly what is wrong with it."""

import math
import os
import re
from functools import lru_cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml
from msgspec import Struct, field

from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.model import ROLES, Budget, Options, Participant
from fusion_pipe.providers import CONFIGURED, PROVIDERS
from fusion_pipe.util import files

_RESERVED = {*PROVIDERS, "deepseek", "self"} - {*CONFIGURED}
_BLANK: tuple[object, ...] = ("", "~", "null", [])


class Matching(Struct, frozen=True):
    """A rule for a text."""

    pattern: str
    must_be: str


Url = Annotated[str, Matching(r"(?i)https?://[^\s/@]+(/\S*)?", "like http://127.0.0.1:8000/v1, with no login in it")]
Variable = Annotated[str, Matching(r"[A-Z_][A-Z0-9_]*", "the name of a variable, in capitals, and not the key itself")]
Image = Annotated[str, Matching(r"(\w[\w./:-]*@)?sha256:[0-9a-f]{64}", "pinned by its digest, as in python@sha256:…")]
Glob = Annotated[
    str,
    Matching(
        r"(?!/|(.*/)?\.\.(/|$)|[./]*$|.*([^/]\*\*|\*\*[^/])).+", "a glob inside the repo, such as **/node_modules"
    ),
]
ZeroOrMore = Annotated[float, "zero is allowed"]


class ParticipantSettings(Options, kw_only=True):
    command: list[str] = field(default_factory=list)
    acp: list[str] = field(default_factory=list)
    url: Url | None = None
    model: str | None = None
    family: str | None = None
    key_env: Variable | None = None
    quota: str | None = None
    roles: list[str] = field(default_factory=list)
    compound: bool | None = None
    scripted: bool = False
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in CONFIGURED if getattr(self, kind)]


class PanelMember(Options, kw_only=True):
    name: str


class PanelSettings(Struct):
    members: list[PanelMember]
    judge: str | None = None
    template: str | None = None
    quorum: int | None = None
    grace: ZeroOrMore | None = None
    estimate: ZeroOrMore | None = None


class Check(Struct):
    command: list[str]
    timeout: float = 600


class RepoSettings(Struct):
    checks: dict[str, Check] = field(default_factory=dict)


class SandboxSettings(Struct):
    image: Image | None = None
    read: list[str] = field(default_factory=list)
    memory_mb: int | None = None


class Config(Struct):
    """One file's settings, or those of all files together. What is empty was not set."""

    timeout: float = 0
    secrets: Literal["redact", "block"] | None = None
    budget: Budget = field(default_factory=Budget)
    roster: list[str] = field(default_factory=list)
    panel: str | None = None
    carry: list[Glob] = field(default_factory=list)
    models: dict[str, str] = field(default_factory=dict)
    participants: dict[str, ParticipantSettings] = field(default_factory=dict)
    panels: dict[str, PanelSettings] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    repos: dict[str, RepoSettings] = field(default_factory=dict)
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    # No file sets these two.
    _forced_timeout: float | None = None  # from a flag or the environment; it overrides a participant's own
    _longest_timeout: float = math.inf  # the repo's limit on a participant's own

    def timeout_for(self, participant: Participant) -> float:
        return self._forced_timeout or min(participant.timeout or self.timeout, self._longest_timeout)


class _Loader(yaml.BaseLoader):
    """Every scalar is a string, so `1.10` and `no` stay as typed. A repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is repeated", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


@lru_cache(4)  # the library reads the configuration for each fusion
def load_yaml(content: bytes, path: Path) -> Any:
    """The result is shared, and must not be changed."""
    try:
        return yaml.load(files.decode(content, path), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FusionError(f"{path}{line}: {error.problem}. Indent with spaces, and put text in quotes.") from error
    except yaml.YAMLError as error:
        raise FusionError(f"{path}: {error}") from error
    except RecursionError as error:
        raise FusionError(f"{path}: it is nested too deeply") from error


def parse(content: bytes, path: Path) -> Config:
    """Relative paths in it are taken from the file's folder, not from wherever the pipe is started."""
    loaded = load_yaml(content, path)
    try:
        config: Config = convert(loaded, Config, "")
        for name, participant in config.participants.items():
            _check_participant(name, participant)
    except FusionError as error:
        raise FusionError(f"{path}: {error}") from error
    for participant in config.participants.values():
        for argv in (participant.command, participant.acp):
            if argv and "/" in argv[0]:
                argv[0] = str(path.parent / os.path.expanduser(argv[0]))
    for panel in config.panels.values():
        if panel.template and re.search(r"(?i)/|\.md$", panel.template):
            panel.template = str(path.parent / os.path.expanduser(panel.template))
    config.repos = {str((path.parent / os.path.expanduser(repo)).resolve()): own for repo, own in config.repos.items()}
    return config


def _check_participant(name: str, participant: ParticipantSettings) -> None:
    if name.lower() in _RESERVED or re.search(r"[:@#,\s]|^-|^$", name):
        raise FusionError(f"rename the participant '{name}': it is built in, or has : @ # , or a space.")
    if len(participant.kinds) != 1:
        raise FusionError(f"participants.{name} needs `command` or `acp` or `url`, and only one.")
    known = sorted({role.folder for role in ROLES.values()})
    participant.roles = [_choice(role, known, f"participants.{name}.roles") for role in participant.roles]


def convert(value: Any, kind: Any, where: str) -> Any:
    """From YAML's strings, lists and mappings to that type. `where` is the key, for an error to name."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return convert(value, arguments[0], where)
    if origin is list:
        if not isinstance(value, list):
            raise FusionError(f"{where} must be a list, such as [first, second].")
        return [convert(item, arguments[0], where) for item in value]
    if origin is dict:
        return {name: convert(item, arguments[1], f"{where}.{name}") for name, item in _mapping(value, where).items()}
    if origin is None and issubclass(kind, Struct):
        return _record(value, kind, where)
    if not isinstance(value, str) or "\0" in value:
        raise FusionError(f'{where} must be plain text. Put quotes around braces, as in "{{model}}".')
    return _scalar(value, kind, where)


def _scalar(value: str, kind: Any, where: str) -> Any:
    if get_origin(kind) is Literal:
        return _choice(value, list(get_args(kind)), where)
    if kind is bool:
        return _choice(value, ["true", "yes", "false", "no"], where) in ("true", "yes")
    if kind in (int, float, ZeroOrMore):
        return _number(value, kind, where)
    for rule in get_args(kind)[1:]:
        if not re.fullmatch(rule.pattern, value):
            raise FusionError(f"{where} must be {rule.must_be}.")
    return value


def _record(value: Any, kind: type[Struct], where: str) -> Struct:
    if kind is PanelMember and isinstance(value, str):
        value = {"name": value}
    if kind is Check and not isinstance(value, dict):
        value = {"command": value}
    kinds = {key: hint for key, hint in get_type_hints(kind, include_extras=True).items() if not key.startswith("_")}
    given = {}
    for key, item in _mapping(value, where).items():
        if key not in kinds:
            raise unknown(f"key in {where}" if where else "key", key, kinds)
        if item not in _BLANK:
            given[key] = convert(item, kinds[key], f"{where}.{key}".lstrip("."))
    required = {PanelMember: "name", PanelSettings: "members", Check: "command"}.get(kind)
    if required and required not in given:
        raise FusionError(f"{where} needs `{required}`.")
    return kind(**given)


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if value and not isinstance(value, dict):
        raise FusionError(f"{where or 'the file'} must be `key: value` lines.")
    return value or {}


def _choice(value: str, choices: list[str], where: str) -> str:
    if value.lower() not in choices:
        raise unknown(f"value of {where}", value, choices)
    return value.lower()


def _number(value: str, kind: Any, where: str) -> float:
    try:
        number = float(value)
    except ValueError:
        number = -1
    if not (0 < number < math.inf or (number == 0 and kind == ZeroOrMore)):
        raise FusionError(f"{where} must be a number above 0, with no unit, not '{value}'.")
    if kind is int and not number.is_integer():
        raise FusionError(f"{where} must be a whole number, not '{value}'.")
    return int(number) if kind is int else number
