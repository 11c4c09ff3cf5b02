"""What a client may send."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from fusion_pipe.errors import FusionError
from fusion_pipe.util.files import Json

# For each field that only HTTP models take, the value that asks for nothing.
SAMPLING = {"temperature": 1, "top_p": 1, "seed": None, "presence_penalty": 0, "frequency_penalty": 0}
_StopSequence = Annotated[str, Field(max_length=1000)]


class FuseRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: str = Field(description="The question.")
    panel: str | None = Field(None, description="Needed unless `members` is given.")
    members: list[str] = Field([], max_length=256, description="Members or judges of any of the server's panels.")
    judge: str | None = Field(None, description="One of the same. Default: the panel's, else the first member.")
    template: str | None = Field(None, description="A name from `GET /panels`, never a path.")
    quorum: int | None = Field(None, description="Once this many have answered, the rest get `grace` seconds.")
    grace: float | None = Field(None, description="Seconds. Default: the panel's, else 5.")
    web_search: bool = Field(False, description="For the members that can search.")
    stream: bool = Field(False, description="Send events: each `member`, the judge's `text`, and then the `result`.")


class ChatRequest(BaseModel):
    """A field that is not listed here is refused, unless it has no bearing on the reply."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str = Field(description="`fusion/<panel>`")
    messages: list[Json] = Field(min_length=1, description="The conversation, with text content only.")
    stream: bool | None = Field(False, description="Send the reply as it is written.")
    stream_options: Json | None = Field(None, description="`include_usage` adds a last chunk with `usage`.")
    tools: list[Json] | None = Field(None, description="Functions that the reply may call, one at a time.")
    tool_choice: Literal["auto", "none", "required"] | Json | None = Field(None, description="Default: `auto`.")
    functions: list[Json] | None = Field(None, description="The older form of `tools`.")
    function_call: Literal["auto", "none"] | Json | None = Field(None, description="The older form of `tool_choice`.")
    response_format: Json | None = Field(None, description="For a JSON type, the reply is checked before it is sent.")
    stop: _StopSequence | Annotated[list[_StopSequence], Field(max_length=64)] | None = Field(
        None, description="The reply ends before the first of these."
    )
    max_tokens: int | None = Field(None, ge=1, description="The longest that each reply may be.")
    max_completion_tokens: int | None = Field(None, ge=1, description="The same as `max_tokens`.")
    temperature: float | None = Field(None, ge=0, le=2, description="For HTTP models.")
    top_p: float | None = Field(None, ge=0, le=1, description="For HTTP models.")
    seed: int | None = Field(None, description="For HTTP models.")
    presence_penalty: float | None = Field(None, ge=-2, le=2, description="For HTTP models.")
    frequency_penalty: float | None = Field(None, ge=-2, le=2, description="For HTTP models.")
    reasoning_effort: str | None = Field(None, description="For the participants that have this effort.")
    web_search_options: Json | None = Field(None, description="`{}` turns on search, for the members that have it.")

    def offered_tools(self) -> tuple[list[Json], str | Json | None]:
        """`tools` and `tool_choice`, from either form."""
        if not self.functions and not self.function_call:
            return self.tools or [], self.tool_choice
        if self.tools or self.tool_choice:
            raise FusionError("the request mixes `functions` with `tools`. Send one of the two forms.")
        choice = {"function": self.function_call} if isinstance(self.function_call, dict) else self.function_call
        return [{"function": function} for function in self.functions or []], choice

    def sampling(self) -> Json:
        return {name: value for name in SAMPLING if (value := getattr(self, name)) is not None}

    def stop_sequences(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or []))

    def token_limit(self) -> int | None:
        return min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)
