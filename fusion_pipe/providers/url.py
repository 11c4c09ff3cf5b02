"""An OpenAI-compatible endpoint from the configuration."""

import os
import socket
from urllib.parse import urlsplit

from fusion_pipe.model import Call, Participant, Reply
from fusion_pipe.providers import EFFORTS, Provider, inlining
lazy from fusion_pipe.providers import chat


def _why_unavailable(call: Call) -> Reply | None:
    name = call.participant.key_env
    return Reply(reason="auth", detail=f"{name} is not set") if name and not os.environ.get(name) else None


def _unreachable(participant: Participant) -> str | None:
    """Only for a server on this machine: a remote one may need a proxy, and `doctor` sends nothing out."""
    parts = urlsplit(participant.url or "")
    if parts.hostname in ("localhost", "127.0.0.1", "::1"):
        try:
            socket.create_connection((parts.hostname, parts.port or 80), timeout=2).close()
        except OSError, ValueError:
            return f"nothing is listening at {parts.netloc}. Start that server."
    return None


def _quota(participant: Participant) -> str:
    return f"{urlsplit(participant.url or '').netloc.rpartition('@')[2]} {participant.key_env or ''}".strip()


async def _request(call: Call, reply: Reply) -> None:
    participant = call.participant
    extra = {"reasoning_effort": participant.effort}
    await chat.complete(call, reply, participant.url or "", os.environ.get(participant.key_env or ""), extra)


PROVIDER = Provider(
    request=_request,
    why_unavailable=_why_unavailable,
    quota=_quota,
    diagnose=_unreachable,
    chats=True,
    efforts=EFFORTS,
    options=("max_tokens",),
    with_files=inlining.up_to(8192),
)
