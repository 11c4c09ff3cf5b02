"""One module for each way of reaching a model, with a `PROVIDER` in it. CONTRIBUTING.md says how to add one."""

import importlib
import json
import re
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

from msgspec import Struct, field

from fusion_pipe.model import Call, Participant, Reply
from fusion_pipe.util.files import MAX_INPUT, Json

PROVIDERS = {
    "claude": "fusion_pipe.providers.claude",
    "codex": "fusion_pipe.providers.codex",
    "opencode": "fusion_pipe.providers.opencode",
    "gemini": "fusion_pipe.providers.gemini",
    "grok": "fusion_pipe.providers.grok",
    "agy": "fusion_pipe.providers.agy",
    "openrouter": "fusion_pipe.providers.openrouter",
    "ollama": "fusion_pipe.providers.ollama",
    "local": "fusion_pipe.providers.local",
    "command": "fusion_pipe.providers.command",
    "acp": "fusion_pipe.providers.acp",
    "url": "fusion_pipe.providers.url",
}
CONFIGURED = ("command", "acp", "url")  # reached through that key of a participant in the configuration
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
MAX_OUTPUT = 32_000_000  # bytes from one call
BYTES_PER_TOKEN = 4
_SAFE_BYTES_PER_TOKEN = 3
_USUAL_REPLY = 8192  # tokens


class Launch(Struct, frozen=True):
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    keys: str = ".*"  # a pattern for the credential variables that the program may inherit
    cwd: Path | None = None  # by default, the call's copy
    wrap: Callable[[str], str] = str  # from the prompt to stdin


class Output(Struct):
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
            except ValueError, RecursionError:
                continue
        self._parsed = max(end, self._parsed)
        return [event for event in self._events if not types or event.get("type") in types]


def _unknown(*_: object) -> None:
    return None


class Cli(Struct, frozen=True):
    """A vendor's program, as `doctor` checks it and as the default roster finds it."""

    program: str
    tested: str | None  # the version; None if it was never run by this project
    install: str
    login: str
    account: Callable[[], str | None] = _unknown  # who is billed; None if nobody is logged in
    sandbox_problem: Callable[[], str | None] = _unknown
    seat: Callable[[], str | None] | None = None  # the participant to pick, if it is not simply the program's name


class Provider(Struct, frozen=True):
    # Either a program to launch and read...
    launch: Callable[[Call], Launch] | None = None  # read-only, or confined if the call's role writes
    read: Callable[[Output, Participant], Reply | None] = _unknown  # the outcome, as soon as the output settles it
    so_far: Callable[[Output, Call], str | None] = _unknown  # the answer until now, if it prints that as it goes
    # ...or a request to make. It fills in the reply as it goes, so that a deadline keeps what came.
    request: Callable[[Call, Reply], Awaitable[None]] | None = None

    cli: Cli | None = None
    why_unavailable: Callable[[Call], Reply | None] = _unknown  # asked before every call, so it must be quick
    diagnose: Callable[[Participant], str | None] = _unknown  # a slower look for the same, by `doctor` and `panels`
    why_unconfined: Callable[[], str | None] = _unknown  # why it can read the home folder on this machine
    family: str | None = None  # of the model that answers when none is named; None if one must be named
    default_model: Callable[[], str | None] = _unknown  # what the user's own settings choose
    quota: Callable[[Participant], str | None] = _unknown  # the account that it draws on, if not the kind's only one
    expiring_login: Callable[[Participant], Path | None] = _unknown  # its login's file, if a call will now renew that

    chats: bool = False  # it takes a call's `chat`, with turns and tools, in place of the prompt
    efforts: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # which of "max_tokens" and "web_search" it honours
    spikes: bool = False
    own_copy: bool = False  # it has no dependable read-only mode
    with_files: Callable[[Call, str], Call] | None = None  # it cannot read the repo, so this adds files to the brief

    max_prompt: int = MAX_INPUT  # bytes
    context: Callable[[Participant], int | None] = _unknown  # tokens
    overhead: int = 0  # tokens of its own system prompt and tools


@cache
def provider(kind: str) -> Provider:
    found: Provider = importlib.import_module(PROVIDERS[kind]).PROVIDER
    return found


def reply_tokens(participant: Participant, context: int) -> int:
    """How much of the context is kept free for the reply."""
    return participant.max_tokens or min(_USUAL_REPLY, context // 4)


def capacity(participant: Participant) -> int:
    """The bytes of prompt that are sure to fit."""
    module = provider(participant.kind)
    if not (context := participant.context or module.context(participant)):
        return module.max_prompt
    tokens = context - module.overhead - reply_tokens(participant, context)
    return min(tokens * _SAFE_BYTES_PER_TOKEN, module.max_prompt)
