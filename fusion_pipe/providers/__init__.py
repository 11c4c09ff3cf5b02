"""One module for each way of reaching a model. CONTRIBUTING.md says how to add one."""

import importlib
from typing import Protocol, cast

from fusion_pipe.calls import Call, Launch, Output, Participant, Reply

PROVIDERS = {
    "claude": "fusion_pipe.providers.claude",
    "codex": "fusion_pipe.providers.codex",
    "opencode": "fusion_pipe.providers.opencode",
    "local": "fusion_pipe.providers.local",
    "command": "fusion_pipe.providers.command",
}


class Provider(Protocol):
    FAMILY: str | None  # of the model that answers when none is named; None if one must be named
    EFFORTS: tuple[str, ...]
    MAX_PROMPT: int  # bytes

    def default_model(self) -> str | None:
        """The model that the user's own settings choose."""

    def detect(self) -> str | None:
        """The participant to seat when no roster is given, if the user is logged in."""

    def refusal(self, call: Call) -> Reply | None:
        """Why the call cannot work here, if that is known for free."""

    def launch(self, call: Call) -> Launch:
        """The read-only invocation, or the confined one if `call.write`."""

    def read(self, output: Output, participant: Participant) -> Reply | None:
        """The outcome as soon as the output so far settles it. The program is then stopped."""


def provider(kind: str) -> Provider:
    return cast(Provider, importlib.import_module(PROVIDERS[kind]))
