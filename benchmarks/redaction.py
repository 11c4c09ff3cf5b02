"""What masking misses, what it takes out of ordinary code, and how the work on long texts grows.

docs/secrets.md has the figures. Times are CPU seconds, so a busy machine changes them little.
"""

import argparse
import base64
import random
import string
import time
from pathlib import Path

from fusion_pipe.answer.streaming import AnswerStream
from fusion_pipe.review import blocks
from fusion_pipe.review.quotes import Text
from fusion_pipe.util.redact import MARK, Secrets, find, redact
from tests.credentials import ASSIGNMENTS, BEGIN, SHAPES

SUFFIXES = {"Go": (".go",), "JavaScript": (".js", ".mjs", ".cjs", ".ts"), "Python": (".py",)}
LETTERS_AND_DIGITS = string.ascii_letters + string.digits
chance = random.Random(0)


def drawn(alphabet, length):
    return "".join(chance.choices(alphabet, k=length))


def vendor_key():
    prefix = chance.choice(sorted(SHAPES))
    return prefix + drawn(*SHAPES[prefix])


KEYS = {
    "A vendor's prefix": vendor_key,
    "32 hex digits": lambda: drawn("0123456789abcdef", 32),
    "32 letters and digits": lambda: drawn(LETTERS_AND_DIGITS, 32),
    "Base64 of 32 bytes": lambda: base64.b64encode(chance.randbytes(32)).decode(),
    "32 lower-case letters and digits": lambda: drawn(string.ascii_lowercase + string.digits, 32),
    "16 letters and digits": lambda: drawn(LETTERS_AND_DIGITS, 16),
    "24 with punctuation": lambda: drawn(LETTERS_AND_DIGITS + "!@#$%^&*", 24),
}


def misses(each):
    """A miss is any result but the mark in place of exactly the key."""
    print(f"| Key | {' | '.join(ASSIGNMENTS)} |\n|---{'|---' * len(ASSIGNMENTS)}|")
    for kind, key in KEYS.items():
        shares = []
        for forms in ASSIGNMENTS.values():
            tried = (forms[number % len(forms)] for number in range(each))
            missed = sum(redact(form.replace("KEY!", key()), Secrets()) != form.replace("KEY!", MARK) for form in tried)
            shares.append(f"{missed / each:.1%}")
        print(f"| {kind} | {' | '.join(shares)} |")


def hits(language, folder, shows_hits):
    paths = sorted(path for path in Path(folder).rglob("*") if path.suffix in SUFFIXES[language] and path.is_file())
    lines = size = seconds = found = touched = 0
    for path in paths:
        text = path.read_text("latin-1")
        began = time.process_time()
        spans = find(text)
        seconds += time.process_time() - began
        lines, size = lines + text.count("\n"), size + len(text)
        found, touched = found + len(spans), touched + bool(spans)
        for start, end, by_context in spans if shows_hits else ():
            known_by = "place" if by_context else "shape"
            print(f"{known_by} {path}: {text[max(0, start - 40) : start]!r} {text[start:end]:.60}")
    print(f"| {language} | {len(paths):,} | {lines:,} | {found:,} | {touched:,} | {size / seconds / 1e6:.0f} MB/s |")


def streaming(size):
    stream = AnswerStream(lambda text: None)
    stream.feed(f"A key starts with {BEGIN}\n")
    for number in range(size * 10):
        stream.feed(f"word{number} ")


def locating(size):
    text = Text("".join(f"total_{number} = add(total, {number})\n" for number in range(size * 10)))
    for number in range(0, size * 10, 10):
        assert text.find(f"total_{number} = add(total, {number})", number + 1)


def reading(size):
    assert len(blocks.read('{"severity": "minor", "claim": "A name."}\n' * size).findings) == size


GROWING = {"Streaming 10n words": streaming, "Locating n quotes in 10n lines": locating, "Reading n blocks": reading}


def growth(sizes=(1000, 4000, 16000)):
    print(f"| Work | {' | '.join(f'n = {size:,}' for size in sizes)} |\n|---{'|---' * len(sizes)}|")
    for name, work in GROWING.items():
        times = []
        for size in sizes:
            began = time.process_time()
            work(size)
            times.append(f"{time.process_time() - began:.2f} s")
        print(f"| {name} | {' | '.join(times)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.redaction", description=__doc__)
    for language in SUFFIXES:
        parser.add_argument(f"--{language.lower()}", metavar="FOLDER", help=f"count the hits in its {language} files")
    parser.add_argument("--show", action="store_true", help="print each hit")
    parser.add_argument("--keys", type=int, default=1000, help="for each kind of key and each language")
    args = parser.parse_args()
    misses(args.keys)
    print("\n| Code | Files | Lines | Hits | Files with a hit | Speed |\n|---|---|---|---|---|---|")
    for language in SUFFIXES:
        if folder := getattr(args, language.lower()):
            hits(language, folder, args.show)
    print()
    growth()
