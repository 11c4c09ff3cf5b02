"""`_run`: the one way that a model is called."""

import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio

from fusion_pipe.base import files
from fusion_pipe.base.redact import redact, redact_json, secret_values
from fusion_pipe.base.text import one_line, plain
from fusion_pipe.calling import process
from fusion_pipe.calling.calls import MAX_OUTPUT, NOWHERE, Call, Launch, Output, Participant, Reply
from fusion_pipe.calling.failures import classify
from fusion_pipe.calling.replies import FREE_ROLES, after_thoughts, non_answer
from fusion_pipe.providers import provider
from fusion_pipe.streaming import Follower, Stream

BYTES_PER_TOKEN, SAFE_BYTES_PER_TOKEN = 4, 3
_USUAL_REPLY = 8192  # tokens
_POLL = 0.05
_RETRY_DELAYS = (1, 2, 4)


async def _run(call: Call) -> Reply:
    """Call a participant. A failure is a returned value; only cancellation and a failing disk raise."""
    if refused := refusal(call):
        refused.called = False
        return refused
    module, key = provider(call.participant.kind), {"KEY": os.environ.get(call.participant.key_env or "", "")}
    launch = module.launch(call) if module.launch else None
    secrets = secret_values(key | (launch.env if launch else {}))
    prompt, redacted = redact(call.prompt, secrets)
    stream, began = Stream(call.on_text, secrets) if call.on_text else None, time.monotonic()
    call = replace(call, prompt=prompt, chat=redact_json(call.chat, secrets), on_text=stream.feed if stream else None)
    reply = await _salvage(call)
    if reply is None:
        deadline = began + call.timeout
        attempt = partial(_spawn, call, launch, deadline) if launch else partial(_request, call, deadline)
        reply = await attempt()
        for delay in _RETRY_DELAYS:
            if reply.retry and time.monotonic() + max(delay, reply.wait) < deadline:
                await anyio.sleep(max(delay, reply.wait))
                reply = await attempt()
        reply.seconds = round(reply.seconds or time.monotonic() - began, 3)
    reply.text = after_thoughts(reply.text).lstrip("\n") if call.role in FREE_ROLES and not reply.reason else reply.text
    action, (reply.text, in_text) = reply.action, redact(plain(reply.text), secrets)
    reply.action = redact_json(action, secrets)
    reply.redacted = bool(redacted or in_text or reply.action != action)
    reply.stdout, reply.stderr, detail = (
        redact(plain(text), secrets)[0] for text in (reply.stdout, reply.stderr, reply.detail or "")
    )
    reply.detail = one_line(detail) or None
    if stream and reply.reason is None:
        stream.finish(reply.text)
    elif stream:
        reply.text = reply.text or stream.told
    return reply


