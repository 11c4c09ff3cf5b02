"""Reading a dataset: the user's own items, or a benchmark as its makers publish it."""

import csv
import gzip
import io
import json
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fusion_pipe.errors import FusionError
from fusion_pipe.evals import benchmarks, tables
from fusion_pipe.util import files
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import listed, one_line

MAX_BYTES = 200_000_000
_KINDS = (".jsonl", ".ndjson", ".json", ".gz", ".csv", ".tsv", ".parquet")
_FIELDS = ("id", "prompt", "target", "grader", "category")


@dataclass(frozen=True)
class Item:
    id: str
    prompt: str
    target: Any
    grader: str
    category: str = ""
    extra: Json = field(default_factory=dict)  # the row's other keys
    repeat: int = 0  # how many items before it have the same prompt

    @property
    def row(self) -> Json:
        return {key: getattr(self, key) for key in _FIELDS} | self.extra


def load(source: str, seed: int, limit: int | None, grader: str | None) -> list[Item]:
    """A smaller `limit` with the same seed gives a part of the larger one's items, so its calls are reused."""
    from_hub = source.lower() in benchmarks.HUBS and not Path(source).exists()
    items, prompts = dict[str, Item](), Counter[str]()
    for path in [benchmarks.download(source.lower())] if from_hub else _files(Path(source)):
        for line, row in _rows(path, grader):
            try:
                item = _item(row, f"{path.stem}-{line}", seed, grader)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise FusionError(f"{path}, line {line}: {one_line(str(error))}. See docs/eval.md.") from error
            item = replace(item, repeat=prompts[item.prompt])
            prompts[item.prompt] += 1
            if items.setdefault(item.id, item) is not item:
                raise FusionError(f"{path}, line {line}: the id '{item.id}' is used twice. Give each item its own.")
    if not items:
        raise FusionError(f"{source} has no items. Write one JSON object a line, with {', '.join(_FIELDS)}.")
    chosen = {*sorted(items, key=lambda name: files.sha256(f"{seed} {name}"))[:limit]}
    return [item for item in items.values() if item.id in chosen]


def _files(source: Path) -> list[Path]:
    if not source.exists() and not source.suffix:
        raise FusionError(f"{source} is neither a file nor a benchmark ({listed(benchmarks.HUBS)}).")
    return sorted(path for path in source.iterdir() if path.suffix.lower() in _KINDS) if source.is_dir() else [source]


def _rows(path: Path, grader: str | None) -> Iterator[tuple[int, Any]]:
    content, line = files.read_input(path, MAX_BYTES), 0
    try:
        if path.suffix.lower() == ".parquet":
            yield from enumerate(benchmarks.parquet_rows(content), 1)
            return
        if path.suffix.lower() == ".gz" and len(content := gzip.open(io.BytesIO(content)).read(MAX_BYTES)) == MAX_BYTES:  # noqa: SIM115
            raise FusionError(f"{path} unpacks to over {MAX_BYTES:,} bytes. Shorten it.")
        text = files.decode(content, path)
        if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
            yield from tables.rows(text, path, grader)
        elif text.lstrip().startswith("["):
            yield from enumerate(json.loads(text), 1)
        else:
            for line, written in enumerate(text.split("\n"), 1):
                if written.strip():
                    yield line, json.loads(written)
    except csv.Error as error:
        raise FusionError(
            f"{path} cannot be read: {error}. Quote each cell that has a quote, and double that."
        ) from error
    except (ValueError, OSError, EOFError, RecursionError) as error:
        place = f"{path}, line {line}" if line else path
        cause = getattr(error, "msg", error)
        raise FusionError(f"{place} cannot be read: {cause}. JSONL has one JSON object on each line.") from error


def _item(row: object, place: str, seed: int, grader: str | None) -> Item:
    if not isinstance(row, dict):
        raise ValueError("an item must be a JSON object")
    given = {key.strip().lower(): value for key, value in row.items()}
    given = benchmarks.convert(given, random.Random(f"{seed} {given.get('question')}")) or given
    name = str(grader or given.get("grader") or "").strip()
    if not isinstance(given.get("prompt"), str) or not given["prompt"].strip():
        raise ValueError(f"`prompt` is missing, or is not text (the row has {listed(given) or 'no keys'})")
    if not name:
        raise ValueError("`grader` is missing; add it, or pass --grader")
    return Item(
        place if given.get("id") in (None, "") else str(given["id"]).strip(),
        given["prompt"],
        given.get("target"),
        name if ":" in name else name.lower().replace("-", "_").replace(" ", "_"),
        str(given.get("category") or "").strip(),
        {key: value for key, value in given.items() if key not in _FIELDS},
    )
