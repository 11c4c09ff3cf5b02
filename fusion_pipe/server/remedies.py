"""What to do about a failure, for someone who has a server and its configuration but no command to repeat."""

from fusion_pipe.answer.results import Answer
from fusion_pipe.errors import FusionError, OverBudget
from fusion_pipe.providers.failures import REMEDIES

_CONFIGURATION = "in the server's configuration, and restart it."
_REMEDIES = {
    "auth": "On the server's machine, log in again, or set a valid API key and restart the server.",
    "quota": "Choose another panel, or ask again once the quota has reset.",
    "rate_limit": "Wait a minute, then ask again.",
    "server": "The provider is failing. Ask again later.",
    "connection": "Check that the provider is running, and that the server's machine can reach it.",
    "unknown_model": f"Correct the model's name {_CONFIGURATION}",
    "model_fallback": f"Another model answered. Ask again later, or name that model {_CONFIGURATION}",
    "truncated": "The reply was cut off. Ask for less, or raise `max_tokens` in the request or the panel.",
    "too_large": "Shorten the conversation, or choose a panel with a larger context.",
    "secret": f"Take the credential out, or set `secrets: redact` {_CONFIGURATION}",
    "not_installed": "Install it on the server's machine, and restart the server.",
    "unable": "Choose another panel.",
    "budget": f"Choose fewer members, or raise `budget` {_CONFIGURATION}",
    "timeout": "Ask for less, or restart the server with a larger --timeout.",
    "late": "The quorum had answered. To wait for it, give the panel a longer `grace`.",
    "bad_action": "The model's tool call does not fit the tools that it was given. Ask again.",
    "bad_json": "The model's reply does not fit `response_format`. Ask again, or simplify the schema.",
}
_OTHERWISE = "Ask again. If it keeps failing, run `fusion-pipe selftest` with its name on the server's machine."


def remedy_for(reason: str | None) -> str:
    return _REMEDIES.get(reason or "", _OTHERWISE)


def of_call(answer: Answer) -> str | None:
    """The cause and the remedy, if it failed."""
    if not answer.reason:
        return None
    cause = f"{answer.reason} ({answer.detail})" if answer.detail else answer.reason
    return f"{cause}. {remedy_for(answer.reason)}"


def of_refusal(error: FusionError) -> str:
    """The error's message, with the server's remedy in place of the command line's."""
    if isinstance(error, OverBudget):
        return f"{error.cause}. {remedy_for(error.reason)}"
    if error.reason in _REMEDIES:
        return str(error).replace(REMEDIES[error.reason], _REMEDIES[error.reason])
    return str(error)
