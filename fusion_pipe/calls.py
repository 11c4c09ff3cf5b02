"""What passes between the rounds, the adapter and the providers."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from fusion_pipe.files import Json


@dataclass(frozen=True)
class Participant:
    name: str
    kind: str  # a key of providers.PROVIDERS
    family: str
    model: str | None = None
    effort: str | None = None
    command: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    participant: Participant
    prompt: str
    repo: Path  # the working directory
    work: Path  # for the call's own files; an answer that an interrupted call left here is used again
    timeout: float
    write: bool = False  # a spike: `repo` and its parent folder are throwaway
    hidden: tuple[Path, ...] = ()  # not to be read, where the CLI can enforce that
    block_secrets: bool = False


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    keys: str = ".*"  # a pattern for the credential variables that the program may inherit
    cwd: Path | None = None
    header: str = ""  # goes before the prompt


@dataclass
class Reply:
    text: str = ""
    reason: str | None = None  # a key of failures.REMEDIES; None means answered
    detail: str | None = None
    retry: bool = False  # a passing failure that the program did not retry itself
    exit: int | None = None
    model: str | None = None
    tokens: dict[str, int] | None = None
    cost: float | None = None
    seconds: float | None = None
    redacted: int = 0
    stdout: str = ""
    stderr: str = ""

    @property
    def status(self) -> str:
        return {None: "ok", "timeout": "timeout", "cancelled": "cancelled"}.get(self.reason, "error")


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
