"""A fusion in the shape of OpenAI's chat completion."""

import os
import time

from fusion_pipe.answer.results import Fusion
from fusion_pipe.util.files import Json


class Completion:
    def __init__(self, model: str) -> None:
        self._head = {"id": f"chatcmpl-{os.urandom(12).hex()}", "created": int(time.time()), "model": model}
        self._begun = False

    def whole(self, fusion: Fusion) -> Json:
        message = {"role": "assistant", "content": _content(fusion) or None, **_calls(fusion)}
        choice = {"index": 0, "message": message, "finish_reason": _finish(fusion)}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": _usage(fusion)} | _about(fusion)

    def piece(self, text: str) -> Json:
        return self._chunk({"content": text})

    def ending(self, fusion: Fusion, with_usage: bool) -> list[Json]:
        chunks = [] if self._begun else [self.piece(_content(fusion))]
        chunks += [self._chunk(_calls(fusion, index=0))] if fusion.tool_call else []
        chunks.append(self._chunk({}, _finish(fusion)) | _about(fusion))
        if with_usage:
            chunks.append(self._chunk({}) | {"choices": [], "usage": _usage(fusion)})
        return chunks

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        delta, self._begun = delta if self._begun else {"role": "assistant"} | delta, True
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}


def _content(fusion: Fusion) -> str:
    """A client shows only this, so a lone survivor is labelled here."""
    return ("" if fusion.fused else f"[{fusion.notes[0]}]\n\n") + (fusion.answer or "")


def _calls(fusion: Fusion, **also: int) -> Json:
    call = {"id": f"call_{os.urandom(12).hex()}", "type": "function", "function": fusion.tool_call, **also}
    return {"tool_calls": [call]} if fusion.tool_call else {}


def _finish(fusion: Fusion) -> str:
    return "tool_calls" if fusion.tool_call else "stop"


def _usage(fusion: Fusion) -> Json | None:
    if not (tokens := fusion.totals.tokens):
        return None
    counts = {"prompt_tokens": tokens["input"], "completion_tokens": tokens["output"]}
    return counts | {"total_tokens": sum(counts.values())}


def _about(fusion: Fusion) -> Json:
    facts = {"fused": fusion.fused, "cached": fusion.cached, "notes": fusion.notes, "totals": vars(fusion.totals)}
    return {"fusion": facts}
