"""What a fusion returns. These are the library's public types, and the JSON of `ask` and `/fuse`."""

from dataclasses import dataclass
from typing import Self

from msgspec import to_builtins

from fusion_pipe.model import Participant, Reply
from fusion_pipe.providers import failures


@dataclass(frozen=True)
class Answer:
    """One participant's reply. What is not known is None, never 0."""

    participant: str
    text: str  # after a failure, whatever had come
    status: str  # ok, error, timeout or cancelled
    reason: str | None = None
    detail: str | None = None
    model: str | None = None
    seconds: float | None = None
    tokens: dict[str, int] | None = None  # input and output
    cost: float | None = None  # dollars
    tool_call: dict[str, str] | None = None  # name, and arguments as JSON text
    stand_in: str | None = None  # the backup that really answered
    configured_model: str | None = None  # the name that was asked for; `model` is the one that the provider reported
    hit_token_limit: bool = False

    @classmethod
    def of(cls, member: Participant, reply: Reply) -> Self:
        return cls(
            participant=member.name,
            text=reply.text,
            status=reply.status,
            reason=reply.reason,
            detail=reply.detail,
            model=reply.observed_model or (None if reply.stand_in else member.model),
            seconds=reply.seconds,
            tokens=to_builtins(reply.tokens),
            cost=reply.cost,
            tool_call=to_builtins(reply.tool_call),
            stand_in=reply.stand_in,
            configured_model=member.backup.model if reply.stand_in and member.backup else member.model,
            hit_token_limit=reply.hit_token_limit,
        )

    @property
    def failure(self) -> str | None:
        """The cause and the remedy."""
        return failures.explain(self.reason, self.detail) if self.reason else None


@dataclass(frozen=True)
class Totals:
    """`cost` and `tokens` add up what is known. The calls that they leave out are counted beside them."""

    calls: int = 0
    seconds: float = 0
    cost: float | None = 0
    cost_unknown: int = 0
    tokens: dict[str, int] | None = None
    tokens_unknown: int = 0


@dataclass(frozen=True)
class Fusion:
    answer: str | None  # the judge's; or a lone survivor's, and then `fused` is False
    fused: bool
    members: list[Answer]
    judge: Answer | None  # None if it was not called
    totals: Totals
    notes: list[str]  # why it is not fused, and who is missing
    tool_call: dict[str, str] | None = None
    cached: bool = False

    @property
    def complete(self) -> bool:
        """No call failed. One that the quorum did not wait for is no failure."""
        calls = [*self.members, *filter(None, [self.judge])]
        return self.answer is not None and all(call.reason in (None, "late") for call in calls)
