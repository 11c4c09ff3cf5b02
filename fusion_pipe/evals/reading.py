"""Finding the answer in a reply as models really write it. The last word wins, since a model may correct itself."""

import re
import unicodedata
from fractions import Fraction

_TAIL = 20_000  # characters; a conclusion is near the end
_CUE = re.compile(
    r"####(?=[ $]*-?[\d,./]+ *$)|\\boxed\b|^\W*(?:final )?answer\W*$|"
    r"\b(?:answer|correct (?:choice|option|value|number|total))(?: to (?:this|the) \w+)?\W{0,4}"
    r"(?:is\b|should be\b|would be\b|must be\b|[:=])|"
    r"答案[是为為]?|答えは|정답은|"
    r"\b(?:respuesta|resposta|risposta|réponse|antwort|ответ)\b(?: \w+)? ?(?::|(?:est?|é|è|ist|lautet)\b)",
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
_CORRECTED = re.compile(
    r"\b(?:(?:so|actually),? (?:it's|it is)|should be|I meant?|make that|go with)|correction:", re.I
)
_RESTATED = re.compile(rf"{_CORRECTED.pattern}|\b(?:it's|it is|that's|that is)|=", re.I)
_CHECKING = re.compile(r"\b(?:re)?(?:check|verify|confirm)|\bmake sure", re.I)  # its sums are no new answer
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
_MARKED_LETTER = re.compile(r"\(([A-J])\)|\b(?i:option|choice) ([A-J])\b")
_UNIT = re.compile(r"°\s?[CF]\b|(?<=\d)[ \u00a0][A-J]\b(?!\))")
_OPTIONS = r"(?:(?i:options?|choices?) )?\(?\b[A-J]\b\)?(?:(?:,? and|,? or|,) \(?[A-J]\b\)?)*"
_RULED_OUT = re.compile(
    rf"\b(?i:rul\w+ out|eliminat\w+|exclud\w+|discard\w*) {_OPTIONS}|"
    rf"{_OPTIONS} (?:is|are|can be) (?:wrong|incorrect|ruled out|eliminated|excluded)\b"
)
_ANSWER_LINE = re.compile(
    r"^[ \t>#*_`-]*(?P<label>(?:final )?answer)[*_` ]*[:\uff1a](?:[*_`]+(?=\s))?\s*(?P<said>\S.*)", re.I | re.M
)
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")  # a word's edge has no space there
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x3002: ". ", 0xFF0C: ", "}
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905


def answer_line(text: str) -> str | None:
    """What the last ANSWER: line says. Unless it ends the reply, it must be as asked, with no doubt after it."""
    text = text[-_TAIL:]
    if not (lines := [*_ANSWER_LINE.finditer(text)]):
        return None
    last, after = lines[-1], text[lines[-1].end() :]
    is_as_asked = last["label"].isupper() and "\n" not in last[0]
    if re.search(r"\w", after) and (not is_as_asked or _DOUBT.search(after)):
        return None
    return re.sub(r"^<([^<>]+)>$", r"\1", last["said"].strip())


def contains(text: str, part: str) -> bool:
    """As whole words and numbers: "invalid" does not contain "valid", nor 142 or -42 contain 42."""
    text, part = folded(text), folded(part)
    letter = rf"(?!{_UNSPACED.pattern[:-1]})[^\W\d_]"
    before = after = ""
    if part[:1].isdigit():
        before = r"(?<!\d)(?<!\d[.,])(?<!(?<![\w)%])[-\u2212])"
    elif re.match(letter, part):
        before = rf"(?<!{letter})"
    if part[-1:].isdigit():
        after = r"(?![.,]?\d)"
    elif re.match(letter, part[-1:]):
        after = rf"(?:e?s)?(?!{letter})"
    return bool(re.search(before + re.escape(part) + after, text))


def _spaced(text: str) -> str:
    """The end of a reply, with ASCII digits and signs, and a space between those and Chinese or the like."""
    return _UNSPACED.sub(r" \g<0> ", text[-_TAIL:].translate(_FULL_WIDTH))


def number(text: str) -> Fraction | None:
    text = re.sub(r"\\[,!]|\{(?=,\})|(?<=\{,)\}|\\(?=\$)|(?<=\d)[\u00a0\u202f](?=\d{3})", "", _spaced(text))
    text = re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", re.sub("[\u2212\u2013]", "-", text))
    text = re.sub(rf"(?i)(?<=^ANSWER: )({'|'.join(_NUMBER_WORDS)})\W*$", _in_digits, text)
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


def _in_digits(word: re.Match[str]) -> str:
    return str(_NUMBER_WORDS.index(word[1].lower()))


def _stressed(line: str) -> re.Match[str] | None:
    """The last number in bold, or else the last."""
    bold = [part for part in re.findall(r"\*\*(.+?)\*\*", line) if _NUMBER.search(part) and part[-1] != ":"]
    return next(reversed([*_NUMBER.finditer(bold[-1] if bold else line)]), None)


def letter(text: str) -> str | None:
    text = _DENIED.sub("", re.sub(r"[*_`$]|\\text\w*", "", _spaced(text))).strip()
    for said in _statements(text):
        if found := _chosen(_without_other_letters(said)):
            either = re.match(
                r" (?:or|and) \(?(?:[A-HJ]\b|I\W*$)", found.string[found.end() :]
            )  # naming two is no choice
            return None if either else (found[1] or found[2]).upper()
    return _unannounced_letter(_without_other_letters(text))


def _without_other_letters(text: str) -> str:
    return _RULED_OUT.sub("", _UNIT.sub("", text))


def _chosen(said: str) -> re.Match[str] | None:
    """The letter that a statement starts with, else one that is marked as an option, else the first."""
    first = re.fullmatch(r"\W*([a-j])()\W*", said) or _LETTER.search(said)
    if first and not re.search(r"\w", said[: first.start()]):
        return first
    return _MARKED_LETTER.search(said) or first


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


def _statements(text: str, corrections: bool = True) -> list[str]:
    """What follows each "the answer is", and any correction after the last, to its sentence's end. Last first."""
    ends = [
        cue.end() for cue in _CUE.finditer(text) if not _NOT_OWN.search(text[max(0, cue.start() - 80) : cue.start()])
    ]
    said = [_sentence(text, end) for end in ends]
    if corrections and ends and (doubt := _DOUBT.search(text, ends[-1])):
        if _RETRACTION.search(text, doubt.start()):  # what was said before is withdrawn
            said = [_SENTENCE_END.split(text[doubt.end() :].strip())[-1]]
        is_check = _CHECKING.search(text, doubt.start()) and not _RETRACTION.search(text, doubt.start())
        verbs = (_CORRECTED if is_check else _RESTATED).finditer(text, doubt.start())
        said += [_sentence(text, verb.end()) for verb in verbs]
    return [sentence for sentence in reversed(said) if sentence.strip()]


def _sentence(text: str, start: int) -> str:
    return _SENTENCE_END.split(re.sub(r"^(?:[\s:]|\*\*(?=[\s:]))*", "", text[start : start + 400]), maxsplit=1)[0]
