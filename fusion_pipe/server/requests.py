"""What a client may send."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class FuseRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: str
    panel: str | None = Field(None, description="Needed unless `members` is given.")
    members: list[str] = Field([], max_length=256, description="Members or judges of any of the server's panels.")
    judge: str | None = Field(None, description="One of the same. Default: the panel's, else the first member.")
    template: str | None = Field(None, description="A name from `GET /panels`, never a path.")
    quorum: int | None = Field(None, description="Once this many have answered, the rest get `grace` seconds.")
    grace: float | None = None
    web_search: bool = False
    stream: bool = Field(False, description="Send events: each `member`, the judge's `text`, and then the `result`.")


class ChatRequest(BaseModel):
    """Other fields, such as `temperature` and `max_tokens`, are ignored: the panel sets its members' options."""

    model: str = Field(description="`fusion/<panel>`")
    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    n: Literal[1] | None = None
    stream: bool | None = False
    stream_options: dict[str, Any] | None = None
