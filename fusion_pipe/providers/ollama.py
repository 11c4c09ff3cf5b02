"""Ollama. It cuts a prompt that is longer than its context and says nothing, so the cut has to be noticed."""

import json
import os
import re
import time
from functools import lru_cache
from urllib.parse import urlsplit

from fusion_pipe.model import Call, Participant, Reply
from fusion_pipe.providers import Provider, inlining
from fusion_pipe.util.files import Json

_SMALLEST_CONTEXT = 2048
_FRESH_SECONDS = 10
_REMEDY = "start Ollama with a larger OLLAMA_CONTEXT_LENGTH"


def _base() -> str:
    """OLLAMA_HOST as Ollama reads it: the scheme and the port are optional."""
    host = os.environ.get("OLLAMA_HOST", "").strip().rstrip("/") or "127.0.0.1"
    if "://" not in host:
        host = f"http://{host}" + ("" if re.search(r":\d+$", host) else ":11434")
    return host.replace("//0.0.0.0", "//127.0.0.1").replace("//:", "//127.0.0.1:")


def _listed(page: str = "ps") -> list[Json] | None:
    """The models in memory, or with `tags` on disk. None if no server answers."""
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    parts = urlsplit(_base())
    try:
        connection = (HTTPSConnection if parts.scheme == "https" else HTTPConnection)(parts.netloc, timeout=3)
        connection.request("GET", f"{parts.path}/api/{page}")
        return list(json.load(connection.getresponse())["models"])
    except ConnectionRefusedError:
        return None
    except (OSError, HTTPException, ValueError, LookupError, TypeError):
        return []


def _loaded_lately() -> list[Json] | None:
    """Asked once for a round, and again by a server that runs for days."""
    return _loaded_in(int(time.monotonic() / _FRESH_SECONDS))


@lru_cache(1)
def _loaded_in(period: int) -> list[Json] | None:
    return _listed()


def _context_of(participant: Participant, loaded: list[Json] | None) -> int | None:
    names = (participant.model, f"{participant.model}:latest")
    return next((model.get("context_length") for model in loaded or [] if model.get("name") in names), None)


def _why_unavailable(call: Call) -> Reply | None:
    return Reply(reason="connection", detail=f"no Ollama is running at {_base()}") if _loaded_lately() is None else None


def _not_pulled(participant: Participant) -> str | None:
    pulled = {model.get("name") for model in _listed("tags") or []}
    return (
        None if pulled & {participant.model, f"{participant.model}:latest"} else f"Run: ollama pull {participant.model}"
    )


async def _request(call: Call, reply: Reply) -> None:
    from anyio import to_thread

    from fusion_pipe.providers import chat

    participant = call.participant
    extra = {"max_tokens": participant.max_tokens, "reasoning_effort": participant.effort}
    await chat.complete(call, reply, f"{_base()}/v1", None, extra)
    reply.cost = None if "cloud" in (participant.model or "") else 0
    # No tokenizer makes much fewer tokens than there are words and runs of signs.
    least = 0.8 * len(re.findall(r"[^\W_]+|[^\w\s]+", call.prompt))
    if reply.reason is None and reply.tokens:
        seen, context = reply.tokens.input, _context_of(participant, await to_thread.run_sync(_listed))
        if (least > _SMALLEST_CONTEXT and seen < least) or (context and seen + reply.tokens.output >= context):
            reply.failed("too_large", f"Ollama cut the prompt to fit its context, and read {seen} tokens; {_REMEDY}")


PROVIDER = Provider(
    request=_request,
    why_unavailable=_why_unavailable,
    diagnose=_not_pulled,
    chats=True,
    efforts=("none", "low", "medium", "high"),
    options=("max_tokens",),
    with_files=inlining.up_to(4096),
    context=lambda participant: _context_of(participant, _loaded_lately()),
)
