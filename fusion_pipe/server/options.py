"""The fields of a chat request that not every participant takes: who gets each, and which are refused."""

import dataclasses
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from fusion_pipe.answer.panel import Panel
from fusion_pipe.model import Participant
from fusion_pipe.providers import Provider, provider
from fusion_pipe.server.errors import ApiError
from fusion_pipe.server.requests import SAMPLING, ChatRequest
from fusion_pipe.util.text import listed, one_line

# These have no bearing on the reply. A reply never holds more than one call.
_HARMLESS = {"user", "metadata", "store", "safety_identifier", "service_tier", "prediction", "parallel_tool_calls"}
_HARMLESS |= {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
# These are not supported, so each may have only the value that asks for nothing.
_DEFAULTS: dict[str, Any] = {"n": 1, "logprobs": False, "top_logprobs": 0, "logit_bias": {}, "modalities": ["text"]}
_DEFAULTS["verbosity"] = "medium"


def applied(request: ChatRequest, panel: Panel) -> tuple[Panel, list[str]]:
    """The panel as the request sets it, and a note on each field that only some of it can take."""
    for name, value in (request.model_extra or {}).items():
        if name not in _HARMLESS and value not in (None, _DEFAULTS.get(name)):
            raise _refusal(name, "This server does not support it")
    everyone, notes = [*panel.members, panel.judge], []
    for name, value in request.sampling().items():
        if value != SAMPLING[name]:
            notes += _going_without(name, everyone, lambda module: module.chats)
    if effort := request.reasoning_effort:
        notes += _going_without("reasoning_effort", everyone, lambda module: effort in module.efforts)
        *members, judge = (_with_effort(participant, effort) for participant in everyone)
        panel = dataclasses.replace(panel, members=members, judge=judge)
    if request.web_search_options is not None:
        if any(value not in (None, "medium") for value in request.web_search_options.values()):
            raise _refusal("web_search_options", "A search here takes no settings")
        notes += _going_without("web_search_options", panel.members, lambda module: "web_search" in module.options)
        panel = dataclasses.replace(panel, web_search=True)
    return panel, notes


def _going_without(name: str, participants: list[Participant], takes: Callable[[Provider], bool]) -> list[str]:
    unable = [participant.name for participant in participants if not takes(provider(participant.kind))]
    names = listed(dict.fromkeys(unable))
    if len(unable) == len(participants):
        raise _refusal(name, f"Nobody in this panel ({names}) takes it")
    return [f"`{name}` was not applied to {names}, which cannot take it."] if unable else []


def _with_effort(participant: Participant, effort: str) -> Participant:
    backup = participant.backup and _with_effort(participant.backup, effort)
    own = effort if effort in provider(participant.kind).efforts else participant.effort
    return replace(participant, effort=own, backup=backup)


def _refusal(name: str, why: str) -> ApiError:
    name = one_line(name, 80)
    remedy = f"Leave it out, or start the server with `--ignore {name}` to answer without it."
    return ApiError(400, "unsupported_parameter", f"`{name}` cannot be honoured as sent. {why}. {remedy}", param=name)
