"""Every call of an eval, appended as it ends, so that a repeat buys none twice."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from fusion_pipe.answer import memory
from fusion_pipe.base import files
from fusion_pipe.calling.calls import Call, Pool, Reply
from fusion_pipe.evals.datasets import Item
from fusion_pipe.settings.config import Config

NAME = "calls.jsonl"
# The model's own doing. Trying those again until they pass would flatter it.
FINAL = (None, "truncated", "empty", "narration")
_KEPT = ("text", "reason", "detail", "model", "tokens", "cost", "seconds")


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path, self.replies, self.saved, self.made = folder / NAME, dict[str, Reply](), Counter[str](), 0
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            for line in file:
                with suppress(ValueError, LookupError, TypeError):  # a line that a kill cut short
                    if (entry := json.loads(line))["reason"] in FINAL:
                        self.replies[entry["key"]] = Reply(**{key: entry[key] for key in _KEPT}, called=False)
                        self.saved[entry["item"]] += 1

    def add(self, key: str, item: str, call: Call, reply: Reply) -> None:
        facts = {key: getattr(reply, key) for key in _KEPT}
        entry = {"key": key, "item": item, "role": call.role, "participant": call.participant.name, **facts}
        with open(self.path, "a+b") as file:
            file.seek(max(0, file.tell() - 1))
            file.write(b"\n" * (file.read(1) not in (b"", b"\n")) + json.dumps(entry).encode() + b"\n")
        self.made += 1
        self.replies[key] = Reply(**facts, called=False)  # a failure too: this run has had its try


class Desk(memory.Desk):
    """For one item. Its systems share their calls."""

    def __init__(self, config: Config, pool: Pool, journal: Journal, item: Item, seed: int) -> None:
        super().__init__(config, pool)
        self.journal, self.item, self.seed = journal, item, seed

    async def run(self, call: Call) -> Reply:
        # Not by the id, which may be a line number.
        who = asdict(replace(call.participant, timeout=None))
        key = files.digest([self.item.repeat, who, call.role, call.prompt, call.web_search])[:32]
        if known := self.journal.replies.get(key):
            return replace(known)
        reply = await super().run(call)
        self.journal.add(key, self.item.id, call, reply)
        return reply
