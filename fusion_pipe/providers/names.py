"""What a model's name says: who made it, and whether another name means the same model."""

import re
from functools import cache

from fusion_pipe.model import Participant

UNKNOWN = "unknown"
_FAMILIES = {
    "deepseek": "deepseek",  # first: its distilled models carry other makers' names too
    "anthropic": "claude|opus|sonnet|haiku|fable|anthropic",
    "openai": r"gpt|chatgpt|codex|o[134]\b",
    "google": "gemini|gemma",
    "xai": "grok",
    "qwen": "qwen|qwq",
    "meta": "llama|codellama",
    "mistral": "mistral|mixtral|codestral|devstral|magistral",
    "moonshot": "kimi",
    "zai": "glm",
    "minimax": "minimax",
    "microsoft": "phi",
    "huggingface": "smollm",
}
_SMALLER = {"mini", "nano", "lite", "flash", "small", "tiny", "spark"}


@cache
def family(model: str) -> str:
    """By the model's own name: the `openai` in `openai/qwen3` is only a protocol or a host."""
    name = "" if is_compound(model) else model.rstrip("/").rpartition("/")[2].lower()
    return next((maker for maker, words in _FAMILIES.items() if re.search(rf"(?<![a-z])({words})", name)), UNKNOWN)


def is_compound(model: str) -> bool:
    """A router or an ensemble behind one name. It answers under other names, and counts as one unknown family."""
    return bool(re.search(r"(^|/)(openrouter|fusion)/[^/]+$|/compound", model))


def same_model(asked: str, observed: str) -> bool:
    """True for an alias that was resolved or a suffix that was added, unless that suffix names a smaller model."""
    wanted, got = _words(asked), _words(observed)
    shorter, longer = sorted((wanted, got), key=len)
    for start in range(len(longer)):
        if longer[start : start + len(shorter)] == shorter:
            rest = longer[start + len(shorter) :]
            lost_version = longer is wanted and rest and re.fullmatch(r"\d\d?", rest[0])
            return not lost_version and not _SMALLER.intersection(rest)
    return False


def may_be_one(member: Participant, name: str, maker: str, model: str | None) -> bool:
    """Whether the member could be that model. A default model that nobody named may well be, so it counts as that."""
    if member.family != maker:
        return False
    if member.model and model:
        return same_model(member.model, model)
    same_name = re.split("[:@#]", member.name)[0] == re.split("[:@#]", name)[0]
    return same_name or (member.family != UNKNOWN and member.kind != "command")


def _words(model: str) -> list[str]:
    return re.findall(
        r"[a-z0-9]+",
        re.sub(r"\[\w+\]$|[-:](latest|free|nitro|floor|online|exacto)$", "", model.rpartition("/")[2].lower()),
    )
