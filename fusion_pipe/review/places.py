"""Looking a finding's quote up in what was reviewed."""

import posixpath
import re
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path

from fusion_pipe.base.files import Json
from fusion_pipe.base.git import private_git
from fusion_pipe.base.redact import CREDENTIAL_FILE, MARK, redact
from fusion_pipe.review import packet
from fusion_pipe.store.runs import Run

_DEFINITION = re.compile(r"\s*(?:[a-z]+ )*?(?:def|func|fn|function|sub)\s+(?:\([^)]*\)\s*)?(\w+)")


class Places:
    def __init__(self, run: Run, review: Json, copy: Path) -> None:
        self.run, self.review, self.copy = run, review, copy
        self._texts: dict[tuple[str, str], str] = {}

    def locate(self, file: str, line: int | None, quote: str) -> Json:
        """Where the quote really is: in the frozen copy, or failing that among the lines that the change removed."""
        paths = self._paths(file)
        for side in ("head", "base"):
            for path in paths:
                text = self._text(path, side)
                text = redact(text)[0] if MARK in quote else text
                if span := _nearest(text, quote, line):
                    changed = side == "base" or not _nearest(self._text(path, "base"), quote, line)
                    place = {"file": path, "line": span[0], "end_line": span[1], "located": True, "side": side}
                    return place | {
                        "within": _function_at(text, span[0]),
                        "changed": changed and path in self.review["files"],
                    }
        unlocated = {"file": paths[0], "line": line, "end_line": line, "located": False}
        return unlocated | {"side": None, "within": None, "changed": False}

    def _paths(self, file: str) -> list[str]:
        """As models write them: absolute, with a diff's a/ or b/, or with a line number attached."""
        path = re.sub(rf"^.*/{re.escape(self.run.id)}(\.\w+)?/repo/|:\d+(-\d+)?$", "", file.strip("` "))
        path = posixpath.normpath(path.removeprefix(f"{self.run.repo}/")) if path else ""
        endings = [known for known in self.review["files"] if known.endswith(f"/{path}")]
        endings += [new for new, old in self.review.get("renamed", {}).items() if old == path]
        return list(dict.fromkeys([path, re.sub(r"^[ab]/", "", path), *endings]))

    def _text(self, path: str, side: str) -> str:
        if (path, side) not in self._texts:
            self._texts[path, side] = self._read(path, side)
        return self._texts[path, side]

    def _read(self, path: str, side: str) -> str:
        if side == "head" and path in self.review["artifacts"]:
            return Path(self.run.path, self.review["artifacts"][path]).read_text("utf-8")
        if (
            "\0" in path
            or len(path) > 1000
            or re.search(r"^(/|\.\.)|(^|/)\.git/", path)
            or CREDENTIAL_FILE.search(path)
        ):
            return ""
        if side == "head":
            try:
                return (self.copy / path).read_bytes().decode("utf-8-sig", "replace")
            except OSError:
                return ""
        base = packet.base_of(self.review)
        if not base or path not in self.review["files"]:
            return ""
        return private_git(
            self.copy, "cat-file", "blob", f"{base}:{self.review['renamed'].get(path, path)}", check=False
        )


def _function_at(text: str, line: int) -> str | None:
    """The nearest definition above that is indented less than all that lies between."""
    depth = len(text)
    for row in reversed(text.split("\n")[:line]):
        if row.strip(" \t\r{}):") and (indent := len(row) - len(row.lstrip())) < depth and row.lstrip()[0] != ")":
            if match := _DEFINITION.match(row[:300]):
                return match[1]
            depth = indent
    return None


def _nearest(text: str, quote: str, line: int | None) -> tuple[int, int] | None:
    """The first and last line of the occurrence closest to `line`. White space and a diff's signs are forgiven."""
    rows = ["".join(row.split()) for row in text.split("\n")]
    squeezed, ends = "".join(rows), list(accumulate(map(len, rows)))
    as_diff = [re.sub(r"(?m)^[+-]", "", text) for text in (quote, re.sub(r"(?m)^-.*", "", quote))]
    for form in (quote, *as_diff, quote.strip("`"), re.sub(r"[^\x00-\x7f]", "\ufffd", quote)):
        wanted = "".join(form.split())
        # A bracket or a lone letter is everywhere, and locates nothing.
        starts = (
            [found.start() for found in re.finditer(re.escape(wanted), squeezed)] if re.search(r"\w", wanted) else []
        )
        spans = [(bisect_right(ends, start) + 1, bisect_right(ends, start + len(wanted) - 1) + 1) for start in starts]
        if spans and len(wanted) > 2:
            return min(spans, key=lambda span: abs(span[0] - (line or 0)))
    return None
