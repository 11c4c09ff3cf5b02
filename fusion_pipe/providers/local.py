"""A Hugging Face model on this machine, through transformers. It has no tools, so it sees only the prompt."""

import importlib.util
import sys
from pathlib import Path

from fusion_pipe.calls import Call, Launch, Output, Participant, Reply
from fusion_pipe.providers import basics

FAMILY: str | None = None
EFFORTS: tuple[str, ...] = ()
MAX_PROMPT = 500_000  # about 128,000 tokens; the worker holds the model to its exact context

default_model = detect = basics.nothing


def refusal(call: Call) -> Reply | None:
    if call.write:
        return Reply(reason="unable", detail="a local model has no tools")
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        return Reply(reason="not_installed", detail='it needs the extra: pip install ".[local]" in the checkout')
    return None


def launch(call: Call) -> Launch:
    worker = Path(__file__).with_name("local_worker.py")
    # Not in the repo, where a folder could pose as the model or as a library. Spinning threads starve siblings.
    argv = [sys.executable, "-P", str(worker), call.participant.model or ""]
    return Launch(argv, {"OMP_WAIT_POLICY": "PASSIVE"}, keys=r"(HF|HUGGING_FACE)_\w+", cwd=call.work)


def read(output: Output, participant: Participant) -> Reply | None:
    for event in output.events("reply"):
        return Reply(**event["reply"])
    return None
