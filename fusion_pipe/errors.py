"""Exit codes, and the one exception that reaches the user."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
lazy import difflib

DONE, FAILED, REFUSED, WRITE_LEAK, RUNNING, INTERRUPTED = 0, 1, 2, 3, 4, 130
PARTICIPANT_MARKER = "FUSION_PARTICIPANT"  # in the environment of every participant
NESTED = "a participant cannot start fusion-pipe. Answer the prompt yourself."


class FusionError(Exception):
    """A message that names the cause and the remedy, and the exit code that goes with it."""

    def __init__(self, message: str, code: int = REFUSED, reason: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason  # for calls that were refused: the reason that a failed call would have


class OverBudget(FusionError):
    def __init__(self, cause: str) -> None:
        remedy = "Raise the cap with --max-calls, --max-seconds or --max-dollars, if the user agrees."
        super().__init__(f"{cause}. {remedy}", reason="budget")
        self.cause = cause


def unknown(what: str, word: object, known: Iterable[str]) -> FusionError:
    choices = sorted(known)
    close = difflib.get_close_matches(str(word).lower(), choices, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return FusionError(f"unknown {what} '{word}'.{hint} Known: {', '.join(choices) or 'none'}.")


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    """Around the imports of an optional part."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise FusionError(f"{error.name} is missing. {extra_remedy(name)}.") from error


def extra_remedy(name: str) -> str:
    return f'Install fusion-pipe with its `{name}` extra, as in: pip install ".[{name}]"'
