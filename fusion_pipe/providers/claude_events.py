"""Reading Claude Code's stream of events."""

import json
import re

from fusion_pipe.base.files import Json
from fusion_pipe.calling.calls import Call, Output, Participant, Reply
from fusion_pipe.calling.failures import classify
from fusion_pipe.providers import basics

_ERRORS = {"authentication_failed": "auth", "billing_error": "quota", "max_output_tokens": "truncated"}


def read(output: Output, participant: Participant) -> Reply | None:
    reply, asked, spoke, continued = Reply(), participant.model, False, False
    for event in output.events():
        kind = event.get("subtype") if event.get("type") == "system" else event.get("type")
        if kind == "init" and not re.search(r"\d", asked or ""):
            asked = _known(event.get("model")) or asked  # the alias, resolved
        elif kind == "api_retry" and (reason := _hopeless(event, spoke)):
            return reply.failed(reason, f"{event.get('error_status') or 'no reply'}: {event.get('error')}")
        elif kind == "model_fallback":
            return reply.failed("model_fallback", f"{event['original_model']} -> {event['fallback_model']}")
        elif kind == "user":
            # After the output limit, Claude asks for the rest, and `result` holds only the last piece.
            continued = bool(event.get("isSynthetic")) and "token limit" in json.dumps(event)
            reply.text = reply.text if continued else ""
        elif kind == "assistant" and event["message"].get("model") != "<synthetic>":
            spoke, reply.model = True, _known(event["message"].get("model"))
            reply.text += "".join(part.get("text", "") for part in event["message"]["content"])
        elif kind == "result":
            return _finish(reply, event, output, continued, participant, asked)
    return None if output.exit is None else reply.failed("failed")


def so_far(output: Output, call: Call) -> str:
    pieces: list[str] = []
    for event in (wrapped["event"] for wrapped in output.events("stream_event")):
        pieces = [] if event.get("type") == "message_start" else pieces
        pieces.append(event.get("delta", {}).get("text", ""))
    return basics.unless_narration("".join(pieces), call)


def _known(model: str | None) -> str | None:
    return None if model == "unknown" else model


def _hopeless(retry: Json, spoke: bool) -> str | None:
    """One retry is allowed for a login that refreshes itself, and all of them for a network that worked before."""
    if retry.get("error_status") in (401, 403) and retry.get("attempt", 2) >= 2:
        return "auth"
    if retry.get("error_status") is None and retry.get("attempt", 0) >= 3 and not spoke:
        return "connection"
    return "quota" if retry.get("error") == "billing_error" or retry.get("retry_delay_ms", 0) > 120_000 else None


def _finish(
    reply: Reply, result: Json, output: Output, continued: bool, participant: Participant, asked: str | None
) -> Reply:
    said = result.get("result") or " ".join(result.get("errors") or [])
    reply.model = reply.model or next(iter(result.get("modelUsage") or {}), None)
    if usage := result.get("usage"):
        cached = usage.get("cache_read_input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
        reply.tokens = {"input": usage.get("input_tokens", 0) + cached, "output": usage.get("output_tokens", 0)}
    reply.cost = result.get("total_cost_usd") or None  # 0 stands for a price that it does not know
    if result.get("is_error") or result.get("subtype", "success") != "success":
        limits = [event["rate_limit_info"].get("status") for event in output.events("rate_limit_event")]
        named = [_ERRORS[event["error"]] for event in output.events("assistant") if event.get("error") in _ERRORS]
        return reply.failed("quota" if "rejected" in limits else named[-1] if named else classify(said), said)
    reply.text = reply.text if continued else said
    if result.get("num_turns") == 0:
        return reply.failed("swallowed_prompt", said)
    if result.get("stop_reason") in ("max_tokens", "model_context_window_exceeded"):
        return reply.failed("truncated", result["stop_reason"])
    if result.get("stop_reason") == "refusal":
        return reply.failed("failed", "the model refused")
    return reply if "arn:" in (asked or "") else basics.check_model(reply, participant, asked)
