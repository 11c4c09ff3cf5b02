"""Finding the answer in a reply as models really write it. The last word wins, since a model may correct itself."""

import re
import unicodedata
from fractions import Fraction

_CUE = re.compile(
    r"####(?=[ $]*-?[\d,./]+ *$)|\\boxed\b|"
    r"\b(?:answer|correct (?:choice|option|value|number|total))(?: to (?:this|the) \w+)?\W{0,4}"
    r"(?:is\b|should be\b|would be\b|must be\b|[:=])|^\W*(?:final )?answer\W*$",
    re.I | re.M,
)
_CORRECTION = re.compile(r"\b(?:actually|correction|I meant?|on second thought|no,? wait|wait[,.!:]|sorry|oops)", re.I)
_NUMBER = re.compile(
    r"(?<![\w.])(?P<sign>(?<![)\]%])-)?[$€£]?(?P<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)"
    r"(?:(?P<power>e[-+]?\d{1,3})\b|/(?P<under>[1-9]\d*)(?!\.?\d))?(?: (?P<scale>thousand|million|billion)\b)?",
    re.I,
)
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_DENIED = re.compile(r"(?:\b(?:not|rather than|instead of)|n't)(?: be| option)? [$(*]*[\w,./-]*\w\)?", re.I)
# A letter alone. "A" and "I" before a word are English.
_LETTER = re.compile(
    r"(?<![\w'.])(?:\(([A-Ja-j])\)|([B-HJ]|[AI](?! (?!is\b|because\b|and\b|or\b)[a-z]))(?![\w']|\.\w))"
)
_FENCED = re.compile(r"(?ms)^[ \t]*(`{3,})[ \t]*(\w*)[^\n]*\n(.*?)(?:^[ \t]*\1[ \t]*$|\Z)")
_TAIL = 20_000  # characters; a conclusion is near the end


def number(text: str) -> Fraction | None:
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text[-_TAIL:]).replace("{,}", ",").replace("\\,", "")
    text = _DENIED.sub(
        "", re.sub(r"(?<=\d)[\u00a0\u202f](?=\d{3})", "", text).replace("\u2212", "-").replace("\\$", "$")
    )
    stated = [re.sub(r"(?<=[\w%]) \(.*", "", said).rpartition("=")[2] for said in _statements(text)]
    found = next(filter(None, map(_NUMBER.search, stated)), None)
    last_line = next((line for line in reversed(text.splitlines()) if _NUMBER.search(line)), "")
    bold = [part for part in re.findall(r"\*\*(.+?)\*\*", last_line) if _NUMBER.search(part) and part[-1] != ":"]
    found = found or next(reversed([*_NUMBER.finditer(bold[-1] if bold else last_line)]), None)
    if not found or len(found[0]) > 200:
        return None
    value = Fraction(f"{found['sign'] or ''}{found['digits'].replace(',', '')}{found['power'] or ''}")
    return value / int(found["under"] or 1) * _SCALES.get((found["scale"] or "").lower(), 1)


def letter(text: str) -> str | None:
    text = _DENIED.sub("", re.sub(r"[*_`$]|\\text\w*", "", text[-_TAIL:])).strip()
    lines = [line for line in text.splitlines() if line.strip()] or [""]
    for said in (*_statements(text), lines[-1], lines[0]):
        if alone := re.fullmatch(r"\W*([A-Ja-j])\W*", said):
            return alone[1].upper()
    for said in _statements(text):
        if found := _LETTER.search(said):
            either = re.match(r" (?:or|and) \(?[A-J]\b", said[found.end() :])  # naming two is no choice
            return None if either else (found[1] or found[2]).upper()
    marked = re.findall(r"(?m)^\W*([A-J])[).:]", text)
    for letters in (marked, *([a or b for a, b in _LETTER.findall(part)] for part in (text, lines[-1]))):
        if len(distinct := {found.upper() for found in letters}) == 1:
            return str(distinct.pop())
    return None


def phrase(text: str) -> str:
    """The stated answer, or else the whole reply."""
    return normal(next(iter(_statements(text[-_TAIL:], corrections=False)), text))


def normal(text: str) -> str:
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return " ".join(words).strip(" *_`\"'“”{}$!:").rstrip(".").strip(" *_`\"'“”{}$")


def code(text: str, defines: str = "") -> str:
    """The last block of Python that defines that name, or else anything; not the example of its use that follows."""
    blocks = [
        body for _, language, body in _FENCED.findall(text) if language.lower() in ("", "py", "python", "python3")
    ]
    for sign in (rf"(?m)^\s*(def|class) {re.escape(defines)}\b", r"(?m)^\s*(def|class) ", ""):
        if fitting := [block for block in blocks if re.search(sign, block)]:
            return str(fitting[-1])
    return text


def _statements(text: str, corrections: bool = True) -> list[str]:
    """What follows each "the answer is", and each correction after the last one, to the sentence's end. Last first."""
    ends = [cue.end() for cue in _CUE.finditer(text)]
    if corrections and ends and (again := _CORRECTION.search(text, ends[-1])):
        verbs = re.compile(
            r"(?:\b(?:it's|it is|that's|that is|should be|I meant?|make that|go with)|correction:|=)", re.I
        )
        ends += [verb.end() for verb in verbs.finditer(text, again.start())]
    sentences = (re.split(r"(?<=[.!?])\s|\n", text[end : end + 400].lstrip(" \n*:"), maxsplit=1)[0] for end in ends)
    return [sentence for sentence in sentences if sentence.strip()][::-1]
