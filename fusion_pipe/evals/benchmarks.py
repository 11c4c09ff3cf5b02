"""Public benchmarks: where they are, and how a row of each becomes an item."""

import io
import random
from pathlib import Path
from string import ascii_uppercase

from fusion_pipe import prompts
from fusion_pipe.errors import FusionError, needs_extra
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import one_line

HUBS = {
    "gsm8k": ("openai/gsm8k", "main/test-00000-of-00001.parquet"),
    "humaneval": ("openai/openai_humaneval", "openai_humaneval/test-00000-of-00001.parquet"),
    "mmlu": ("cais/mmlu", "all/test-00000-of-00001.parquet"),
    "gpqa": ("Idavidrein/gpqa", "gpqa_diamond.csv"),
}


def download(name: str) -> Path:
    with needs_extra("hub"):
        from huggingface_hub import hf_hub_download
    try:
        return Path(hf_hub_download(*HUBS[name], repo_type="dataset"))
    except Exception as error:  # the hub's client has errors of many kinds
        gated = "Accept its terms there and run `hf auth login`, or" if name == "gpqa" else "Check the network, or"
        cause = one_line(str(error), 200)
        raise FusionError(
            f"cannot get {HUBS[name][0]} from Hugging Face ({cause}). {gated} name a local file."
        ) from error


def parquet_rows(content: bytes) -> list[Json]:
    with needs_extra("hub"):
        from pyarrow.parquet import ParquetFile
    return list(ParquetFile(io.BytesIO(content)).read().to_pylist())


def convert(row: Json, shuffler: random.Random) -> Json | None:
    """A benchmark is known by its columns. None for a row that is none of theirs."""
    if {"task_id", "prompt", "test", "entry_point"} <= row.keys():
        return {
            "id": row["task_id"],
            "prompt": prompts.render("parts/humaneval", code=row["prompt"].strip("\n")),
            "grader": "code_exec",
            "category": "code",
            "setup": row["prompt"],
            **{key: row[key] for key in ("test", "entry_point")},
        }
    if "prompt" in row or "question" not in row:
        return None
    if "correct answer" in row:  # GPQA, which always lists the right one first
        options = [row["correct answer"], *(row[f"incorrect answer {number}"] for number in (1, 2, 3))]
        order = shuffler.sample(range(4), 4)
        return _choice(row["question"], [options[n] for n in order], order.index(0), row.get("high-level domain"))
    if "choices" in row:
        names = {name: n for n in range(min(len(row["choices"]), 10)) for name in (str(n), ascii_uppercase[n])}
        if not isinstance(row["choices"], list) or (right := names.get(str(row.get("answer")).upper())) is None:
            raise ValueError("`answer` must be the letter of one in the list `choices`, or its number from 0")
        return _choice(row["question"], row["choices"], right, row.get("subject"))
    if "####" in str(row.get("answer")):
        prompt = prompts.render("parts/gsm8k", question=row["question"])
        return {
            "prompt": prompt,
            "target": row["answer"].rpartition("####")[2].strip(),
            "grader": "numeric",
            "category": "math",
        }
    return None


def _choice(question: str, options: list[str], right: int, category: str | None) -> Json:
    listing = "\n".join(f"{ascii_uppercase[index]}) {option.strip()}" for index, option in enumerate(options))
    prompt = prompts.render("parts/choice", question=question.strip(), options=listing)
    return {"prompt": prompt, "target": ascii_uppercase[right], "grader": "multiple_choice", "category": category}
