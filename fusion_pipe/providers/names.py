"""What a model's name says: who made it, and whether another name means the same model."""

import re
from functools import cache

from msgspec import Struct

from fusion_pipe.model import Participant, Reply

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
_SMALLER = {"mini", "nano", "lite", "flash", "small", "tiny", "spark", "air"}
_TIERS = _SMALLER | {"pro", "max", "ultra", "large", "medium", "o"}  # the last as in gpt-4o
_LINES = "|".join(_FAMILIES.values())
_ROUTING = re.compile(r"\[\w+\]$|[-:](latest|free|nitro|floor|online|exacto)$|-v\d:\d\w*$")
_DATE = re.compile(r"[-@_](20\d\d-\d\d-\d\d|\d\d-20\d\d|\d{4,8})(?![\da-z])")
_SIZE = re.compile(r"(?<![a-z\d.])(?:\d+x)?\d+(?:\.\d+)?b(?![a-z])")


@cache
def family(model: str) -> str:
    """By the model's own name: the `openai` in `openai/qwen3` is only a protocol or a host."""
    name = "" if is_compound(model) else model.rstrip("/").rpartition("/")[2].lower()
    return next((maker for maker, words in _FAMILIES.items() if re.search(rf"(?<![a-z])({words})", name)), UNKNOWN)


def is_compound(model: str) -> bool:
    """A router or an ensemble behind one name. It answers under other names, and counts as one unknown family."""
    return bool(re.search(r"(^|/)(openrouter|fusion)/[^/]+$|/compound", model))


def check_model(reply: Reply, participant: Participant, asked: str | None = None) -> Reply:
    asked, observed = asked or participant.model, reply.observed_model
    if asked and observed and not (reply.reason or participant.compound) and is_other_model(asked, observed):
        return reply.failed("model_fallback", f"{asked} -> {observed}")
    return reply


def is_other_model(asked: str, observed: str) -> bool:
    """Only where the names contradict each other. An alias, a preset or a deployment's name says too little to."""
    if asked == observed:
        return False
    wanted, got = _parse(asked), _parse(observed)
    if UNKNOWN not in (wanted.family, got.family) and wanted.family != got.family:
        return True
    is_related = wanted.family == got.family != UNKNOWN or wanted.words[:1] == got.words[:1]
    return is_related and (_other_line(wanted, got) or _other_version(wanted, got) or _other_tier(wanted, got))


def same_model(asked: str, observed: str) -> bool:
    """Whether one name spells out the other, in any order of words. Of two unrelated names, neither holds."""
    shorter, longer = sorted((set(_parse(name).words) for name in (asked, observed)), key=len)
    return shorter <= longer and not is_other_model(asked, observed)


def may_be_one(member: Participant, name: str, maker: str, model: str | None) -> bool:
    """Whether the member could be that model. A default model that nobody named may well be, so it counts as that."""
    if member.family != maker:
        return False
    if member.model and model:
        return same_model(member.model, model)
    same_name = re.split("[:@#]", member.name)[0] == re.split("[:@#]", name)[0]
    return same_name or (member.family != UNKNOWN and member.kind != "command")


class _Name(Struct, frozen=True):
    family: str
    words: list[str]
    lines: set[str]  # such as claude and opus
    version: str  # without its dots, since gpt-35 is gpt-3.5
    sizes: set[str]  # such as 70b
    tiers: set[str]  # such as mini


@cache
def _parse(model: str) -> _Name:
    model = model.partition("@preset/")[0]
    name = model.rstrip("/").rpartition("/")[2].lower().replace("chatgpt", "gpt")
    name = _DATE.sub("", _ROUTING.sub("", name))
    sizes, name = set(_SIZE.findall(name)), _SIZE.sub("", name)
    words = re.findall(r"[a-z]+|\d+", name)
    lines = set(re.findall(rf"(?<![a-z])({_LINES})", name)) - {"anthropic"}
    # A number elsewhere, as in gpt-prod-2, is no version.
    after = "|".join([_LINES, *_TIERS, "^[a-z]+"])
    version = re.search(rf"(?:{after})[-_ :]?[a-z]?(\d\d?(?:[-_.p]\d\d?)*)(?![\dk])", name)
    digits = re.sub(r"\D", "", version[1]) if version else ""
    return _Name(family(model), [*words, *sorted(sizes)], lines, digits, sizes, _TIERS.intersection(words))


def _other_line(wanted: _Name, got: _Name) -> bool:
    other_size = wanted.sizes and got.sizes and wanted.sizes.isdisjoint(got.sizes)
    return bool(other_size or (wanted.lines - got.lines and got.lines - wanted.lines))


def _other_version(wanted: _Name, got: _Name) -> bool:
    """Version 6 may be resolved to 6.3, but 6.3 is not 6."""
    return bool(got.version) and not got.version.startswith(wanted.version) and f"{got.version}0" != wanted.version


def _other_tier(wanted: _Name, got: _Name) -> bool:
    """deepseek-chat may stand for a flash model, but gpt-6 does not stand for gpt-6-mini, nor gpt-4 for gpt-4o."""
    if wanted.tiers - got.tiers:
        return bool(got.tiers or got.version)
    added, is_spelled_out = got.tiers - wanted.tiers, set(wanted.words) <= set(got.words)
    if added & _SMALLER:
        return bool(wanted.version) or is_spelled_out
    return "o" in added and bool(wanted.version) and is_spelled_out
