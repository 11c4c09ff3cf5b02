"""Reading one configuration file, and saying exactly what is wrong with it."""

import math
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError, unknown
from fusion_pipe.base.files import Json
from fusion_pipe.providers import CONFIGURED, PROVIDERS

_CHECK_SECONDS = 600
_ROLES: tuple[str, ...] = (
    "draft",
    "locate",
    "cross",
    "vote",
    "spike",
    "review",
    "adversarial",
    "rebuttal",
    "judge",
    "advisor",
)
_ROLES += ("answer", "grade")
_RESERVED = {*PROVIDERS, "deepseek", "self"} - {*CONFIGURED}


class _Loader(yaml.BaseLoader):
    """Every scalar is a string, so `1.10` and `no` stay as typed. A repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is repeated", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_yaml(content: bytes, path: Path) -> Any:
    try:
        return yaml.load(files.decode(content, path), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FusionError(f"{path}{line}: {error.problem}. Mend the YAML, and put text in quotes.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise FusionError(
            f"{path}: {'it is nested too deeply' if isinstance(error, RecursionError) else error}"
        ) from error


def parse(content: bytes, path: Path) -> Json:
    loaded = load_yaml(content, path)
    try:
        layer = _record(_KEYS)(loaded, "")
    except FusionError as error:
        raise FusionError(f"{path}: {error}") from error
    for name, entry in layer.get("participants", {}).items():
        if name.lower() in _RESERVED or re.search(r"[:@#,\s]|^-|^$", name):
            raise FusionError(f"{path}: rename the participant '{name}': it is built in, or has : @ # , or a space.")
        for key in entry.keys() & {"command", "acp"}:
            if "/" in entry[key][0]:  # not relative to wherever the pipe is started
                entry[key] = [str(path.parent / os.path.expanduser(entry[key][0])), *entry[key][1:]]
    for panel in layer.get("panels", {}).values():
        if re.search(r"(?i)/|\.md$", panel.get("template", "")):
            panel["template"] = str(path.parent / os.path.expanduser(panel["template"]))
    return layer


_Check = Callable[[Any, str], Any]


def _word(value: Any, where: str) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise FusionError(f'{where} must be plain text. Put quotes around braces, as in "{{model}}".')
    return value


def _words(value: Any, where: str) -> list[str]:
    if not isinstance(value, list) or not value:
        raise FusionError(f"{where} must be a list, such as [first, second].")
    return [_word(item, f"each item of {where}") for item in value]


def _globs(value: Any, where: str) -> list[str]:
    for pattern in _words(value, where):
        if re.search(r"^/|(^|/)\.\.(/|$)|^[./]*$|[^/]\*\*|\*\*[^/]", pattern):
            raise FusionError(f"{where}: '{pattern}' must be a glob inside the repo, such as **/node_modules.")
    return list(value)


def number(value: Any, where: str, zero: bool = False) -> float:
    try:
        parsed = float(_word(value, where))
    except ValueError:
        parsed = -1
    if not (0 < parsed < math.inf or (zero and parsed == 0)):
        raise FusionError(f"{where} must be a number above 0, with no unit, not '{value}'.")
    return parsed


def count(value: Any, where: str) -> int:
    if not number(value, where).is_integer():
        raise FusionError(f"{where} must be a whole number, not '{value}'.")
    return int(number(value, where))


def _choice(*choices: str) -> _Check:
    def check(value: Any, where: str) -> str:
        if _word(value, where).lower() not in choices:
            raise unknown(f"value of {where}", value, choices)
        return str(value).lower()

    return check


def _yes(value: Any, where: str) -> bool:
    return _choice("true", "yes", "false", "no")(value, where) in ("true", "yes")


def _mapping(value: Any, where: str) -> Json:
    if value and not isinstance(value, dict):
        raise FusionError(f"{where or 'the file'} must be `key: value` lines.")
    return value or {}


def _named(check: _Check) -> _Check:
    return lambda value, where: {name: check(item, f"{where}.{name}") for name, item in _mapping(value, where).items()}


def _record(keys: dict[str, _Check], *one_of: str) -> Callable[[Any, str], Json]:
    def check(value: Any, where: str) -> Json:
        given = _mapping(value, where)
        for key in given.keys() - keys.keys():
            raise unknown(f"key in {where}" if where else "key", key, keys)
        set_keys = [key for key in given if given[key] not in ("", "~", "null", [])]
        if one_of and len(set(one_of) & set(set_keys)) != 1:
            raise FusionError(
                f"{where} needs {' or '.join(f'`{key}`' for key in one_of)}{', and only one' * (len(one_of) > 1)}."
            )
        return {key: keys[key](given[key], f"{where}.{key}".lstrip(".")) for key in set_keys}

    return check


def _member(value: Any, where: str) -> Json:
    return {"name": value} if isinstance(value, str) else _record({"name": _word, **_OPTIONS}, "name")(value, where)


def _members(value: Any, where: str) -> list[Json]:
    if not isinstance(value, list):
        raise FusionError(f"{where} must be a list, such as [claude, codex].")
    return [_member(item, where) for item in value]


def _url(value: Any, where: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", _word(value, where), re.I):
        raise FusionError(
            f"{where} must be like http://127.0.0.1:8000/v1, with no login in it. Use `key_env` for that."
        )
    return str(value)


def _variable(value: Any, where: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", _word(value, where)):
        raise FusionError(f"{where} must be the name of an environment variable, in capitals, and not the key itself.")
    return str(value)


def _command(value: Any, where: str) -> Json:
    given = value if isinstance(value, dict) else {"command": value}
    return {"timeout": _CHECK_SECONDS} | _record({"command": _words, "timeout": number}, "command")(given, where)


def _image(value: Any, where: str) -> str:
    if not re.fullmatch(r"\w[\w./:-]*@sha256:[0-9a-f]{64}", _word(value, where)):
        raise FusionError(f"{where} must be pinned by its digest, as in python@sha256:…, since a tag can move.")
    return str(value)


def _roles(value: Any, where: str) -> list[str]:
    return [_choice(*_ROLES)(role, where) for role in _words(value, where)]


_OPTIONS: dict[str, _Check] = {
    "effort": _word,
    "timeout": number,
    "max_tokens": count,
    "context": count,
    "backup": _word,
}
_PARTICIPANT: dict[str, _Check] = _OPTIONS | {
    "command": _words,
    "acp": _words,
    "url": _url,
    "model": _word,
    "family": _word,
    "key_env": _variable,
    "quota": _word,
    "roles": _roles,
    "compound": _yes,
    "scripted": _yes,
    "max_tokens_field": _choice("max_tokens", "max_completion_tokens"),
}
_PANEL: dict[str, _Check] = {
    "members": _members,
    "judge": _word,
    "template": _word,
    "quorum": count,
    "grace": partial(number, zero=True),
    "estimate": partial(number, zero=True),
}
BUDGET: dict[str, _Check] = {"calls": count, "seconds": number, "dollars": number}
_KEYS: dict[str, _Check] = {
    "timeout": number,
    "budget": _record(BUDGET),
    "secrets": _choice("redact", "block"),
    "roster": _words,
    "panel": _word,
    "carry": _globs,
    "models": _named(_word),
    "participants": _named(_record(_PARTICIPANT, *CONFIGURED)),
    "panels": _named(_record(_PANEL, "members")),
    "checks": _named(_command),
    "sandbox": _record({"image": _image, "read": _words, "memory_mb": count}),
}
