"""A Hugging Face model on this machine, through transformers."""

import importlib.util
import json
import sys
from functools import cache
from pathlib import Path

from fusion_pipe.calls import Call, Launch, Participant, Reply
from fusion_pipe.providers import Provider, basics

_MAX_REPLY = 2048  # tokens


def _refusal(call: Call) -> Reply | None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        return Reply(reason="not_installed", detail='it needs the extra: pip install ".[local]" in the checkout')
    return None


@cache
def _context(participant: Participant) -> int | None:
    """Known once the model is on disk. Until then, only the worker can hold it to its context."""
    from huggingface_hub import try_to_load_from_cache

    name = participant.model or ""
    try:
        found = Path(name, "config.json") if Path(name).is_absolute() else try_to_load_from_cache(name, "config.json")
    except ValueError:
        return None
    config = basics.settings(Path(found), json.loads) if isinstance(found, str | Path) else {}
    return config.get("text_config", config).get("max_position_embeddings") or None


def _launch(call: Call) -> Launch:
    worker, participant = Path(__file__).with_name("local_worker.py"), call.participant
    # Not in the repo, where a folder could pose as the model or as a library. Spinning threads starve siblings.
    argv = [sys.executable, "-P", str(worker), participant.model or "", str(participant.max_tokens or _MAX_REPLY)]
    return Launch(argv, {"OMP_WAIT_POLICY": "PASSIVE"}, keys=r"(HF|HUGGING_FACE)_\w+", cwd=call.work)


PROVIDER = Provider(
    _launch,
    basics.read_worker,
    refusal=_refusal,
    options=("max_tokens",),
    inline=4096,
    max_prompt=500_000,
    context=_context,
)
