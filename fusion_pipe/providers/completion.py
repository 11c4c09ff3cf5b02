"""Putting a chat completion together from its events, in the dialects that providers and gateways speak."""

import json
import math
import re
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio

from fusion_pipe.model import Call, Reply, Tokens, ToolCall
from fusion_pipe.providers import transport
from fusion_pipe.util.files import Json

_USAGE_WAIT = 2  # seconds, after the finish reason
_CLOSING_WAIT = 0.25  # seconds, after [DONE]; only a response that was read to its end leaves its connection open
# Words of a finish reason. One that has none of these, such as content_filter, is a failure.
_CUT = {"length", "max", "limit", "exceeded", "truncated"}
_WHOLE = {"stop", "stopped", "end", "eos", "eot", "eog", "endoftext", "complete", "completed", "finished", "done"}
_TOOL = {"tool", "function"}
_NO_FINISH = ("", "none", "null")


class Completion:
    def __init__(self, call: Call, reply: Reply, max_tokens: int | None) -> None:
        self._call, self._reply, self._max_tokens = call, reply, max_tokens
        self._pieces: list[str] = []
        self._tool_parts: list[Json] = []
        self._message: Json = {}  # the whole answer at once, which some streams send beside their pieces
        self._refusal = ""
        self._sources: dict[str, None] = {}
        self._finish: str | None = None
        self._has_choices = self._ends_with_usage = self._is_done = False

    async def read(self, events: AsyncIterator[Json]) -> None:
        try:
            await self._take(events)
        except transport.BrokenConnection, ValueError:
            if not (self._finish or self._is_done):
                raise
        finally:
            self._reply.text = self._text()
        if "tools" in (self._call.chat or {}):
            self._reply.tool_call = _first_tool_call(self._tool_parts or self._message.get("tool_calls") or [])
        if not self._reply.reason:
            self._judge_ending()

    async def _take(self, events: AsyncIterator[Json]) -> None:
        # Once the answer is whole only its usage is to come, which is not worth a long wait or a failure.
        with anyio.CancelScope() as rest:
            async for event in events:
                if self._is_done:
                    continue
                if event is transport.END:
                    self._is_done, rest.deadline = True, anyio.current_time() + _CLOSING_WAIT
                    continue
                pieces = len(self._pieces)
                self._add_event(event)
                if self._reply.reason:
                    return
                if self._finish and (rest.deadline == math.inf or len(self._pieces) > pieces):
                    rest.deadline = anyio.current_time() + _USAGE_WAIT

    def _add_event(self, event: Json) -> None:
        reply, choice = self._reply, (event.get("choices") or [{}])[0]
        reply.observed_model = str(event.get("model") or "") or reply.observed_model
        if choice:
            self._add_choice(choice)
        if usage := event.get("usage") or choice.get("usage") or (event.get("x_groq") or {}).get("usage"):
            _count(usage, reply)
            self._ends_with_usage = not choice or not _text((choice.get("delta") or {}).get("content"))
        if error := event.get("error") or choice.get("error") or (event.get("object") == "error" and event):
            transport.fail(reply, error)

    def _add_choice(self, choice: Json) -> None:
        self._has_choices, self._reply.stdout = True, ""
        self._message = choice.get("message") or self._message
        delta = choice.get("delta") or {}
        if piece := _text(delta.get("content")):
            self._pieces.append(piece)
            self._ends_with_usage = False
            if self._call.stream:
                self._call.stream.feed(piece)
        self._tool_parts += delta.get("tool_calls") or []
        self._add_notes(delta or self._message)
        finish = str(choice.get("finish_reason"))
        if finish.lower() in _NO_FINISH:
            self._finish = self._finish or ("stop" if "message" in choice and not delta else None)
        elif not self._finish or _is_whole(self._finish):  # a later "stop" does not undo a cut
            self._finish = finish

    def _add_notes(self, message: Json) -> None:
        self._refusal += str(message.get("refusal") or "")
        cited = (note["url_citation"] for note in message.get("annotations") or [] if note.get("url_citation"))
        self._sources |= {source["url"]: None for source in cited}

    def _text(self) -> str:
        text = "".join(self._pieces) or _text(self._message.get("content"))
        if text and self._sources:
            text += "\n\nSources:\n" + "".join(f"- {url}\n" for url in self._sources)
        return text

    def _judge_ending(self) -> None:
        reply, finish = self._reply, self._finish
        if not self._has_choices:
            reply.failed("failed", "the reply is not a chat completion; check the URL")
        elif self._refusal and not reply.text:
            reply.failed("failed", f"the model refused: {self._refusal}")
        elif self._hit_token_limit():
            remedy = "" if reply.text else " before any answer; thinking counts too, so raise its max_tokens"
            reply.failed("truncated", f"it reached its limit of tokens{remedy}")
            reply.hit_token_limit = True
        elif not finish:
            # Some servers never give one. [DONE] alone is not enough, since gateways send it after a break too.
            if not (self._is_done and self._ends_with_usage):
                reply.failed("truncated", "the stream ended with no finish reason")
        elif not (_is_whole(finish) or (_words(finish) & _TOOL and reply.tool_call)):
            reply.failed("failed", f"the finish reason is {finish}")

    def _hit_token_limit(self) -> bool:
        if self._finish:
            return bool(_words(self._finish) & _CUT)
        return bool(self._reply.tokens and self._max_tokens and self._reply.tokens.output >= self._max_tokens)


def _words(finish: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", finish)}


def _is_whole(finish: str) -> bool:
    return bool(_words(finish) & _WHOLE) and not _words(finish) & {*_CUT, "error"}


def _text(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type", "text") == "text")
    return content or ""


def _first_tool_call(parts: list[Json]) -> ToolCall | None:
    """A stream gives a tool call in parts. Some servers give every call one index, and some one id too."""
    name, call_id, arguments = None, None, ""
    for part in parts:
        function = part.get("function") or {}
        if part.get("index") not in (None, parts[0].get("index")):
            continue
        if named := function.get("name"):
            if name and (named != name or part.get("id") not in (None, "", call_id)):
                break
            name, call_id = named, call_id or part.get("id")
        piece = function.get("arguments") or ""
        arguments += piece if isinstance(piece, str) else json.dumps(piece)
    return ToolCall(str(name), _first_object(arguments)) if parts else None


def _first_object(arguments: str) -> str:
    """Of objects in a row, which are several calls' arguments. Some servers start every call with an empty one."""
    arguments = re.sub(r"^\s*\{\}\s*(?=\{)", "", arguments).strip()
    with suppress(ValueError):
        end = json.JSONDecoder().raw_decode(arguments)[1]
        if arguments[end:].lstrip().startswith("{"):
            return arguments[:end]
    return arguments or "{}"


def _count(usage: Json, reply: Reply) -> None:
    """Whatever is not a plain number stays unknown."""
    read, written, total = (usage.get(key) for key in ("prompt_tokens", "completion_tokens", "total_tokens"))
    if isinstance(read, int) and isinstance(written, int):
        # Gemini leaves thinking out of the completion's tokens, though it is in the total and on the bill.
        reply.tokens = Tokens(read, max(written, total - read) if isinstance(total, int) else written)
    cost = usage.get("cost")
    costs = [cost.get("total_cost") if isinstance(cost, dict) else cost]
    if usage.get("is_byok"):  # with the user's own key at the provider, OpenRouter's cost is only its fee
        costs.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    known = [part for part in costs if isinstance(part, int | float) and 0 <= part < math.inf]
    if known == costs:
        reply.cost = sum(known)
