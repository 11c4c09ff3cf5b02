"""Keeping credentials out of text.

Text on its way to a model loses whatever is shaped like a credential: `redact`. Text that a model wrote loses only
the values that are known to be secrets: `without_known`.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from msgspec import Struct

MARK = "[REDACTED]"
SIGNING_KEY = "FUSION_ATTESTATION_KEY"
withheld_variables: dict[str, str] = {}  # taken out of the environment at the start, so that no child inherits them
key_variables: set[str] = set()  # those that the configuration names as a participant's key

CREDENTIAL_VARIABLE = re.compile(
    r"(^|_)(API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|PAT|CREDENTIALS?)($|_(?!FILE|PATH|DIR|URL|NAME))", re.I
)
# The value of any other credential variable is a secret only if it looks random: SORT_KEY=created_at is none.
_SURELY_SECRET = re.compile(r"(^|_)((API|ACCESS|SECRET|PRIVATE)_?KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE))$", re.I)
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


def _starting_a_word(start: str, also: str) -> str:
    """A pattern for `start` where no letter, digit or one of `also` precedes it. An escaped newline may."""
    return rf"{start}(?:(?<![A-Za-z0-9{also}]{start})|(?<=\\[nrt]{start}))"


# Each starts with a literal, up to its first bracket or backslash. Group 1, if there is one, is the secret part.
_VENDOR_SHAPES = (
    _starting_a_word("sk-", "-")
    + r"(?:(?:ant|proj|svcacct|admin|or-v1)-[\w-]{16,}|(?=[\w-]{0,60}?[^\W_]{20})[\w-]{20,})",
    *(f"{start}_[A-Za-z0-9]{{16,}}" for start in ("sk_live", "sk_test", "rk_live", "rk_test")),
    r"whsec_[A-Za-z0-9+/]{24,}",
    r"gh[pousr]_[A-Za-z0-9]{30,}",
    r"github_pat_\w{30,}",
    r"glpat-[\w-]{20,}",
    r"gsk_[A-Za-z0-9]{40,}",
    *(_starting_a_word(start, "+/") + "[A-Z0-9]{16}(?<!EXAMPLE)(?![A-Za-z0-9+/])" for start in ("AKIA", "ASIA")),
    _starting_a_word("AIza", "+/") + r"[\w-]{35,}",
    r"ya29\.[\w.-]{30,}",
    r"GOCSPX-[\w-]{24,}",
    r"xox[abeprs]-\d[A-Za-z0-9-]{10,}",
    r"xai-[A-Za-z0-9]{40,}",
    r"hf_[A-Za-z0-9]{30,}",
    r"npm_[A-Za-z0-9]{36,}",
    r"pypi-AgE[\w-]{40,}",
    r"dop_v1_[a-f0-9]{64}",
    r"SG\.[\w-]{22}\.[\w-]{43}",
    _starting_a_word("eyJ", "_-") + r"[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{10,}",
    r"hooks\.slack\.com/services/(T\w+/B\w+/\w{20,})",
    r"AccountKey=([A-Za-z0-9+/]{40,}={0,2})",
)
_SHAPES_BY_START = [(re.split(r"[\\([]", shape)[0], shape) for shape in _VENDOR_SHAPES]
_URL_PASSWORD = r"""://[\w.%+~-]{0,200}+:
    (?![$<{*\[]|%[a-z(+#]@|%\(|pass(?:w(?:or)?d)?@|\d+[?#])  # not a placeholder, and not a port before a query
    ([^\s/'"`(){}<>;|\[]{1,200})@(?!sha\d+:)(?=[\w\[])"""
_PEM_HEADER = r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_PEM_GAP = r"""(?:[\s"'`+,.\#*>]|\\[nr]?|-(?!----)|(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]{0,80}){0,200}+"""
_PEM_LINE = rf"{_PEM_GAP}([A-Za-z0-9+/=]++)({_PEM_GAP}(?:=[\w+/]{{4}}{_PEM_GAP})?-{{5,6}}END)?"
_QUOTE = r"""(?:\\{0,7}["'`])"""  # escaped, inside JSON
_SPACE = r"[ \t]{0,80}+(?:\r?\n[+-]?[ \t]{0,80}+)?"  # a new line may start with a diff's sign
_DEFAULT = r"(?:default[ ]?=[ ]?)?"
# What follows a credential's name, in lower case. The value is in one of the groups.
_ASSIGNMENT = rf"""(?![_-]?(?:id|name|file|path|url|hash|type|iz))[\w-]{{0,30}}+ {_QUOTE}? [\])?]?
    (?: [ \t]{{0,80}}+ (?: := | => | :-(?=\w+\}}) | :[ ][|>][+-]? | [=:>] | ,(?=\s*{_DEFAULT}{_QUOTE})
                        | \|\| | \?\? | or\b )
      | :?[ ][\w.\[\]|<>&*'\ ]{{1,40}}=               # a type, as in `api_key: str =`
      | :[ ]\w{{1,20}}\[[^=\n]{{1,40}}\][ ]?=           # a type with arguments
      | ,?{_SPACE} {_QUOTE}? value {_QUOTE}? [ \t]*[:=]  # Kubernetes
      | [ ]\{{ [^{{}}]{{0,300}}? default [ \t]*=        # a Terraform variable
      | [ ] )
    {_SPACE} (?: [\w.\[\]]{{0,30}}[({{] {_SPACE} )? {_DEFAULT}  # a call, or brackets
    (?: [brf]?{_QUOTE} ([^\s"'`\\(){{}}<>;|\[\]]{{12,}}+ | [\w!@\#$%^&*()=+-]{{50,}}+) {_QUOTE}  # or Django's
      | ([\w!@\#$%^&*+-]{{16,}}+) (?=\r?\n|\Z)
      | {_QUOTE}? ([\w+/-]{{16,}}+={{0,2}}) (?![(\[]|\.\w) )"""
_KEY_KINDS = ("api", "access", "secret", "private", "auth", "app", "client", "master", "signing", "encryption")
# The words that name a credential, each with a pattern for what must hold at its end.
_NAMES = dict.fromkeys(("key", "secret", "token", "pwd", "credential"), "")
_NAMES |= {"pass": "(?:w|phrase|(?<=[_-]pass)(?![a-z]))", "bearer": "(?![a-z])", "basic": "(?![a-z])"}
_UTF16_MARKS = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}
_PIECE = re.compile(r"[\w-]{16,}", re.A)  # the unit in which masked values are remembered


class Found(NamedTuple):
    start: int
    end: int
    by_context: bool  # only its place makes it look like a secret, so in a model's example it is likely none


class MaskedFile(NamedTuple):
    content: bytes
    digests: frozenset[str]  # of the credentials that it held


class Secrets(Struct, frozen=True):
    values: tuple[str, ...] = ()  # longest first
    digests: frozenset[str] = frozenset()  # of the values that the pipe has masked in the repo or in a prompt


def known_secrets(keys: Iterable[str] = (), digests: frozenset[str] = frozenset()) -> Secrets:
    """The values of the user's credential variables, and these keys."""
    values = {*keys, *secret_values(os.environ.items()), *withheld_variables.values()}
    values |= {os.environ.get(name, "") for name in key_variables}
    # A short value or a plain word would match ordinary text, and a path is no secret.
    usable = (value for value in values if len(value) >= (16 if value.isalpha() else 10) and value[0] != "/")
    return Secrets(tuple(sorted(usable, key=len, reverse=True)), digests)


def secret_values(variables: Iterable[tuple[str, str]]) -> list[str]:
    return [value for name, value in variables if _is_secret(name, value)]


@cache
def _is_secret(name: str, value: str) -> bool:
    return bool(_SURELY_SECRET.search(name) or (CREDENTIAL_VARIABLE.search(name) and looks_random(value)))


def without_known(text: str, secrets: Secrets | None = None) -> str:
    known = known_secrets() if secrets is None else secrets
    for value in known.values:
        text = text.replace(value, MARK)
    return _without_masked(text, known.digests) if known.digests else text


@lru_cache(2)  # a round sends one long prompt to everyone
def _without_masked(text: str, digests: frozenset[str]) -> str:
    return _PIECE.sub(lambda piece: MARK if _digest(piece[0]) in digests else piece[0], text)


def redact(text: str, secrets: Secrets | None = None, spared: frozenset[str] = frozenset()) -> str:
    """Only the secret itself is replaced, so every line keeps its number."""
    parts, position = [], 0
    for start, end, _ in find(text):
        if text[start:end] not in spared:
            parts += [text[position:start], MARK]
            position = end
    return without_known("".join([*parts, text[position:]]), secrets)


def masked_file(content: bytes) -> MaskedFile | None:
    """None if it holds no credential. Each byte of the rest stays, as these encodings map any bytes there and back."""
    encoding = "latin-1" if len(content) % 2 else _UTF16_MARKS.get(content[:2], "latin-1")
    if not find(text := content.decode(encoding, "surrogatepass")):
        return None
    return MaskedFile(redact(text, Secrets()).encode(encoding, "surrogatepass"), digests_in(text))


def marks_added(before: str, after: str) -> int:
    return after.count(MARK) - before.count(MARK)


def digests_in(text: str, spared: frozenset[str] = frozenset()) -> frozenset[str]:
    """For knowing this text's credentials again, without keeping them."""
    spans = ((start, end) for start, end, _ in find(text) if text[start:end] not in spared)
    pieces = (piece for start, end in spans for piece in _PIECE.findall(text, start, end))
    return frozenset(_digest(piece) for piece in pieces if looks_random(piece))


def examples_in(answers: Iterable[str]) -> frozenset[str]:
    """What `redact` must spare where one participant's answer is shown to another."""
    return frozenset(text[start:end] for text in answers for start, end, by_context in find(text) if by_context)


@lru_cache(2)  # a round sends one long prompt to everyone
def find(text: str) -> list[Found]:
    """Where the text is shaped like a credential, in order and with no overlap."""
    found = [*_private_keys(text), *_assigned_values(text)]
    for start, shape in _SHAPES_BY_START:
        if start in text:  # most never come up, and so are never compiled
            found += (Found(*match.span(match.re.groups), False) for match in re.finditer(shape, text, re.A))
    if "://" in text:
        found += (Found(*match.span(1), True) for match in re.finditer(_URL_PASSWORD, text, re.A | re.X))
    separate: list[Found] = []
    for span in sorted(found):
        if separate and span.start < separate[-1].end:
            last = separate.pop()
            span = Found(last.start, max(last.end, span.end), last.by_context and span.by_context)
        separate.append(span)
    return separate


def _private_keys(text: str) -> Iterator[Found]:
    for header in re.finditer(_PEM_HEADER, text) if "PRIVATE KEY" in text else ():
        position = header.end()
        while line := re.compile(_PEM_LINE).match(text, position):
            is_last = bool(line[2]) and position > header.end()
            if not (is_last or len(line[1]) >= 60 or (len(line[1]) >= 16 and looks_random(line[1]))):
                break
            yield Found(*line.span(1), False)
            position = line.end(1)


def _assigned_values(text: str) -> Iterator[Found]:
    lower = text.encode("latin-1", "replace").lower().decode("latin-1")  # unlike str.lower, it keeps each position
    for name in (name for name in _NAMES if name in lower):
        for match in re.finditer(name + _NAMES[name] + _ASSIGNMENT, lower, re.A | re.X):
            start, end = match.span(match.lastindex or 0)
            is_named = name != "key" or _names_a_secret_key(text[max(0, match.start() - 12) : match.start() + 1])
            if is_named and looks_random(text[start:end]):
                yield Found(start, end, True)


def _names_a_secret_key(up_to_k: str) -> bool:
    """`apikey`, `stripeKey` and `tls.key` do. `key` alone, `monkey` and `publicKey` do not."""
    before = up_to_k[:-1].lower().rstrip("_-.")
    is_second_word = re.search(r"(?:[A-Za-z\d][_.-][Kk]|[A-Za-z\d]K)$", up_to_k)
    return before.endswith(_KEY_KINDS) or bool(is_second_word and not before.endswith(("pub", "public")))


def looks_random(value: str) -> bool:
    """Names are made of words. In a random value, letter case and digits change every few characters."""
    if re.fullmatch(r"[0-9a-fA-F-]{16,}", value):
        return len(set(value)) > 5
    parts = re.split(r"[\W_]+", value)
    in_words = sum(len(part) for part in parts if re.fullmatch(r"[A-Z]?[a-z]{2,14}|[A-Z]{2,14}", part))
    if in_words * 2 > len(value):
        return False
    runs = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", value)
    longest = max(parts, key=len)
    if len(longest) >= 16 and len(re.findall(r"\d+", longest)) >= 3:
        return True
    has_few_vowels = len(longest) >= 20 and len(re.findall("[aeiou]", longest, re.I)) < len(longest) / 4
    return (len(runs) >= 4 and sum(map(len, runs)) < 3 * len(runs)) or (has_few_vowels and len(set(longest)) > 9)


def _digest(piece: str) -> str:
    return hashlib.sha256(piece.encode()).hexdigest()[:16]
