"""A fusion in the shape of OpenAI's chat completion."""

import math
import os
import time

from fusion_pipe.answer.fusing import final_answer
from fusion_pipe.answer.panel import Panel
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer, Fusion
from fusion_pipe.providers import BYTES_PER_TOKEN, provider
from fusion_pipe.util.files import Json


class Completion:
    def __init__(self, question: Question, panel: Panel, notes: list[str], has_functions: bool) -> None:
        """`has_functions` says that the request had the older form of tools, and expects that form back."""
        self._question, self._panel, self._notes, self._has_functions = question, panel, notes, has_functions
        model = f"fusion/{panel.name}"
        self._head = {"id": f"chatcmpl-{os.urandom(12).hex()}", "created": int(time.time()), "model": model}
        self._begun = False

    def whole(self, fusion: Fusion) -> Json:
        content = self._content(fusion) or (None if fusion.tool_call else "")
        message = {"role": "assistant", "content": content, **self._calls(fusion)}
        choice = {"index": 0, "message": message, "finish_reason": self._finish(fusion)}
        usage, about = self._spending(fusion)
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": usage, "fusion": about}

    def piece(self, text: str) -> Json:
        return self._chunk({"content": text})

    def ending(self, fusion: Fusion, with_usage: bool) -> list[Json]:
        usage, about = self._spending(fusion)
        chunks = [] if self._begun else [self.piece(self._content(fusion))]
        chunks += [self._chunk(self._calls(fusion, index=0))] if fusion.tool_call else []
        chunks.append(self._chunk({}, self._finish(fusion)) | {"fusion": about})
        if with_usage:
            chunks.append(self._chunk({}) | {"choices": [], "usage": usage})
        return chunks

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        delta, self._begun = delta if self._begun else {"role": "assistant"} | delta, True
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}

    def _content(self, fusion: Fusion) -> str:
        """A client shows only this, so a lone survivor is labelled here, unless that would break the request."""
        answer = fusion.answer or ""
        if fusion.fused or self._question.schema is not None:
            return answer
        labelled = f"[{fusion.notes[0]}]\n\n{answer}"
        is_within_limits = self._question.limits.cutter().feed(labelled, is_last=True) == labelled
        return labelled if is_within_limits else answer

    def _calls(self, fusion: Fusion, **also: int) -> Json:
        if not fusion.tool_call:
            return {}
        if self._has_functions:
            return {"function_call": fusion.tool_call}
        call = {"id": f"call_{os.urandom(12).hex()}", "type": "function", "function": fusion.tool_call, **also}
        return {"tool_calls": [call]}

    def _finish(self, fusion: Fusion) -> str:
        if fusion.tool_call:
            return "function_call" if self._has_functions else "tool_calls"
        final = final_answer(fusion.members, fusion.judge)
        return "length" if final and final.hit_token_limit else "stop"

    def _spending(self, fusion: Fusion) -> tuple[Json, Json]:
        """`usage`, by which clients tell when to shorten a conversation; and `fusion`, which has the whole spend."""
        question, final = self._question, final_answer(fusion.members, fusion.judge)
        read = min((tokens["input"] for tokens in map(self._counted, fusion.members) if tokens), default=None)
        written = ((final and self._counted(final)) or {}).get("output")
        is_estimated = read is None or written is None
        if read is None:
            read = _estimate(question.prompt(question.text))
        if written is None:
            written = _estimate((fusion.answer or "") + (fusion.tool_call or {}).get("arguments", ""))
        written = min(written, question.limits.max_tokens or written)
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        about = {"fused": fusion.fused, "cached": fusion.cached, "notes": fusion.notes + self._notes}
        return usage, about | {"totals": vars(fusion.totals), "usage_estimated": is_estimated}

    def _counted(self, answer: Answer) -> dict[str, int] | None:
        """An agent's count is left out, since it includes the agent's own instructions and every step that it took."""
        seated = next(
            seated for seated in (*self._panel.members, self._panel.judge) if seated.name == answer.participant
        )
        author = seated.backup if answer.stand_in and seated.backup else seated
        return answer.tokens if answer.status == "ok" and not provider(author.kind).launch else None


def _estimate(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)
