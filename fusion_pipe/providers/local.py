"""A Hugging Face model on this machine, through transformers. It stays loaded for as long as its pool is open."""

import importlib.util
import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream
lazy from huggingface_hub import try_to_load_from_cache

from fusion_pipe.errors import PARTICIPANT_MARKER, extra_remedy
from fusion_pipe.model import Call, Participant, Reply, Tokens
from fusion_pipe.providers import MAX_OUTPUT, Launch, Provider, common, inlining, process, reply_tokens

_USUAL_CONTEXT = 8192  # tokens; for a model that is not on disk yet


def _why_unavailable(call: Call) -> Reply | None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        return Reply(reason="not_installed", detail=extra_remedy("local"))
    return None


@cache
def _context(participant: Participant) -> int | None:
    """Known once the model is on disk. Until then, only the worker can hold it to its context."""
    name = participant.model or ""
    try:
        found = Path(name, "config.json") if Path(name).is_absolute() else try_to_load_from_cache(name, "config.json")
    except ValueError:
        return None
    config = common.settings(Path(found), json.loads) if isinstance(found, str | Path) else {}
    return config.get("text_config", config).get("max_position_embeddings") or None


class _Worker:
    """One process that holds one model, and takes one prompt at a time. It exits when its stdin closes."""

    def __init__(self, model: str) -> None:
        self.model, self.turn = model, anyio.Lock()
        self.process: Process | None = None

    async def ask(self, call: Call, reply: Reply) -> None:
        async with self.turn:
            began = time.monotonic()
            try:
                await self._exchange(self.process or await self._start(), call, reply)
            except anyio.IncompleteRead, anyio.BrokenResourceError, ConnectionError:
                self.log.seek(0)
                reply.stderr = self.log.read().decode(errors="replace")
                reply.failed("failed", reply.stderr.strip().rpartition("\n")[2] or "the model's process was killed")
                await self.stop()
            except BaseException:  # it would go on writing this reply into the next
                await self.stop()
                raise
            reply.seconds = time.monotonic() - began

    async def _start(self) -> Process:
        # Not in the repo, where a folder could pose as the model or as a library. Spinning threads starve siblings.
        argv = [sys.executable, "-P", str(Path(__file__).with_name("local_worker.py")), self.model]
        env = process.environment(
            Launch(argv, {"OMP_WAIT_POLICY": "PASSIVE", PARTICIPANT_MARKER: "1"}, r"(HF|HUGGING_FACE)_\w+")
        )
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        with anyio.CancelScope(shield=True):
            self.process = started = await anyio.open_process(
                argv, stderr=self.log, cwd=os.sep, env=env, start_new_session=True
            )
        assert started.stdout
        self.lines = BufferedByteReceiveStream(started.stdout)
        return started

    async def _exchange(self, worker: Process, call: Call, reply: Reply) -> None:
        assert worker.stdin
        participant = call.participant
        max_tokens = reply_tokens(participant, participant.context or _context(participant) or _USUAL_CONTEXT)
        await worker.stdin.send(f"{json.dumps([call.prompt, max_tokens])}\n".encode())
        while isinstance(event := json.loads(await self.lines.receive_until(b"\n", MAX_OUTPUT)), str):
            reply.text += event
            if call.stream:
                call.stream.feed(event)
        reply.reason, reply.detail = event.get("reason"), event.get("detail")
        reply.hit_token_limit = reply.reason == "truncated"
        if "tokens" in event:
            reply.tokens, reply.observed_model, reply.cost = Tokens(**event["tokens"]), self.model, 0

    async def stop(self) -> None:
        if worker := self.process:
            self.process = None
            with anyio.CancelScope(shield=True), suppress(ProcessLookupError), self.log:
                worker.kill()
                await worker.aclose()


async def _request(call: Call, reply: Reply) -> None:
    key = (_Worker, call.participant.model)
    if key not in call.pool.shared:
        call.pool.shared[key] = _Worker(call.participant.model or "")
        call.pool.push_async_callback(call.pool.shared[key].stop)
    await call.pool.shared[key].ask(call, reply)


PROVIDER = Provider(
    request=_request,
    why_unavailable=_why_unavailable,
    options=("max_tokens",),
    with_files=inlining.up_to(4096),
    max_prompt=500_000,
    context=_context,
)
