"""Claude Code."""

import json
import os
import re
import sys
from functools import cache

from fusion_pipe import files, models
from fusion_pipe.calls import Call, Launch, Output, Participant, Reply
from fusion_pipe.failures import classify
from fusion_pipe.files import Json
from fusion_pipe.providers import basics
from fusion_pipe.redact import CREDENTIAL_VARIABLE
from fusion_pipe.text import note

FAMILY: str | None = "anthropic"
EFFORTS: tuple[str, ...] = ("low", "medium", "high", "xhigh", "max")
MAX_PROMPT = files.MAX_INPUT

# --restricted drops all settings. These are the user's login and model, so they are passed again.
_HELPERS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh")
_CARRIED = ("effortLevel", "alwaysThinkingEnabled", "modelOverrides", "forceLoginMethod", "forceLoginOrgUUID")
_ERRORS = {"authentication_failed": "auth", "billing_error": "quota", "max_output_tokens": "truncated"}


@cache
def _settings() -> Json:
    return basics.settings(files.user_dir("CLAUDE_CONFIG_DIR", ".claude") / "settings.json", json.loads)


def _user_env() -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if re.match("ANTHROPIC_|CLAUDE_CODE_OAUTH_TOKEN$", name)}
    return own | {name: str(value) for name, value in (_settings().get("env") or {}).items()}


def default_model() -> str | None:
    model = _user_env().get("ANTHROPIC_MODEL") or _settings().get("model")
    return None if model in ("default", "best") else model


def detect() -> str | None:
    return "claude" if basics.succeeds("claude", "auth", "status") else None


def refusal(call: Call) -> Reply | None:
    _warn_of_billing()
    if call.write and sys.platform == "linux":
        return basics.missing("claude") or basics.missing("socat", reason="sandbox") or basics.broken_bubblewrap()
    return basics.missing("claude")


@cache
def _warn_of_billing() -> None:
    login = files.user_dir("CLAUDE_CONFIG_DIR", ".claude") / ".credentials.json"
    if os.environ.get("ANTHROPIC_API_KEY") and (login.exists() or sys.platform == "darwin"):
        note("claude: ANTHROPIC_API_KEY is set, so that key is billed, not a subscription. Unset it to use your login.")


def launch(call: Call) -> Launch:
    user, participant = _settings(), call.participant
    # A helper's relative path must not resolve inside the repo.
    helpers = {key: f"cd ~ && {user[key]}" for key in _HELPERS if user.get(key)}
    settings = {key: user[key] for key in _CARRIED if key in user} | helpers
    env = _user_env() | {
        "CLAUDE_CODE_MAX_RETRIES": "4",
        "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
        "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    }
    argv = ["claude", "-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence"]
    argv += ["--restricted", "--safe-mode", "--strict-mcp-config", "--disable-slash-commands"]
    if call.write:
        argv += ["--tools", "Read,Grep,Glob,Edit,Write,Bash", "--permission-mode", "acceptEdits"]
        env["CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"] = "0"  # despite its name, it lets the sandbox write almost anywhere
        secrets = sorted(filter(CREDENTIAL_VARIABLE.search, {*env, *os.environ}))
        # Bash is allowed here and not by a flag: Claude skips settings that it finds invalid, sandbox and all.
        settings["permissions"] = {"allow": ["Bash"]}
        settings["sandbox"] = {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "filesystem": {"denyRead": [str(path) for path in call.hidden]},
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in secrets if name.isidentifier()]},
        }
    else:
        argv += ["--tools", "Read,Grep,Glob", "--permission-mode", "dontAsk"]
    if settings:
        files.write_json(call.work / "settings.json", settings)  # not in argv: a helper may spell out a key
        argv += ["--settings", str(call.work / "settings.json")]
    if participant.model:
        argv += ["--model", participant.model]
    if participant.effort:
        argv += ["--effort", participant.effort]
        env["CLAUDE_CODE_EFFORT_LEVEL"] = participant.effort  # an inherited one would beat the flag
    cloud = any(name.startswith("CLAUDE_CODE_USE_") for name in (*env, *os.environ))
    keys = ".*" if helpers else r"CLAUDE_CODE_\w+" + (r"|(AWS|GOOGLE|AZURE)_\w+" if cloud else "")
    # A prompt that starts with /cost or the like never reaches the model.
    return Launch(argv, env, keys, header="Request:\n\n" if call.prompt.lstrip().startswith("/") else "")


