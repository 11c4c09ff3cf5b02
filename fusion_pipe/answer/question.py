"""A question, or a conversation with tools: as text for any participant, and as turns for those that take them."""

import json
import re
from dataclasses import dataclass, field

from fusion_pipe import prompts
from fusion_pipe.answer import schemas
from fusion_pipe.answer.limits import Limits
from fusion_pipe.errors import FusionError
from fusion_pipe.model import Participant, Reply, ToolCall
from fusion_pipe.providers import provider
from fusion_pipe.util.files import Json
from fusion_pipe.util.redact import MARK
from fusion_pipe.util.text import fenced, one_line

_NO_LIMITS = Limits()
_ACTION = re.compile(r'(?:```\w*\s*)?(?P<block>\{\s*"(?:tool|arguments)"\s*:)\s*"?(?P<name>[\w.-]*)')


@dataclass(frozen=True)
class Question:
    text: str
    messages: list[Json] | None = None
    tools: tuple[Json, ...] = ()  # OpenAI's function objects: name, description, parameters
    must_act: bool = False
    sampling: Json = field(default_factory=dict)  # `temperature` and the like, under OpenAI's names
    limits: Limits = _NO_LIMITS
    schema: Json | None = None  # the answer must be JSON that fits this

    def prompt(self, text: str) -> str:
        """`text`, for a participant that has to ask for a tool in writing."""
        if not self.tools:
            return text
        choice = "You must use one now." if self.must_act else "If none is needed, just reply."
        listing = fenced("\n".join(map(json.dumps, self.tools)), "json")
        return text + prompts.render("parts/tools", tools=listing, choice=choice)

    def chat(self, messages: list[Json] | None) -> Json | None:
        if not messages:
            return None
        chat: Json = {"messages": messages, **self.sampling}
        if self.limits.forwarded_tokens:
            chat["max_tokens"] = self.limits.forwarded_tokens
        if self.tools:
            chat["tools"] = [{"type": "function", "function": tool} for tool in self.tools]
        if self.must_act:
            chat["tool_choice"] = "required"
        return chat

    def validate(self, reply: Reply, author: Participant) -> None:
        """Find the reply's tool call, apply the limits, and fail a reply whose call could not be run as it stands."""
        problem = self._take_written(reply) if self.tools and not provider(author.kind).chats else None
        if self.limits != _NO_LIMITS:
            self._cut(reply, author)
        if self.tools and (problem := problem or self._problem(reply)):
            reply.tool_call = None
            reply.failed("bad_action", one_line(problem))

    def validate_final(self, reply: Reply, author: Participant) -> None:
        """For the reply that the client gets. A member's need not be JSON to be of use to the judge."""
        self.validate(reply, author)
        self.require_json(reply)

    def require_json(self, reply: Reply) -> None:
        if self.schema is None or reply.reason:
            return
        if reply.tool_call:
            reply.text = ""
        elif not (problem := schemas.misfit(text := schemas.unfenced(reply.text), self.schema)):
            reply.text = text
        elif reply.hit_token_limit:
            reply.failed("truncated", "the JSON was not complete within max_tokens")
        else:
            reply.failed("bad_json", one_line(problem))

    def _cut(self, reply: Reply, author: Participant) -> None:
        cutter = self.limits.cutter(author)
        reply.text = cutter.feed(reply.text.lstrip("\n"), is_last=True)  # a stream drops those line ends too
        if cutter.ended_by:
            reply.tool_call, reply.hit_token_limit = None, cutter.ended_by == "length"

    def _take_written(self, reply: Reply) -> str | None:
        """Move a call that ends the text into `tool_call`; any other is only talked about. Returns what is wrong."""
        offered, position, broken = [tool["name"] for tool in self.tools], 0, False
        while start := _ACTION.search(reply.text, position):
            try:
                block, position = json.JSONDecoder(strict=False).raw_decode(reply.text, start.start("block"))
            except ValueError, RecursionError:
                position, broken = start.end(), broken or start["name"] in offered
                continue
            is_call = "tool" in block and ("arguments" in block or block["tool"] in offered)
            if is_call and not reply.text[position:].strip("` \n"):
                arguments = block.get("arguments") or {}
                arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
                reply.tool_call = ToolCall(str(block["tool"]), arguments)
                reply.text = reply.text[: start.start()].strip()
                return None
        return "its tool call is not valid JSON" if broken else None

    def _problem(self, reply: Reply) -> str | None:
        if not (action := reply.tool_call):
            return "it called no tool, though it had to" if self.must_act else None
        if not (tool := next((tool for tool in self.tools if tool["name"] == action.name), None)):
            return f"there is no tool named {action.name}"
        if MARK in action.arguments and reply.redacted:  # running it could overwrite the real value
            return "its arguments hold a credential that was redacted"
        problem = schemas.misfit(action.arguments, {"type": "object"} | (tool.get("parameters") or {}))
        return problem and f"its arguments for {action.name} do not fit: {problem}"


def plain_question(text: str) -> Question:
    if not text.strip():
        raise FusionError("the question is empty. Ask something.")
    return Question(text.encode(errors="replace").decode())
