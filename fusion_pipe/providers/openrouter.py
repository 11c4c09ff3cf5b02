"""OpenRouter."""

import os

from fusion_pipe.model import Call, Reply
from fusion_pipe.providers import EFFORTS, Provider, inlining
lazy from fusion_pipe.providers import chat

_KEY = "OPENROUTER_API_KEY"


def _why_unavailable(call: Call) -> Reply | None:
    return None if os.environ.get(_KEY) else Reply(reason="auth", detail=f"{_KEY} is not set")


async def _request(call: Call, reply: Reply) -> None:
    participant = call.participant
    extra = {
        "reasoning": {"effort": participant.effort} if participant.effort else None,
        "tools": [{"type": "openrouter:web_search"}] if call.web_search else None,
        "plugins": [{"id": "context-compression", "enabled": False}],  # it would cut out the middle of a long prompt
    }
    base = os.environ.get("OPENROUTER_BASE_URL") or "https://openrouter.ai/api/v1"
    await chat.complete(call, reply, base, os.environ[_KEY], extra)


PROVIDER = Provider(
    request=_request,
    why_unavailable=_why_unavailable,
    chats=True,
    efforts=EFFORTS,
    options=("max_tokens", "web_search"),
    with_files=inlining.up_to(32_768),
)
