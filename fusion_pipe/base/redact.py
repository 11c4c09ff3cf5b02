"""Finding credentials: by their shape in text, and by the names of variables and files."""

import os
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from fusion_pipe.base import attestation
from fusion_pipe.base.text import plain

MARK = "[REDACTED]"
CREDENTIAL_VARIABLE = re.compile(
    r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|PAT|CREDENTIALS?)($|_(?!FILE|PATH|DIR|URL|NAME))", re.I
)
CREDENTIAL_FILE = re.compile(
    r"""^(?:[^/]*+/)*?(?=[^/]*+$|\.)(  # the last name in the path, or a dot folder
        \.env(\.(?!(\w+\.)?(example|sample|template|dist|defaults?)$)[^/]+)? | [^/]+\.env | \.envrc | \.dev\.vars
      | [._]netrc | \.npmrc | \.pypirc | \.pgpass | \.htpasswd | \.git-credentials | \.vault-token | kubeconfig
      | id_(rsa|dsa|ecdsa|ed25519)(_sk)? | [^/]+\.(pem|key|p12|pfx|p8|jks|keystore|ppk|kdbx|tfstate(\.backup)?)
      | \.?credentials(\.(json|ya?ml|toml))? | \.?secrets?\.(json|ya?ml|toml) | terraform\.tfvars
      | (service[-_]?account|client_secret)[^/]*\.json
      | \.(aws|ssh|gnupg|kube)/.* | \.docker/config\.json | \.codex/auth\.json
    )$""",
    re.I | re.X,
)


def _word(start: str, also: str) -> str:
    """`start`, where it does not go on from a word. The n of an escaped newline is no word."""
    return rf"{start}(?:(?<![A-Za-z0-9{also}]{start})|(?<=\\[nrt]{start}))"


_INSIDE = r"(?:(?!-----)[\s\S])"
_KEY_LABEL = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
# Each starts with a literal, up to its first bracket or backslash. Group 1, if any, is the secret part.
_SHAPES = (
    # Up to the END line. A block that was cut short is taken as far as its base64 goes.
    rf"-----BEGIN {_KEY_LABEL}(?:(?={_INSIDE}{{0,200}}?[A-Za-z0-9+/]{{16}}){_INSIDE}*+-{{5,6}}END {_KEY_LABEL}"
    r"|(?:(?:\s|\\[nr])++-?[A-Za-z0-9+/=]{16,}+)++)",
    _word("sk-", "-") + r"(?:(?:ant|proj|svcacct|admin|or-v1)-[\w-]{16,}|(?=[\w-]{0,60}?[^\W_]{20})[\w-]{20,})",
    r"sk_(?:live|test)_[A-Za-z0-9]{16,}",
    r"rk_(?:live|test)_[A-Za-z0-9]{16,}",
    r"whsec_[A-Za-z0-9+/]{24,}",
    r"gh[pousr]_[A-Za-z0-9]{30,}",
    r"github_pat_\w{30,}",
    r"glpat-[\w-]{20,}",
    r"gsk_[A-Za-z0-9]{40,}",
    *(_word(start, "+/") + "[A-Z0-9]{16}(?![A-Za-z0-9+/])" for start in ("AKIA", "ASIA")),
    _word("AIza", "+/") + r"[\w-]{35,}",
    r"ya29\.[\w.-]{30,}",
    r"GOCSPX-[\w-]{24,}",
    r"xox[abeprs]-\d[A-Za-z0-9-]{10,}",
    r"xai-[A-Za-z0-9]{40,}",
    r"hf_[A-Za-z0-9]{30,}",
    r"npm_[A-Za-z0-9]{36,}",
    r"pypi-AgE[\w-]{40,}",
    r"dop_v1_[a-f0-9]{64}",
    r"SG\.[\w-]{22}\.[\w-]{43}",
    _word("eyJ", "_-") + r"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{10,}",
    r"hooks\.slack\.com/services/(T\w+/B\w+/\w{20,})",
    r"AccountKey=([A-Za-z0-9+/]{40,}={0,2})",
    # Not a placeholder such as ${PASSWORD}, <password> or %s.
    r"://[^\s:/@'\"\[]{0,200}+:(?![$<{*\[]|%[s(]|pass(?:w(?:or)?d)?@)([^\s/'\"`]{1,200})@(?=[\w\[])",
)
_STARTS = [(re.split(r"[\\([]", shape)[0], shape) for shape in _SHAPES]
# A random-looking value given to a credential's name: letters and digits mixed, unlike code.
_NAMED = (
    r"(?:(?:api[_-]?key|access[_-]?key|secret(?:[_-]?key)?|token|passw(?:or)?d)"
    r"(?:\\{0,7}['\"])?[ \t]{0,9}[:=][ \t]{0,9}(?:\\{0,7}['\"])?"  # the quotes may be escaped, inside JSON
    r"|bearer |authorization\\?['\"]?: \\?['\"]?basic )"
    r"(?=[\w+/-]{0,60}?\d[a-z]{1,20}\d)([\w+/-]{16,}+={0,2})(?![(\[]|\.\w)"
)


def redact(text: str, secrets: list[str] | None = None) -> tuple[str, int]:
    """The text without its credentials, and how many there were."""
    text, total = (_without_shapes if len(text) > 1000 else _without_shapes.__wrapped__)(text)
    for value in secret_values() if secrets is None else secrets:
        total += text.count(value)
        text = text.replace(value, MARK)
    return text, total


@lru_cache(4)  # a round sends one long prompt to everyone
def _without_shapes(text: str) -> tuple[str, int]:
    total = 0
    for start, shape in _STARTS:
        if start in text:  # most never come up, and so are never compiled
            text, found = re.subn(shape, _mask, text, flags=re.A)
            total += found
    text, found = re.subn(_NAMED, _mask, text, flags=re.I | re.A) if text else ("", 0)
    return text, total + found


def clean(text: str) -> str:
    """Fit to store and to show."""
    return redact(plain(text))[0]


def redact_json(value: Any, secrets: list[str] | None = None) -> Any:
    if not value:
        return value
    secrets = secret_values() if secrets is None else secrets
    if isinstance(value, dict):
        return {key: redact_json(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_json(item, secrets) for item in value]
    return redact(value, secrets)[0] if isinstance(value, str) else value


def _mask(match: re.Match[str]) -> str:
    start, end = match.span(match.re.groups)
    return match.string[match.start() : start] + MARK + match.string[end : match.end()]


def secret_values(also: Mapping[str, str] = {}) -> list[str]:
    """Longest first. A short value or a plain word would match ordinary text, and a path is no secret."""
    sources = (os.environ, also, attestation.secrets())
    values = {source[name] for source in sources for name in source if _is_credential(name)}
    kept = (value for value in values if len(value) >= (16 if value.isalpha() else 10) and not value.startswith("/"))
    return sorted(kept, key=len, reverse=True)


@cache
def _is_credential(variable: str) -> bool:
    return bool(CREDENTIAL_VARIABLE.search(variable))
