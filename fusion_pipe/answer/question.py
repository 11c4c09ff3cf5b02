"""A question, or a conversation with tools: as text for any participant, and as it came for those that take that."""

import json
import re
from dataclasses import dataclass
from typing import Any

from fusion_pipe import prompts
from fusion_pipe.errors import FusionError
from fusion_pipe.model import Participant, Reply, ToolCall
from fusion_pipe.providers import provider
from fusion_pipe.util.files import Json
from fusion_pipe.util.redact import MARK
from fusion_pipe.util.text import fenced, one_line

_MAX_DEPTH = 64
_ROLES = ("system", "developer", "user", "assistant", "tool")
_ACTION = re.compile(r'(?:```\w*\s*)?(?P<block>\{\s*"(?:tool|arguments)"\s*:)\s*"?(?P<name>[\w.-]*)')


@dataclass(frozen=True)
class Question:
    text: str
    messages: list[Json] | None = None
    tools: tuple[Json, ...] = ()  # OpenAI's function objects: name, description, parameters
    must_act: bool = False

    def prompt(self, text: str) -> str:
        """`text`, for a participant that has to ask for a tool in writing."""
        if not self.tools:
            return text
        choice = "You must use one now." if self.must_act else "If none is needed, just reply."
        listing = fenced("\n".join(map(json.dumps, self.tools)), "json")
        return text + prompts.render("parts/tools", tools=listing, choice=choice)

    def chat(self, messages: list[Json] | None) -> Json | None:
        if not self.tools:
            return {"messages": messages} if messages else None
        tools = [{"type": "function", "function": tool} for tool in self.tools]
        return {"messages": messages, "tools": tools} | ({"tool_choice": "required"} if self.must_act else {})

    def validate(self, reply: Reply, author: Participant) -> None:
        """Find the reply's tool call, and fail a reply whose call could not be run as it stands."""
        if not self.tools:
            return
        problem = None if provider(author.kind).chats else self._take_written(reply)
        if problem := problem or self._problem(reply):
            reply.tool_call = None
            reply.failed("bad_action", one_line(problem))

    def _take_written(self, reply: Reply) -> str | None:
        """Move a call that ends the text into `tool_call`; any other is only talked about. Returns what is wrong."""
        offered, position, broken = [tool["name"] for tool in self.tools], 0, False
        while start := _ACTION.search(reply.text, position):
            try:
                block, position = json.JSONDecoder(strict=False).raw_decode(reply.text, start.start("block"))
            except (ValueError, RecursionError):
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
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        if not (action := reply.tool_call):
            return "it called no tool, though it had to" if self.must_act else None
        if not (tool := next((tool for tool in self.tools if tool["name"] == action.name), None)):
            return f"there is no tool named {action.name}"
        if MARK in action.arguments and reply.redacted:  # running it could overwrite the real value
            return "its arguments hold a credential that was redacted"
        schema = {"type": "object"} | (tool.get("parameters") or {})
        try:
            # An empty registry, so that a $ref fetches nothing.
            validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
            validator.validate(json.loads(action.arguments))
        except Exception as error:  # the schema is the client's, and may fail in any way
            return f"its arguments for {action.name} do not fit: {getattr(error, 'message', error)}"
        return None


def plain_question(text: str) -> Question:
    if not text.strip():
        raise FusionError("the question is empty. Ask something.")
    return Question(text.encode(errors="replace").decode())


def conversation(messages: list[Json], tools: list[Json], choice: str | Json | None, form: Json | None) -> Question:
    """From the fields of an OpenAI request."""
    if _is_deep([messages, tools, form], _MAX_DEPTH):
        raise FusionError(f"the request is nested over {_MAX_DEPTH} deep. Flatten its schemas.")
    turns = [_turn(message) for message in messages]
    if form and form.get("type") in ("json_object", "json_schema"):
        schema = f" It must fit this schema: {json.dumps(form['json_schema'])}" if form.get("json_schema") else ""
        turns.insert(0, {"role": "system", "content": f"Reply with JSON alone, with no code fence.{schema}"})
    functions, choice = _allowed_tools(tools, choice)
    if (must_act := choice == "required") and not functions:
        raise FusionError("`tool_choice` asks for a tool that is not in `tools`.")
    alone = len(turns) == 1 and turns[0]["role"] == "user"
    text = turns[0]["content"] if alone else prompts.render("parts/conversation", turns="\n\n".join(map(_shown, turns)))
    offered = () if choice == "none" else tuple(functions)
    return Question(plain_question(text).text, turns, offered, must_act)


def _allowed_tools(tools: list[Json], choice: str | Json | None) -> tuple[list[Json], str | None]:
    """The functions that may be called, and whether one must be: "auto", "none" or "required"."""
    functions = [_function(tool) for tool in tools]
    if not isinstance(choice, dict):
        return functions, choice
    allowed = choice.get("allowed_tools")
    allowed = allowed if isinstance(allowed, dict) else {"tools": [choice], "mode": "required"}
    named = [_function(tool)["name"] for tool in allowed["tools"]] if isinstance(allowed.get("tools"), list) else []
    return [function for function in functions if function["name"] in named], allowed.get("mode")


def _function(tool: object) -> Json:
    match tool:
        case {"function": {"name": str()} as function} if isinstance(function.get("parameters") or {}, dict):
            return dict(function)
    raise FusionError("a tool must be a function with a name, and any `parameters` must be a JSON Schema object.")


def _is_deep(value: object, most: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return most < 0 or any(_is_deep(item, most - 1) for item in inner)


def _turn(message: Json) -> Json:
    """Only the keys that every provider takes."""
    role, content = message.get("role"), message.get("content") or ""
    if role not in _ROLES:
        raise FusionError(f"a message's role must be one of {', '.join(_ROLES)}.")
    parts: list[Any] = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise FusionError("a message's content must be text. Images, audio and files are not supported.")
    kept = {key: message[key] for key in ("tool_calls", "tool_call_id") if message.get(key)}
    return {"role": "system" if role == "developer" else role, "content": "\n".join(p["text"] for p in parts), **kept}


def _shown(turn: Json) -> str:
    title = f"### {turn['role']}" + (
        f", for call {one_line(str(turn['tool_call_id']))}" if "tool_call_id" in turn else ""
    )
    called = f"\n\nIt called:\n\n{fenced(json.dumps(turn['tool_calls']), 'json')}" if "tool_calls" in turn else ""
    return f"{title}\n\n{fenced(turn['content'])}{called}"