def refusal(call: Call) -> Reply | None:
    """Why this call cannot be made. It costs nothing, so a round asks for everyone before it calls anyone."""
    participant, module = call.participant, provider(call.participant.kind)
    program = module.cli.program if module.cli else next(iter(participant.command), None)
    if program and not shutil.which(program):
        return Reply(reason="not_installed", detail=f"{program} was not found")
    if call.write and not module.spikes:
        return Reply(reason="unable", detail="it has no confined way to run code")
    if participant.roles and call.role not in (*participant.roles, "selftest"):
        return Reply(reason="unable", detail=f"its `roles` do not include {call.role}")
    if refused := module.refusal(call):
        return refused
    if (size := len(call.prompt.encode(errors="replace"))) > module.max_prompt:
        return Reply(reason="too_large", detail=f"the prompt has {size:,} bytes; its limit is {module.max_prompt:,}")
    context = participant.context or module.context(participant)
    if context and (needed := size // BYTES_PER_TOKEN + module.overhead + reserved(participant, context)) > context:
        detail = f"the prompt and the reply need about {needed:,} tokens; its context is {context:,}"
        return Reply(reason="too_large", detail=detail)
    if call.block_secrets and (found := redact(call.prompt)[1]):
        return Reply(reason="secret", detail=f"the prompt holds {found} credential(s)")
    return None


def capacity(participant: Participant) -> int:
    """The bytes of prompt that are sure to fit."""
    module = provider(participant.kind)
    context = participant.context or module.context(participant)
    room = (
        (context - module.overhead - reserved(participant, context)) * SAFE_BYTES_PER_TOKEN
        if context
        else module.max_prompt
    )
    return min(room, module.max_prompt)


def reserved(participant: Participant, context: int) -> int:
    """The tokens kept free for the reply."""
    return participant.max_tokens or min(_USUAL_REPLY, context // 4)


def set_aside(call: Call, reply: Reply) -> None:
    """Keep a reply that could not be stored, for a repeat of the call to find. A program's is in its files already."""
    with suppress(OSError):
        files.write(call.work / "reply.json", json.dumps(vars(reply)))


async def _salvage(call: Call) -> Reply | None:
    """The answer, if the call finished but the pipe died before it could store it."""
    if call.work == NOWHERE or not call.work.exists():
        return None
    await process.released(call.work)
    streams, kept = process.Streams(call.work), call.work / "reply.json"
    reply = (
        _read(call, streams) if streams.refresh() else Reply(**json.loads(kept.read_text())) if kept.exists() else None
    )
    return replace(reply, called=False) if reply and reply.reason is None else None


async def _request(call: Call, deadline: float) -> Reply:
    reply, request = Reply(), provider(call.participant.kind).request
    assert request
    with anyio.move_on_after(deadline - time.monotonic()) as scope:
        await request(call, reply)
    if scope.cancelled_caught:
        return _timed_out(reply, call)
    _judge(reply, call)
    reply.exit = int(reply.reason is not None)
    return reply


async def _spawn(call: Call, launch: Launch, deadline: float) -> Reply:
    files.write(call.work / "stdin", launch.wrap(call.prompt))
    for name in ("exit", "stdout", "stderr"):
        (call.work / name).unlink(missing_ok=True)
    streams, reply, last_read = process.Streams(call.work), None, 0.0
    argv = [os.path.abspath(shutil.which(launch.argv[0]) or launch.argv[0]), *launch.argv[1:]]
    follow = Follower(call)
    async with process.started(argv, process.environment(launch), launch.cwd or call.repo, call.work) as keeper:
        with anyio.move_on_after(deadline - time.monotonic()):
            while reply is None:
                with anyio.move_on_after(_POLL):
                    await keeper.wait()
                gone = keeper.returncode is not None
                if streams.refresh() or gone or time.monotonic() > last_read + 1:
                    if gone and streams.output.exit is None:
                        streams.output.exit = keeper.returncode or 1
                    reply, last_read = _read(call, streams), time.monotonic()
                if reply is None:
                    follow(streams.output)
    if reply is None:
        streams.output.exit = -1  # lets the provider hand over whatever text came
        return _timed_out(_read(call, streams) or Reply(), call)
    return reply


def _timed_out(reply: Reply, call: Call) -> Reply:
    reply.exit, reply.retry = None, False
    return reply.failed("timeout", f"no answer within {round(call.timeout, 1):g} s")


def _read(call: Call, streams: process.Streams) -> Reply | None:
    """The outcome, as soon as the output settles it."""
    output = streams.output
    if streams.overflowed:
        detail, start = f"over {MAX_OUTPUT:,} bytes of output", output.stdout[:100_000]
        return Reply(reason="output_limit", detail=detail, stdout=start.decode(errors="replace"))
    try:
        reply = provider(call.participant.kind).read(output, call.participant)
    except (LookupError, TypeError, AttributeError) as error:
        reply = Reply(reason="failed", detail=f"output of an unknown shape ({error!r})")
    if reply is None and output.exit is None:
        return None
    return _explained(reply or Reply(reason="failed"), output, call)


def _judge(reply: Reply, call: Call) -> None:
    free, explores = call.role in FREE_ROLES, call.reads and provider(call.participant.kind).launch
    problem = None if reply.reason or reply.action else non_answer(plain(reply.text), free)
    # With no tools to go and use, "I will read the book" is just an answer.
    if problem and (problem != "narration" or explores or not free):
        reply.failed(classify(reply.text, problem) if problem == "error_text" else problem, reply.text)


def _explained(reply: Reply, output: Output, call: Call) -> Reply:
    reply.stdout, reply.stderr = output.stdout.decode(errors="replace"), output.errors
    _judge(reply, call)
    if reply.reason == "failed" and not reply.detail:
        said = reply.stderr.strip() or reply.stdout.strip()
        lines = [line for line in said[-20_000:].splitlines() if classify(line) != "failed"]
        reply.reason = "not_installed" if output.exit == 127 else classify("\n".join(lines))
        reply.detail = lines[0] if lines else said.rpartition("\n")[2] or f"exit {output.exit} with no answer"
    # A program that we stopped once its outcome was clear has no exit code of its own.
    reply.exit = output.exit if output.exit is not None else int(reply.reason is not None)
    return reply
