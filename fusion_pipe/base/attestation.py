"""The key that signs receipts."""

import hmac
import os

VARIABLE = "FUSION_ATTESTATION_KEY"
_taken: list[str] = []


def take_key() -> None:
    """Out of the environment, before any child process can inherit it."""
    if key := os.environ.pop(VARIABLE, ""):
        _taken.append(key)


def secrets() -> dict[str, str]:
    return {VARIABLE: _taken[-1]} if _taken else {}


def sign(digest: str) -> str | None:
    return hmac.new(os.fsencode(_taken[-1]), digest.encode(), "sha256").hexdigest() if _taken else None
