"""The rows of a CSV or TSV file, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fusion_pipe.errors import FusionError
from fusion_pipe.util.files import Json

_SEPARATORS = ",;\t"
_MOST_TITLE_ROWS = 10
_COMMA_NUMBER = re.compile(r"-?\d+,\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def rows(text: str, path: Path, grader: str | None) -> list[tuple[int, Json]]:
    """Each with its line. The separator is the one that gives a header with `prompt` or `question` in it."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    separator, skipped = _layout(text)
    cells = list(_cells(text, separator))[skipped:]
    if cells and _is_mmlu(cells[0][1]):
        subject = path.stem.rpartition("_")[0]
        return [(n, {"question": r[0], "choices": r[1:-1], "answer": r[-1], "subject": subject}) for n, r in cells]
    header = [name.strip().lower() for name in cells[0][1]] if cells else []
    for line, row in cells[1:]:
        if any(map(str.strip, row[len(header) :])):
            raise FusionError(f"{path}, line {line}: it has more cells than the header. Put its text in quotes.")
    found: list[tuple[int, Json]] = [(line, dict(zip(header, row, strict=False))) for line, row in cells[1:]]
    if separator != ",":
        _use_decimal_points([row for _, row in found if (grader or row.get("grader", "")).strip().lower() == "numeric"])
    return found


def _cells(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if any(map(str.strip, row)))


def _layout(text: str) -> tuple[str, int]:
    """The separator, and how many rows stand above the header."""
    layouts = []
    for separator in _SEPARATORS:
        with suppress(csv.Error):  # quotes look misplaced under the wrong separator
            for index, (_, row) in enumerate(islice(_cells(text, separator), _MOST_TITLE_ROWS)):
                if {"prompt", "question"} & {cell.strip().lower() for cell in row} or (not index and _is_mmlu(row)):
                    layouts.append((index, separator))
    index, separator = min(layouts, default=(0, max(_SEPARATORS, key=text.partition("\n")[0].count)))
    return separator, index


def _is_mmlu(row: list[str]) -> bool:
    """Its own files have no header."""
    return len(row) == 6 and row[5] in ("A", "B", "C", "D")


def _use_decimal_points(numeric: list[Json]) -> None:
    """Spreadsheets that write 0,5 avoid the comma as a separator. One such target settles what 1,250 means."""
    with_comma = [row for row in numeric if _COMMA_NUMBER.fullmatch(row.get("target", "").strip())]
    if not all(_THOUSANDS.fullmatch(row["target"].strip()) for row in with_comma):
        for row in with_comma:
            row["target"] = row["target"].replace(",", ".")
