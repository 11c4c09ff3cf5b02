"""A client's `stop` and `max_tokens`. The pipe applies them itself, since a CLI takes neither."""

from dataclasses import dataclass

from fusion_pipe.model import Participant
from fusion_pipe.providers import BYTES_PER_TOKEN, provider

# Clients send a large `max_tokens` unasked, and a provider refuses one that is over its model's maximum.
_MOST_FORWARDED = 8192


@dataclass(frozen=True)
class Limits:
    stop: tuple[str, ...] = ()
    max_tokens: int | None = None

    @property
    def forwarded_tokens(self) -> int | None:
        return self.max_tokens if self.max_tokens and self.max_tokens <= _MOST_FORWARDED else None

    def cutter(self, author: Participant | None = None) -> Cutter:
        """A provider that was sent the limit counts real tokens. For any other, they are estimated."""
        if not self.max_tokens or (self.forwarded_tokens and author and provider(author.kind).chats):
            return Cutter(self.stop, None)
        return Cutter(self.stop, self.max_tokens * BYTES_PER_TOKEN)


class Cutter:
    """Ends one text at its first stop sequence or its size limit, however the text is split into pieces."""

    def __init__(self, stop: tuple[str, ...], most_bytes: int | None) -> None:
        self._stop, self._bytes_left, self._held = stop, most_bytes, ""
        self.ended_by: str | None = None  # "stop" or "length"

    def feed(self, piece: str, is_last: bool = False) -> str:
        """The text that can be passed on now. What may be the start of a stop sequence is held back."""
        if self.ended_by:
            return ""
        text = self._held + piece
        end = min((text.index(sequence) for sequence in self._stop if sequence in text), default=len(text))
        undecided = len(text) if is_last else self._undecided_from(text)
        if end < len(text) and end <= undecided:
            self.ended_by = "stop"
        end = min(end, undecided)
        self._held = text[end:]
        return self._within_size(text[:end])

    def _undecided_from(self, text: str) -> int:
        starts = (
            start
            for sequence in self._stop
            for start in range(max(0, len(text) - len(sequence) + 1), len(text))
            if sequence.startswith(text[start:])
        )
        return min(starts, default=len(text))

    def _within_size(self, text: str) -> str:
        if self._bytes_left is None:
            return text
        encoded = text.encode()
        if len(encoded) > self._bytes_left:
            self.ended_by = "length"
            return encoded[: self._bytes_left].decode(errors="ignore")
        self._bytes_left -= len(encoded)
        return text
