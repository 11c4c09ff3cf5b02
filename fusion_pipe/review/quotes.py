"""Looking a finding's quote up in what was reviewed."""

import posixpath
import re
from bisect import bisect_right
from functools import cache
from itertools import accumulate, product
from pathlib import Path

from fusion_pipe.review.records import PLAN, Place, Review
from fusion_pipe.run import Run
from fusion_pipe.util.git import private_git
from fusion_pipe.util.redact import CREDENTIAL_FILE

_DOTS = r"(?:\.{3,}|\u2026)"
_ELLIPSIS = re.compile(rf" \({_DOTS}\) |(?:\[|/\*|#|//)? ?{_DOTS} ?(?:\]|\*/)?")
_LEFT_OUT_LINES = re.compile(rf"(?m)^[^\w\n]*{_DOTS}.*$|{_ELLIPSIS.pattern}")  # such as `# ... 3 more lines`
_LINE_NUMBER = re.compile(r"(?m)^ *(\d+ (?=[ +])|(?=-))")  # as the brief puts it before each line of a hunk
_FIRST_WINDOW = 2000  # characters on each side of the line that the reviewer gave


class Text:
    """A file without its white space, which a quote may have got wrong."""

    def __init__(self, text: str) -> None:
        rows = ["".join(row.split()) for row in text.split("\n")]
        self.squeezed, self.ends = "".join(rows), list(accumulate(map(len, rows)))

    def find(self, quote: str, line: int | None) -> tuple[int, int] | None:
        """The first and last line of the quote's occurrence that is nearest to `line`."""
        without_signs = [re.sub(r"(?m)^[+-]", "", text) for text in (quote, re.sub(r"(?m)^-.*", "", quote))]
        unfenced = re.sub(r"^```\w*\n", "", quote).strip("`")
        forms = list(dict.fromkeys([quote, *without_signs, unfenced, re.sub(r"[^\x00-\x7f]", "\ufffd", quote)]))
        near = self.ends[min(line, len(self.ends)) - 2] if line and min(line, len(self.ends)) > 1 else 0
        for parts in (
            *([form] for form in forms),
            *(gap.split(form) for gap in (_ELLIPSIS, _LEFT_OUT_LINES) for form in forms if gap.search(form)),
        ):
            if span := self._span([squeezed for part in parts if (squeezed := "".join(part.split()))], near):
                return bisect_right(self.ends, span[0]) + 1, bisect_right(self.ends, span[1] - 1) + 1
        return None

    def _span(self, parts: list[str], near: int) -> tuple[int, int] | None:
        """Where these parts occur, in this order."""
        # A bracket or a lone letter is everywhere, and locates nothing.
        if not any(len(part) > 2 and re.search(r"\w", part) for part in parts):
            return None
        if (nearest := self._nearest(parts[0], near)) < 0:
            return None
        return self._rest(parts, nearest) or self._rest(parts, self.squeezed.find(parts[0]))

    def _rest(self, parts: list[str], start: int) -> tuple[int, int] | None:
        end = start
        for part in parts:
            if (found := self.squeezed.find(part, end)) < 0:
                return None
            end = found + len(part)
        return start, end

    def _nearest(self, wanted: str, near: int) -> int:
        """The search widens, so that a quote near its line costs the same in a file of any size."""
        window = _FIRST_WINDOW
        while True:
            after = self.squeezed.find(wanted, near, near + window + len(wanted))
            before = self.squeezed.rfind(wanted, max(0, near - window), near + len(wanted) - 1)
            if after >= 0 or before >= 0 or window > len(self.squeezed):
                line = bisect_right(self.ends, near)
                found = (start for start in (after, before) if start >= 0)
                return min(found, key=lambda start: abs(bisect_right(self.ends, start) - line), default=-1)
            window *= 8


class Locator:
    def __init__(self, run: Run, review: Review, copy: Path) -> None:
        self.run, self.review, self.copy = run, review, copy
        self._text, self._paths = cache(self._read), cache(self._spellings)

    def locate(self, file: str, line: int | None, quote: str) -> Place:
        """Where the quote really is: in the frozen copy, or failing that among the lines that the change removed."""
        quotes = dict.fromkeys([quote, _LINE_NUMBER.sub("", quote)])
        for side, path, form in product(("head", "base"), self._paths(file), quotes):
            if span := self._text(path, side).find(form, line):
                return Place(file=path, line=span[0], end_line=span[1], located=True, side=side)
        return Place(file=self._paths(file)[0], line=line, end_line=line, located=False, side=None)

    def _spellings(self, file: str) -> list[str]:
        """Models write a path in full, with a diff's a/ or b/, or with a line number attached."""
        path = re.sub(rf"^.*/{re.escape(self.run.id)}(\.\w+)?/repo/|:\d+(-\d+)?$", "", file.strip("` "))
        path = posixpath.normpath(path.removeprefix(f"{self.run.repo}/")) if path else ""
        longer = (
            [] if path in self.review.files else [known for known in self.review.files if known.endswith(f"/{path}")]
        )
        renamed = [new for new, old in self.review.renamed.items() if old == path]
        return list(dict.fromkeys([path, re.sub(r"^[ab]/", "", path), *longer, *renamed]))

    def _read(self, path: str, side: str) -> Text:
        review = self.review
        if side == "head" and path in review.artifacts:
            return Text((self.run.path / review.artifacts[path]).read_text("utf-8"))
        if path == PLAN and review.plan_file:
            return Text((self.run.path / review.plan_file).read_text("utf-8"))
        if len(path) > 1000 or re.search(r"\0|^(/|\.\.)|(^|/)\.git/", path) or CREDENTIAL_FILE.search(path):
            return Text("")
        if side == "head":
            try:
                return Text((self.copy / path).read_bytes().decode("utf-8-sig", "replace"))
            except OSError, ValueError:
                return Text("")
        if not review.base or path not in review.files:
            return Text("")
        blob = f"{review.base}:{review.renamed.get(path, path)}"
        return Text(private_git(self.copy)("-c", "core.useReplaceRefs=true", "cat-file", "blob", blob, check=False))
