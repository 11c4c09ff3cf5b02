"""`_run`: the one way that a model is called."""

import re
import shutil
import time
from typing import Any

import anyio
from msgspec.structs import replace

from fusion_pipe import prompts
from fusion_pipe.endings import without_thoughts
from fusion_pipe.model import Call, Reply, ToolCall
from fusion_pipe.providers import BYTES_PER_TOKEN, Launch, lockouts, process, provider, reply_tokens
from fusion_pipe.util import redact
from fusion_pipe.util.redact import MARK, Secrets
from fusion_pipe.util.text import one_line, plain

_RETRY_DELAYS = (1, 2, 4)


async def _run(call: Call) -> Reply:
    """Call a participant. A failure is a returned value; only cancellation and a failing disk raise."""
    if refused := why_unavailable(call):
        refused.called = False
        return refused
    module = provider(call.participant.kind)
    launch = module.launch(call) if module.launch else None
    secrets = secrets_of(call, launch.env if launch else {})
    sent = outgoing(call, secrets)
    if call.stream:
        call.stream.begin(secrets)
    reply = await process.salvage(sent) or await _with_retries(sent, launch)
    reply.redacted = sent.prompt != call.prompt or sent.chat != call.chat
    _clean(reply, secrets)
    lockouts.remember(call.participant, reply)
    if reply.reason == "truncated" and reply.hit_token_limit and reply.text and "max_tokens" in (call.chat or {}):
        reply.reason = reply.detail = None  # a client of `serve` asked for no more than this
    if call.stream:
        call.stream.finish(reply)
    return reply


def why_unavailable(call: Call) -> Reply | None:
    """Why this call cannot be made. It costs nothing, so a round asks for everyone before it calls anyone."""
    participant, module = call.participant, provider(call.participant.kind)
    program = module.cli.program if module.cli else next(iter(participant.command), None)
    if program and not shutil.which(program):
        return Reply(reason="not_installed", detail=f"{program} was not found")
    if call.role.writes and not module.spikes:
        return Reply(reason="unable", detail="it has no confined way to run code")
    if participant.roles and call.role.folder not in (*participant.roles, "selftest", "proof"):
        return Reply(reason="unable", detail=f"its `roles` do not include {call.role.folder}")
    if call.block_secrets and (found := redact.marks_added(call.prompt, redact.redact(call.prompt, None, call.spared))):
        return Reply(reason="secret", detail=f"the prompt holds {found} credential(s)")
    return module.why_unavailable(call) or _too_large(call)


def _too_large(call: Call) -> Reply | None:
    participant, module = call.participant, provider(call.participant.kind)
    size = len(call.prompt.encode(errors="replace"))
    if size > module.max_prompt:
        return Reply(reason="too_large", detail=f"the prompt has {size:,} bytes; its limit is {module.max_prompt:,}")
    if context := participant.context or module.context(participant):
        needed = size // BYTES_PER_TOKEN + module.overhead + reply_tokens(participant, context)
        if needed > context:
            detail = f"the prompt and the reply need about {needed:,} tokens; its context is {context:,}"
            return Reply(reason="too_large", detail=detail)
    return None


def secrets_of(call: Call, program_env: dict[str, str]) -> Secrets:
    keys = redact.secret_values(program_env.items())
    in_prompt = redact.digests_in(call.prompt, call.spared)
    return redact.known_secrets(keys, in_prompt | (call.workspace.masked or frozenset()))


def outgoing(call: Call, secrets: Secrets) -> Call:
    """The call as it is sent: redacted, and with a note on what the mark is wherever its reader may meet one."""

    def redacted(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: redacted(item) for key, item in value.items()}
        if isinstance(value, list):
            return [redacted(item) for item in value]
        return redact.redact(value, secrets, call.spared) if isinstance(value, str) else value

    prompt, chat = redacted(call.prompt), redacted(call.chat)
    if MARK in prompt or call.workspace.masked is not None:
        explanation = prompts.render("parts/redacted")
        prompt += "" if explanation in prompt else f"\n\n{explanation}"
        if chat:
            chat["messages"] = [{"role": "system", "content": explanation}, *chat["messages"]]
    return replace(call, prompt=prompt, chat=chat)


async def _with_retries(call: Call, launch: Launch | None) -> Reply:
    began = time.monotonic()
    deadline = began + call.timeout
    for delay in (*_RETRY_DELAYS, float("inf")):
        reply = await (process.spawn(call, launch, deadline) if launch else _request(call, deadline))
        wait = max(delay, reply.retry_after or 0)
        if reply.retry_after is None or reply.reason == "quota" or time.monotonic() + wait >= deadline:
            break
        await anyio.sleep(wait)
    reply.seconds = round(reply.seconds or time.monotonic() - began, 3)
    return reply


async def _request(call: Call, deadline: float) -> Reply:
    reply, request = Reply(), provider(call.participant.kind).request
    assert request
    with anyio.move_on_after(deadline - time.monotonic()) as scope:
        await request(call, reply)
    if scope.cancelled_caught:
        return process.timed_out(reply, call)
    reply.exit = int(reply.reason is not None)
    return reply


def _clean(reply: Reply, secrets: Secrets) -> None:
    """A model's words lose its thoughts and known secrets. A program's logs lose all that looks like a credential."""
    written = plain(reply.text)
    answer = without_thoughts(written)
    reply.stdout = reply.stdout or (written if answer != written else "")
    reply.text = redact.without_known(answer, secrets)
    reply.redacted |= reply.text != answer
    if asked := reply.tool_call:
        reply.tool_call = ToolCall(asked.name, redact.without_known(asked.arguments, secrets))
        reply.redacted |= reply.tool_call != asked
    if not (reply.reason or reply.tool_call or re.search(r"[^\s\u200b-\u200d\ufeff\ufffd]", reply.text)):
        reply.failed("empty")
    reply.stdout = "" if reply.stdout == reply.text else redact.redact(plain(reply.stdout), secrets)
    reply.stderr = redact.redact(plain(reply.stderr), secrets)
    reply.detail = one_line(redact.redact(plain(reply.detail or ""), secrets)) or None
