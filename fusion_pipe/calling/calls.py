"""What passes between the rounds, the adapter and the providers."""

import json
import os
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from fusion_pipe.base.files import Json, sha256

MAX_OUTPUT = 32_000_000  # bytes from one call
NOWHERE = Path(os.devnull)
_STATUSES = {None: "ok", "timeout": "timeout", "cancelled": "cancelled", "late": "cancelled"}


@dataclass(frozen=True)
class Participant:
    name: str
    kind: str  # a key of providers.PROVIDERS
    family: str
    model: str | None = None
    effort: str | None = None
    quota: str = ""  # those with the same one run out together
    backup: "Participant | None" = None
    # The rest is as in docs/configuration.md.
    command: tuple[str, ...] = ()
    url: str | None = None
    key_env: str | None = None
    timeout: float | None = None
    context: int | None = None
    max_tokens: int | None = None
    max_tokens_field: str = "max_tokens"
    roles: tuple[str, ...] = ()
    compound: bool = False
    scripted: bool = False


@dataclass(frozen=True)
class Seat:
    participant: Participant
    prompt: str
    of: str | None = None  # a draft's author, a finding, a part of a packet, or a pair to compare


@dataclass(frozen=True)
class Round:
    role: str
    key: str  # the same key is the same round, whose answers are not bought again
    seats: list[Seat]
    facts: Json = field(default_factory=dict)
    web_search: bool = False
    quorum: int | None = None  # once this many have answered, the rest get `grace` seconds
    grace: float = 0
    # These are passed on to each call.
    reads: bool = True
    chat: Json | None = None
    on_text: Callable[[str], object] | None = None

    @property
    def is_spike(self) -> bool:
        return self.role == "spike"


def key_of(prompt: str, web_search: bool) -> str:
    """For a round that asks everyone the same. `fan` and `ask` must agree on it, or a repeat would be bought again."""
    return sha256(prompt + "\0web" * web_search)


class Pool(AsyncExitStack):
    """What calls share, such as connections and loaded models. It is closed when they are all done."""

    def __init__(self) -> None:
        super().__init__()
        self.shared: dict[object, Any] = {}


@dataclass(frozen=True)
class Call:
    participant: Participant
    prompt: str
    role: str
    timeout: float
    block_secrets: bool = False
    web_search: bool = False
    reads: bool = True  # False: there is no repo, so an agent gets no tools for files
    chat: Json | None = None  # the prompt as OpenAI's `messages` and `tools`, for a provider that takes those
    on_text: Callable[[str], object] | None = None  # gets the answer in pieces, as it is written
    on_step: Callable[[str], object] | None = None  # gets the path or command of each tool that an agent uses
    repo: Path = NOWHERE  # the working directory; for a spike, its parent folder is throwaway too
    work: Path = NOWHERE  # for the call's own files; an answer that an interrupted call left here is reused
    hidden: tuple[Path, ...] = ()  # not to be read, where that can be enforced
    protected: tuple[Path, ...] = ()  # to be read, but never written
    pool: Pool = field(default_factory=Pool)

    @property
    def write(self) -> bool:
        return self.role == "spike"


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    keys: str = ".*"  # a pattern for the credential variables that the program may inherit
    cwd: Path | None = None
    wrap: Callable[[str], str] = str  # from the prompt to stdin


@dataclass
class Reply:
    text: str = ""
    reason: str | None = None  # a key of failures.REMEDIES; None means answered
    detail: str | None = None
    action: Json | None = None  # a call of one of `chat`'s tools: its name, and its arguments as JSON text
    stand_in: str | None = None  # the backup that gave this reply
    retry: bool = False  # a passing failure that the program did not retry itself
    wait: float = 0  # seconds that the provider asked for before that
    called: bool = True  # False if nothing new was spent
    exit: int | None = None
    model: str | None = None
    tokens: dict[str, int] | None = None  # "input" and "output"
    cost: float | None = None  # dollars
    seconds: float | None = None
    redacted: bool = False  # a credential was taken out of the prompt or of this
    stdout: str = ""
    stderr: str = ""

    def failed(self, reason: str, detail: str | None = None) -> Self:
        self.reason, self.detail = reason, detail
        return self

    @property
    def status(self) -> str:
        return _STATUSES.get(self.reason, "error")


@dataclass
class Output:
    """What a program has printed so far."""

    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    exit: int | None = None
    quiet: float = 0  # seconds since it last printed
    _events: list[Json] = field(default_factory=list)
    _parsed: int = 0

    @property
    def errors(self) -> str:
        return self.stderr.decode(errors="replace")

    def events(self, *types: str) -> list[Json]:
        """The JSON lines on stdout, of these types if any are given. Each line is parsed once."""
        end = len(self.stdout) if self.exit is not None else self.stdout.rfind(b"\n", self._parsed) + 1
        for line in re.findall(rb"^\{.*", self.stdout[self._parsed : end], re.M):
            try:
                self._events.append(json.loads(line.decode(errors="replace")))
            except (ValueError, RecursionError):
                continue
        self._parsed = max(end, self._parsed)
        return [event for event in self._events if not types or event.get("type") in types]
