"""Ollama, through its own API: the OpenAI-compatible one cannot set the context, which is often 4,096 tokens."""

import json
import os
import re
import time
from collections.abc import AsyncIterator
from functools import lru_cache
from urllib.parse import urlsplit
lazy from http.client import HTTPConnection, HTTPException, HTTPSConnection

from fusion_pipe.model import Call, Participant, Reply
from fusion_pipe.providers import Provider, inlining, names
from fusion_pipe.util.files import Json
lazy from fusion_pipe.providers import chat, transport
lazy from fusion_pipe.providers.completion import Completion

_REPLY = 8192  # tokens, with the thoughts
_SAFE_BYTES_PER_TOKEN = 3
_FRESH_SECONDS = 10
_SAMPLING = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")


def _base() -> str:
    """OLLAMA_HOST as Ollama reads it: the scheme and the port are optional."""
    host = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/") or "127.0.0.1"
    if "://" not in host:
        host = f"http://{host}" + ("" if re.search(r":\d+$", host) else ":11434")
    return host.replace("//0.0.0.0", "//127.0.0.1").replace("//:", "//127.0.0.1:")


def _listed(page: str = "ps") -> list[Json] | None:
    """The models in memory, or with `tags` on disk. None if no server answers."""
    parts = urlsplit(_base())
    try:
        connection = (HTTPSConnection if parts.scheme == "https" else HTTPConnection)(parts.netloc, timeout=3)
        connection.request("GET", f"{parts.path}/api/{page}")
        return list(json.load(connection.getresponse())["models"])
    except ConnectionRefusedError:
        return None
    except OSError, HTTPException, ValueError, LookupError, TypeError:
        return []


def _loaded_lately() -> list[Json] | None:
    """Asked once for a round, and again by a server that runs for days."""
    return _loaded_in(int(time.monotonic() / _FRESH_SECONDS))


@lru_cache(1)
def _loaded_in(period: int) -> list[Json] | None:
    return _listed()


def _names_of(participant: Participant) -> set[str | None]:
    return {participant.model, f"{participant.model}:latest"}


def _why_unavailable(call: Call) -> Reply | None:
    return Reply(reason="connection", detail=f"no Ollama is running at {_base()}") if _loaded_lately() is None else None


def _not_pulled(participant: Participant) -> str | None:
    pulled = {model.get("name") for model in _listed("tags") or []}
    return None if pulled & _names_of(participant) else f"Run: ollama pull {participant.model}"


async def _request(call: Call, reply: Reply) -> None:
    participant, max_tokens = call.participant, chat.max_tokens(call)
    completion, context = Completion(call, reply, max_tokens), _context_for(call)

    async def read(events: AsyncIterator[Json]) -> None:
        await completion.read(_as_openai(event) async for event in events)

    body = _body(participant, chat.conversation(call), {"num_ctx": context, "num_predict": max_tokens})
    await transport.post(call.pool, reply, f"{_base()}/api/chat", None, body, read)
    names.check_model(reply, participant)
    reply.cost = None if "cloud" in (participant.model or "") else 0


def _context_for(call: Call) -> int:
    """Another size makes Ollama load the model again, so there are few sizes, and a larger one that is loaded stays."""
    participant = call.participant
    needed = len(call.prompt.encode(errors="replace")) // _SAFE_BYTES_PER_TOKEN + (participant.max_tokens or _REPLY)
    loaded = (model for model in _loaded_lately() or [] if model.get("name") in _names_of(participant))
    present: int = next((model.get("context_length") or 0 for model in loaded), 0)
    return participant.context or (present if present >= needed else 1 << (needed - 1).bit_length())


def _body(participant: Participant, chat: Json, limits: Json) -> Json:
    """`chat` has OpenAI's fields. With `truncate` or `shift`, Ollama would silently drop what does not fit."""
    options = {name: chat.get(name) for name in _SAMPLING} | limits
    options["stop"] = [chat["stop"]] if isinstance(chat.get("stop"), str) else chat.get("stop")
    form = chat.get("response_format") or {}
    formats = {"json_object": "json", "json_schema": form.get("json_schema", {}).get("schema", "json")}
    body = {
        "model": participant.model,
        "messages": [_message(message) for message in chat["messages"]],
        "tools": chat.get("tools"),
        "format": formats.get(form.get("type", "")),
        "think": False if participant.effort == "none" else participant.effort,
        "options": {name: value for name, value in options.items() if value is not None},
        "truncate": False,
        "shift": False,
    }
    return {name: value for name, value in body.items() if value is not None}


def _message(message: Json) -> Json:
    """Ollama takes a past call's arguments as an object."""
    calls = [
        call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"] or "{}")}}
        for call in message.get("tool_calls") or []
    ]
    return message | {"tool_calls": calls} if calls else message


def _as_openai(event: Json) -> Json:
    finish = (event.get("done_reason") or "stop") if event.get("done") else None
    usage = {"prompt_tokens": event.get("prompt_eval_count"), "completion_tokens": event.get("eval_count")}
    choice = {"delta": event.get("message"), "finish_reason": finish}
    return {"model": event.get("model"), "error": event.get("error"), "choices": [choice], "usage": usage}


PROVIDER = Provider(
    request=_request,
    why_unavailable=_why_unavailable,
    diagnose=_not_pulled,
    chats=True,
    efforts=("none", "low", "medium", "high"),
    options=("max_tokens",),
    with_files=inlining.up_to(4096),
)
