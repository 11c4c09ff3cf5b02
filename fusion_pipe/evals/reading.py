"""Finding the answer in a reply as models really write it. The last word wins, since a model may correct itself."""

import re
import unicodedata
from fractions import Fraction

_TAIL = 20_000  # characters; a conclusion is near the end
_CUE = re.compile(
    r"####(?=[ $]*-?[\d,./]+ *$)|\\boxed\b|^\W*(?:final )?answer\W*$|"
    r"\b(?:answer|correct (?:choice|option|value|number|total))(?: to (?:this|the) \w+)?\W{0,4}"
    r"(?:is\b|should be\b|would be\b|must be\b|[:=])",
    re.I | re.M,
)
# Earlier in a cue's sentence, these make it someone else's answer, or a supposed one.
_NOT_OWN = re.compile(
    r"(?:\(if|\bif\b[^.]*\b(?:were|had))\b[^.!?\n]*$|"
    r"(?:(?<!here)['\u2019]s|\b(?:their|its|other|wrong|tempting)) (?:final )?$",
    re.I,
)
_DOUBT = re.compile(r"\b(?:actually|correction|I meant?|on second thought|wait[,.!:]|sorry|oops)", re.I)
_RETRACTION = re.compile(
    r"\b(?:made an? (?:mistake|error)|miscalculated|(?:was|is|'s) (?:wrong|incorrect))\b|\bno,", re.I
)
_RESTATED = re.compile(r"\b(?:it's|it is|that's|that is|should be|I meant?|make that|go with)|correction:|=", re.I)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z][a-z]\.)(?<!\b[A-Z]\.[A-Z]\.)(?<=[.!?])\s|\n")  # but not St. or U.S.
_REASON = re.compile(r"(?<=[\w%*$}]) \(|\b(?:because|since|as|given)\b|[,;] ")
_NUMBER = re.compile(
    r"(?<![\w.^])(?<!\^\{)(?P<sign>(?<![)\]%])-)?[$€£]?(?:(?P<whole>\d+) (?=\d+/[1-9]))?"
    r"(?P<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)"
    r"(?:(?P<power>e[-+]?\d{1,3})\b|/(?P<under>[1-9]\d*)(?!\.?\d))?(?: (?P<scale>thousand|million|billion)\b)?",
    re.I,
)
_AT_ONCE = re.compile(r"(?i)(?:[\W_]|\b(?:about|approximately|exactly|therefore|thus|then|boxed|text\w*)\b)*")
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_DENIED = re.compile(r"(?:\b(?:not|rather than|instead of)|n't)(?: be| option)? [$(*]*[\w,./-]*\w\)?", re.I)
# A letter alone. "A" and "I" before most words are English.
_LETTER = re.compile(
    r"(?<![\w'.])(?:([A-Ja-j])\)|([B-HJ]|[AI](?! (?!(?:is|because|since|as|and|or)\b)[a-z]))(?![\w']|\.\w))"
)
_FENCED = re.compile(r"(?ms)^[ \t]*(`{3,})[ \t]*(\w*)[^\n]*\n(.*?)(?:^[ \t]*\1[ \t]*$|\Z)")


def number(text: str) -> Fraction | None:
    text = re.sub(r"\\[,!]|\{(?=,\})|(?<=\{,)\}|\\(?=\$)|(?<=\d)[\u00a0\u202f](?=\d{3})", "", text[-_TAIL:])
    text = re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", re.sub("[\u2212\u2013]", "-", text))
    statements = _statements(text := _DENIED.sub("", text))
    values = (_REASON.split(said)[0].rpartition("=")[2] for said in statements)
    direct = (found for said in values if (found := _NUMBER.search(said)) and _AT_ONCE.fullmatch(said[: found.start()]))
    loose = (_stressed(said) for said in (*statements, *reversed(text.splitlines())))
    if not (found := next(direct, None) or next(filter(None, loose), None)) or len(found[0]) > 200:
        return None
    part = Fraction(found["digits"].replace(",", "") + (found["power"] or "")) / int(found["under"] or 1)
    return (
        (int(found["whole"] or 0) + part)
        * _SCALES.get((found["scale"] or "").lower(), 1)
        * (-1 if found["sign"] else 1)
    )


def _stressed(line: str) -> re.Match[str] | None:
    """The last number in bold, or else the last."""
    bold = [part for part in re.findall(r"\*\*(.+?)\*\*", line) if _NUMBER.search(part) and part[-1] != ":"]
    return next(reversed([*_NUMBER.finditer(bold[-1] if bold else line)]), None)


def letter(text: str) -> str | None:
    text = _DENIED.sub("", re.sub(r"[*_`$]|\\text\w*", "", text[-_TAIL:])).strip()
    for said in _statements(text):
        if found := re.fullmatch(r"\W*([a-j])()\W*", said) or _LETTER.search(said):
            either = re.match(r" (?:or|and) \(?(?:[A-HJ]\b|I\W*$)", said[found.end() :])  # naming two is no choice
            return None if either else (found[1] or found[2]).upper()
    return _unannounced_letter(text)


def _unannounced_letter(text: str) -> str | None:
    lines = [line for line in text.splitlines() if line.strip()] or [""]
    if alone := re.fullmatch(r"\W*([A-Ja-j])\W*", lines[-1]) or re.fullmatch(r"\W*([A-Ja-j])\W*", lines[0]):
        return alone[1].upper()
    marked = re.findall(r"(?m)^\W*([A-J])[).:]", text)
    if marked and re.match(r"\W*[A-J][).:].*\n\n(?!\W*[A-J][).:])", text):  # a choice, and then the reasons
        return str(marked[0])
    for letters in (marked, _letters(text), _letters(lines[-1])):
        if len(set(letters)) == 1 and len(marked) < 2:
            return str(letters[0])
    last = [] if re.match(r"\W*[A-J][).:]", lines[-1]) else _letters(lines[-1])
    return last[0] if len(set(last)) == 1 else None


def _letters(text: str) -> list[str]:
    return [(bracketed or bare).upper() for bracketed, bare in _LETTER.findall(text)]


def phrase(text: str) -> str:
    """The stated answer, or else the whole reply."""
    return normal(next(iter(_statements(text[-_TAIL:], corrections=False)), text))


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normal(text: str) -> str:
    words = folded(re.sub(r"\\(text\w*|boxed)\{", "{", text))
    return words.strip(" *_`\"'“”{}$!:").rstrip(".").strip(" *_`\"'“”{}$") or words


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
    """What follows each "the answer is", and any correction after the last, to its sentence's end. Last first."""
    ends = [
        cue.end() for cue in _CUE.finditer(text) if not _NOT_OWN.search(text[max(0, cue.start() - 80) : cue.start()])
    ]
    said = [_sentence(text, end) for end in ends]
    if corrections and ends and (doubt := _DOUBT.search(text, ends[-1])):
        if _RETRACTION.search(text, doubt.start()):  # what was said before is withdrawn
            said = [_SENTENCE_END.split(text[doubt.end() :].strip())[-1]]
        said += [_sentence(text, verb.end()) for verb in _RESTATED.finditer(text, doubt.start())]
    return [sentence for sentence in reversed(said) if sentence.strip()]


def _sentence(text: str, start: int) -> str:
    return _SENTENCE_END.split(re.sub(r"^(?:[\s:]|\*\*(?=[\s:]))*", "", text[start : start + 400]), maxsplit=1)[0]
