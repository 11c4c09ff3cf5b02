"""Reading one configuration file, and saying exactly what is wrong with it."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from fusion_pipe import files
from fusion_pipe.errors import FusionError, unknown
from fusion_pipe.files import Json
from fusion_pipe.providers import PROVIDERS

_RESERVED = (*PROVIDERS, "deepseek", "self")


class _Loader(yaml.BaseLoader):
    """Every scalar is a string, so `1.10` and `no` stay as typed. A repeated key is an error."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' is repeated", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse(content: bytes, path: Path) -> Json:
    try:
        layer = _record(_KEYS)(yaml.load(files.decode(content, "it"), _Loader), "")
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FusionError(f"{path}{line}: {error.problem}. Mend the YAML.") from error
    except (yaml.YAMLError, RecursionError, FusionError) as error:
        raise FusionError(
            f"{path}: {'it is nested too deeply' if isinstance(error, RecursionError) else error}"
        ) from error
    for name, entry in layer.get("participants", {}).items():
        if name.lower() in _RESERVED or re.search(r"[:@#,\s]|^-|^$", name):
            raise FusionError(f"{path}: rename the participant '{name}': it is built in, or has : @ # , or a space.")
        if "command" in entry and "/" in entry["command"][0]:  # not relative to wherever the pipe is started
            entry["command"] = [str(path.parent / os.path.expanduser(entry["command"][0])), *entry["command"][1:]]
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


def seconds(value: Any, where: str) -> float:
    try:
        number = float(_word(value, where))
    except ValueError:
        number = 0
    if not 0 < number < math.inf:
        raise FusionError(f"{where} must be a number of seconds above 0, not '{value}'.")
    return number


def _secrets(value: Any, where: str) -> str:
    if (choice := _word(value, where).lower()) not in ("redact", "block"):
        raise unknown(f"value of {where}", value, ("redact", "block"))
    return choice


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
        if one_of and not set(one_of) & set(set_keys):
            raise FusionError(f"{where} needs `{one_of[0]}`.")
        return {key: keys[key](given[key], f"{where}.{key}".lstrip(".")) for key in set_keys}

    return check


_PARTICIPANT: dict[str, _Check] = {"command": _words, "url": _word, "model": _word, "family": _word, "key_env": _word}
_KEYS: dict[str, _Check] = {
    "timeout": seconds,
    "secrets": _secrets,
    "roster": _words,
    "panel": _word,
    "carry": _globs,
    "models": _named(_word),
    "participants": _named(_record(_PARTICIPANT, "command", "url")),
    "panels": _named(_record({"members": _words, "judge": _word, "template": _word}, "members")),
    "checks": _named(_words),
}
