"""One module for each way of reaching a model, with a `PROVIDER` in it. CONTRIBUTING.md says how to add one."""

import importlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache

from fusion_pipe.base import files
from fusion_pipe.calling.calls import Call, Launch, Output, Participant, Reply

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


def _unknown(*_: object) -> None:
    return None


@dataclass(frozen=True)
class Cli:
    """A vendor's program, as `doctor` checks it and as the default roster finds it."""

    program: str
    tested: str | None  # None: never run here, and never picked automatically
    install: str
    login: str
    account: Callable[[], str | None] = _unknown  # who is billed; None if nobody is logged in
    sandbox_problem: Callable[[], str | None] = _unknown
    seat: Callable[[], str | None] | None = None  # the participant to pick, if it is not simply the program's name


@dataclass(frozen=True)
class Provider:
    # Either a program to launch and read...
    launch: Callable[[Call], Launch] | None = None  # read-only, or confined if `call.write`
    read: Callable[[Output, Participant], Reply | None] = _unknown  # the outcome, as soon as the output settles it
    so_far: Callable[[Output, Call], str] = lambda *_: ""  # the answer until now, if it prints that as it goes
    # ...or a request to make. It fills in the reply as it goes, so that a deadline keeps what came.
    request: Callable[[Call, Reply], Awaitable[None]] | None = None

    cli: Cli | None = None
    refusal: Callable[[Call], Reply | None] = _unknown  # why the call cannot work, if that is known for free
    obstacle: Callable[[Participant], str | None] = _unknown  # the same, where finding out is only worth it to `doctor`
    family: str | None = None  # of the model that answers when none is named; None if one must be named
    default_model: Callable[[], str | None] = _unknown  # what the user's own settings choose
    quota: Callable[[Participant], str | None] = _unknown  # the account that it draws on, if not the kind's only one

    chats: bool = False  # it takes a call's `chat`, with turns and tools, in place of the prompt
    efforts: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # which of "max_tokens" and "web_search" it honours
    spikes: bool = False
    own_copy: bool = False  # it has no dependable read-only mode
    inline: int = 0  # it cannot read the repo, and gets files in a prompt of up to this many tokens

    max_prompt: int = files.MAX_INPUT  # bytes
    context: Callable[[Participant], int | None] = _unknown  # tokens
    overhead: int = 0  # tokens of its own system prompt and tools


@cache
def provider(kind: str) -> Provider:
    found: Provider = importlib.import_module(PROVIDERS[kind]).PROVIDER
    return found