def read(output: Output, participant: Participant) -> Reply | None:
    reply, asked, spoke, continued = Reply(), participant.model, False, False
    for event in output.events():
        kind = event.get("subtype") if event.get("type") == "system" else event.get("type")
        if kind == "init" and not re.search(r"\d", asked or ""):
            asked = event.get("model") or asked  # the alias, resolved
        elif kind == "api_retry" and (reason := _hopeless(event, spoke)):
            return _failed(reply, reason, f"{event.get('error_status') or 'no reply'}: {event.get('error')}")
        elif kind == "model_fallback":
            return _failed(reply, "model_fallback", f"{event['original_model']} -> {event['fallback_model']}")
        elif kind == "user":
            # After the output limit, Claude asks for the rest, and `result` holds only the last piece.
            continued = bool(event.get("isSynthetic")) and "token limit" in json.dumps(event)
            reply.text = reply.text if continued else ""
        elif kind == "assistant" and event["message"].get("model") != "<synthetic>":
            spoke, reply.model = True, event["message"].get("model")
            reply.text += "".join(part.get("text", "") for part in event["message"]["content"])
        elif kind == "result":
            return _finish(reply, event, output, asked, continued)
    return None if output.exit is None else _failed(reply, "failed", None)


def _hopeless(retry: Json, spoke: bool) -> str | None:
    """One retry is allowed for a login that refreshes itself, and all of them for a network that worked before."""
    if retry.get("error_status") in (401, 403) and retry.get("attempt", 2) >= 2:
        return "auth"
    if retry.get("error_status") is None and retry.get("attempt", 0) >= 3 and not spoke:
        return "connection"
    return "quota" if retry.get("error") == "billing_error" or retry.get("retry_delay_ms", 0) > 120_000 else None


def _finish(reply: Reply, result: Json, output: Output, asked: str | None, continued: bool) -> Reply:
    said = result.get("result") or " ".join(result.get("errors") or [])
    reply.model = reply.model or next(iter(result.get("modelUsage") or {}), None)
    if usage := result.get("usage"):
        cached = usage.get("cache_read_input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
        reply.tokens = {"input": usage.get("input_tokens", 0) + cached, "output": usage.get("output_tokens", 0)}
    reply.cost = result.get("total_cost_usd")
    if result.get("is_error") or result.get("subtype", "success") != "success":
        limits = [event["rate_limit_info"].get("status") for event in output.events("rate_limit_event")]
        named = [_ERRORS[event["error"]] for event in output.events("assistant") if event.get("error") in _ERRORS]
        return _failed(reply, "quota" if "rejected" in limits else named[-1] if named else classify(said), said)
    reply.text = reply.text if continued else said
    if result.get("num_turns") == 0:
        return _failed(reply, "swallowed_prompt", said)
    if result.get("stop_reason") in ("max_tokens", "model_context_window_exceeded"):
        return _failed(reply, "truncated", result["stop_reason"])
    if result.get("stop_reason") == "refusal":
        return _failed(reply, "failed", "the model refused")
    if asked and reply.model and not asked.startswith("arn:") and not models.same_model(asked, reply.model):
        return _failed(reply, "model_fallback", f"{asked} -> {reply.model}")
    return reply


def _failed(reply: Reply, reason: str, detail: str | None) -> Reply:
    reply.reason, reply.detail = reason, detail
    return reply
