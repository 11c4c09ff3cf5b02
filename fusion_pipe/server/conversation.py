"""From OpenAI's messages and tools to a question that every kind of participant can take."""

import json
from dataclasses import dataclass, field
from typing import Any

from fusion_pipe import prompts
from fusion_pipe.answer import schemas
from fusion_pipe.answer.limits import Limits
from fusion_pipe.answer.question import Question, plain_question
from fusion_pipe.errors import FusionError
from fusion_pipe.server.requests import ChatRequest
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import fenced, one_line

_MAX_DEPTH = 64
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_ROLES |= {"tool": "tool", "function": "tool"}


@dataclass(frozen=True)
class _Turn:
    role: str
    content: str
    calls: dict[str, str] = field(default_factory=dict)  # by id, the name and arguments of each call that it made
    result_of: str = ""  # the id of the call that this turn answers


def question_of(request: ChatRequest) -> Question:
    tools, choice = request.offered_tools()
    if _is_deep([request.messages, tools, request.response_format], _MAX_DEPTH):
        raise FusionError(f"the request is nested over {_MAX_DEPTH} deep. Flatten its schemas.")
    turns, schema = [_turn(message) for message in request.messages], _schema(request.response_format)
    if schema is not None:
        turns.insert(0, _Turn("system", prompts.render("parts/json", schema=json.dumps(schema))))
    functions, mode = _allowed_tools(tools, choice)
    if mode == "required" and not functions:
        raise FusionError("the request forces a call of a tool that it does not offer. Check `tool_choice`.")
    if len(turns) == 1 and turns[0].role == "user":
        text = turns[0].content
    else:
        text = prompts.render("parts/conversation", turns="\n\n".join(map(_shown, turns)))
    return Question(
        plain_question(text).text,
        _messages(turns),
        tools=() if mode == "none" else tuple(functions),
        must_act=mode == "required",
        sampling=request.sampling(),
        limits=Limits(request.stop_sequences(), request.token_limit()),
        schema=schema,
    )


def _schema(form: Json | None) -> Json | None:
    match form:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict() as schema} as named}:
            if flaw := schemas.flaw(schema):
                raise FusionError(f"the schema in `response_format` is not valid JSON Schema: {one_line(flaw)}.")
            return ({"description": str(named["description"])} if named.get("description") else {}) | schema
    raise FusionError("`response_format` must have the type text, json_object, or json_schema with its `schema`.")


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


def _turn(message: Json) -> _Turn:
    if not (role := _ROLES.get(str(message.get("role")))):
        raise FusionError(f"a message's role must be one of {', '.join(_ROLES)}.")
    text, name = _text(message.get("content") or ""), message.get("name")
    if role == "tool":
        return _Turn(role, text, result_of=str(message.get("tool_call_id") or name or ""))
    if role == "assistant":
        return _Turn(role, text, _calls(message))
    return _Turn(role, f"{name}: {text}" if name and role == "user" else text)  # some providers refuse the key `name`


def _text(content: object) -> str:
    parts: list[Any] = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise FusionError("a message's content must be text. Images, audio and files are not supported.")
    return "\n".join(part["text"] for part in parts)


def _calls(message: Json) -> dict[str, str]:
    """A call in the older form has no id, and its result gives its name instead."""
    older = message.get("function_call")
    made, calls = message.get("tool_calls") or ([{"function": older}] if older else []), {}
    for call in made if isinstance(made, list) else [made]:
        function = _function(call)
        arguments = function.get("arguments") or "{}"
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
        described = f"{one_line(function['name'])} with these arguments:\n\n{fenced(arguments, 'json')}"
        calls[str(call.get("id") or function["name"])] = described
    return calls


def _shown(turn: _Turn) -> str:
    title = f"### {turn.role}" + (f", for call {one_line(turn.result_of)}" if turn.result_of else "")
    calls = (f"In call {one_line(key)} it called {call}" for key, call in turn.calls.items())
    return "\n\n".join([title, fenced(turn.content), *calls])


def _messages(turns: list[_Turn]) -> list[Json]:
    """Earlier tool calls go as text, beside their results.

    A provider takes a real tool turn only with its own call ids, reasoning or signatures, and a panel's turn has none.
    The text is in a user's turn, since a model that saw calls written out in its own turns would write the next one.
    """
    messages: list[Json] = []
    calls: dict[str, str] = {}
    for turn in turns:
        role, content = turn.role, turn.content
        calls |= turn.calls
        if role == "tool":
            call = calls.get(turn.result_of, "a tool.")
            role, content = "user", prompts.render("parts/tool-result", call=call, result=fenced(content))
        if role == "assistant" and not content.strip():
            continue
        if messages and messages[-1]["role"] == role:  # some chat templates demand that the roles alternate
            messages[-1]["content"] += f"\n\n{content}"
        else:
            messages.append({"role": role, "content": content})
    return messages
