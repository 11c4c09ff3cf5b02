"""Every call of an eval, appended as it ends, so that a repeat buys none twice."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fusion_pipe import rounds
from fusion_pipe.answer.memory import MemoryStore
from fusion_pipe.config import Config
from fusion_pipe.endings import without_thoughts
from fusion_pipe.evals.datasets import Item
from fusion_pipe.model import Pool, Reply, Round, Seat
from fusion_pipe.util import files

NAME = "calls.jsonl"
# These are the model's own doing. Trying such a call again until it passes would flatter the model.
FINAL = (None, "truncated", "empty", "narration", "no_ending")
_KEPT = ("text", "reason", "detail", "verdict", "tokens", "cost", "seconds")


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path, self.replies, self.saved, self.made = folder / NAME, dict[str, Reply](), Counter[str](), 0
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            for line in file:
                with suppress(ValueError, LookupError, TypeError):  # a line that a kill cut short
                    entry = json.loads(line)
                    if entry["reason"] in FINAL:
                        reply = msgspec.convert(entry | {"observed_model": entry["model"], "called": False}, Reply)
                        self.replies[entry["key"]] = replace(reply, text=without_thoughts(reply.text))
                        self.saved[entry["item"]] += 1

    def add(self, key: str, item: Item, round_: Round, seat: Seat, reply: Reply) -> None:
        entry = {"key": key, "item": item.id, "role": round_.role.name, "participant": seat.participant.name}
        models = {"configured_model": seat.participant.model, "model": reply.observed_model}
        outcome = msgspec.to_builtins({name: getattr(reply, name) for name in _KEPT} | models)
        with open(self.path, "a+b") as file:
            file.seek(max(0, file.tell() - 1))
            if file.read(1) not in (b"", b"\n"):
                file.write(b"\n")
            file.write(json.dumps(entry | outcome).encode() + b"\n")
        self.made += 1
        # A failure is kept too, since this command has had its try.
        self.replies[key] = replace(reply, called=False, stdout="", stderr="")


class JournalStore(MemoryStore):
    """For one item, whose systems share their calls."""

    def __init__(self, config: Config, pool: Pool, journal: Journal, item: Item, seed: int) -> None:
        super().__init__(config, pool)
        self.journal, self.item, self.seed = journal, item, seed

    def lookup(self, round_: Round, seat: Seat) -> Reply | None:
        return self.journal.replies.get(self._key(round_, seat))

    async def finished(self, round_: Round, seat: Seat, reply: Reply) -> None:
        await super().finished(round_, seat, reply)
        self.journal.add(self._key(round_, seat), self.item, round_, seat, reply)

    def _key(self, round_: Round, seat: Seat) -> str:
        """Not by the item's id, which may be a line number."""
        searches = rounds.call_for(seat.participant, "", round_, self.config, self.pool).web_search
        who = replace(seat.participant, timeout=None)
        return files.digest([self.item.repeat, who, round_.role.name, seat.prompt, searches])[:32]
