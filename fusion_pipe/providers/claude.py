"""Claude Code."""

import json
import os
import re
import shutil
import sys
import time
from functools import cache
from pathlib import Path

from fusion_pipe import sandbox
from fusion_pipe.model import Call, Participant, Reply, Tokens
from fusion_pipe.providers import Cli, Launch, Output, Provider, common, names
from fusion_pipe.providers.failures import LONGEST_WAIT, classify
from fusion_pipe.sandbox import agents
from fusion_pipe.util import files
from fusion_pipe.util.files import Json
from fusion_pipe.util.redact import CREDENTIAL_VARIABLE
from fusion_pipe.util.text import note

# --restricted drops all settings. These are the user's login and model, so they are passed again.
_HELPERS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh")
_CARRIED = ("effortLevel", "alwaysThinkingEnabled", "modelOverrides", "forceLoginMethod", "forceLoginOrgUUID")
_ERRORS = {"authentication_failed": "auth", "billing_error": "quota", "max_output_tokens": "truncated"}
_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_BEATS_A_LOGIN = re.compile(rf"ANTHROPIC_(API_KEY|AUTH_TOKEN)|{_TOKEN}|CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY)")


def _home() -> Path:
    return files.user_dir("CLAUDE_CONFIG_DIR", ".claude")


@cache
def _settings() -> Json:
    return common.settings(_home() / "settings.json", json.loads)


def _token_file() -> Path:
    return files.user_dir("XDG_CONFIG_HOME", ".config") / "fusion/claude-token"


def _user_env() -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if name.startswith("ANTHROPIC_") or name == _TOKEN}
    if _TOKEN not in own and _token_file().is_file():
        own[_TOKEN] = files.decode(files.read_input(_token_file()), _token_file()).strip()
    return own | {name: str(value) for name, value in (_settings().get("env") or {}).items()}


def _default_model() -> str | None:
    model = _user_env().get("ANTHROPIC_MODEL") or _settings().get("model")
    return None if model in ("default", "best") else model


def _account() -> str | None:
    if _user_env().get(_TOKEN) and "ANTHROPIC_API_KEY" not in _user_env():
        return "the subscription of your token"
    if (said := common.ask("claude", "auth", "status")) is None:
        _warn_of_a_hidden_token()
        return None
    if "ANTHROPIC_API_KEY" in _user_env():
        return "the key in ANTHROPIC_API_KEY, which beats a subscription"
    facts = dict(re.findall(r'"(\w+)": "([^"]*)"', said))
    if "subscriptionType" in facts:
        return f"your {facts['subscriptionType']} subscription"
    return str(facts.get("authMethod", "your login"))


@cache
def _warn_of_a_hidden_token() -> None:
    if "CLAUDECODE" in os.environ and _TOKEN not in _user_env():
        note(
            f"claude: Claude Code hides {_TOKEN} from the commands that it runs. If that token is how you log in, "
            f"save it in {_token_file()}."
        )


def _expiring_login(participant: Participant) -> Path | None:
    variables = os.environ | _user_env()
    if _settings().get("apiKeyHelper") or any(_BEATS_A_LOGIN.fullmatch(name) and variables[name] for name in variables):
        return None
    return common.if_expiring(_home() / ".credentials.json", lambda login: login["claudeAiOauth"]["expiresAt"] / 1000)


def _sandbox_problem() -> str | None:
    if sys.platform != "linux":
        return None
    return sandbox.problem() if shutil.which("socat") else "socat was not found"


def _why_unavailable(call: Call) -> Reply | None:
    _warn_of_billing()
    return Reply(reason="sandbox", detail=_sandbox_problem()) if call.role.writes and _sandbox_problem() else None


@cache
def _warn_of_billing() -> None:
    login = _home() / ".credentials.json"
    if os.environ.get("ANTHROPIC_API_KEY") and (login.exists() or sys.platform == "darwin"):
        note("claude: ANTHROPIC_API_KEY is set, so that key is billed, not a subscription. Unset it to use your login.")


def _launch(call: Call) -> Launch:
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
    if call.role.writes:
        argv += ["--tools", "Read,Grep,Glob,Edit,Write,Bash", "--permission-mode", "acceptEdits"]
        env["CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"] = "0"  # despite its name, it lets the sandbox write almost anywhere
        settings |= _spike_settings(call, env)
    else:
        argv += _read_only_flags(call)
    if participant.max_tokens:
        env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(participant.max_tokens)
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
    return Launch(argv, env, keys, wrap=common.not_a_command)


def _read_only_flags(call: Call) -> list[str]:
    tools, flags = ["Read", "Grep", "Glob"] if call.reads else [], ["--permission-mode", "dontAsk"]
    if call.web_search:
        tools.append("WebSearch")
        flags += ["--allowedTools", "WebSearch"]
    if call.stream:
        flags.append("--include-partial-messages")
    for folder in agents.dependencies(call):
        flags += ["--add-dir", str(folder)]
    return ["--tools", ",".join(tools), *flags]


def _spike_settings(call: Call, env: dict[str, str]) -> Json:
    secrets = sorted(name for name in {*env, *os.environ} if CREDENTIAL_VARIABLE.search(name) and name.isidentifier())
    denied = {Path.home().resolve(), *agents.private(call), *agents.logins()}
    denied = {path for path in denied if denied.isdisjoint(path.parents)}  # it cannot mount one inside another
    allowed = [path for path in agents.readable(call, "claude") if not denied.isdisjoint(path.parents)]
    return {
        # Bash is allowed here and not by a flag: Claude skips settings that it finds invalid, sandbox and all.
        "permissions": {"allow": ["Bash"]},
        "sandbox": {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "filesystem": {
                "denyRead": sorted(map(str, denied)),
                "allowRead": [str(path) for path in (*allowed, call.workspace.copy)],
            },
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in secrets]},
        },
    }


def _read_own(output: Output, participant: Participant) -> Reply | None:
    reply = read(output, participant)
    if reply and reply.reason == "auth":
        _warn_of_a_hidden_token()
    return reply


def read(output: Output, participant: Participant) -> Reply | None:
    reply, has_spoken, is_continued = Reply(), False, False
    for event in output.events("system", "user", "assistant", "result"):
        kind = event.get("subtype") if event["type"] == "system" else event["type"]
        if kind == "api_retry" and (reason := _hopeless(event, has_spoken)):
            wait = event.get("retry_delay_ms", 0) / 1000
            reply.retry_after = wait if wait > LONGEST_WAIT and reason == "quota" else None
            return reply.failed(reason, f"{event.get('error_status') or 'no reply'}: {event.get('error')}")
        if kind == "model_fallback":
            return reply.failed("model_fallback", f"{event['original_model']} -> {event['fallback_model']}")
        if kind == "result":
            return _finish(reply, event, output, is_continued, participant)
        if kind == "user":
            # After the output limit, Claude asks for the rest, and `result` holds only the last piece.
            is_continued = bool(event.get("isSynthetic")) and "token limit" in json.dumps(event)
            reply.text = reply.text if is_continued else ""
        elif kind == "assistant":
            has_spoken |= _add_message(reply, event["message"])
    return None if output.exit is None else reply.failed("failed")


def _add_message(reply: Reply, message: Json) -> bool:
    """Returns whether a model wrote it. Claude Code makes up messages of its own for errors."""
    if message.get("model") == "<synthetic>":
        return False
    reply.observed_model = _known(message.get("model"))
    reply.text += "".join(part.get("text", "") for part in message["content"])
    return True


def _so_far(output: Output, call: Call) -> str:
    pieces: list[str] = []
    for event in (wrapped["event"] for wrapped in output.events("stream_event")):
        pieces = [] if event.get("type") == "message_start" else pieces
        pieces.append(event.get("delta", {}).get("text", ""))
    return common.unless_narration("".join(pieces), call)


def _known(model: str | None) -> str | None:
    return None if model == "unknown" else model


def _hopeless(retry: Json, has_spoken: bool) -> str | None:
    """One retry is allowed for a login that refreshes itself, and all of them for a network that worked before."""
    if retry.get("error_status") in (401, 403) and retry.get("attempt", 2) >= 2:
        return "auth"
    if retry.get("error_status") is None and retry.get("attempt", 0) >= 3 and not has_spoken:
        return "connection"
    is_spent = retry.get("error") == "billing_error" or retry.get("retry_delay_ms", 0) / 1000 > LONGEST_WAIT
    return "quota" if is_spent else None


def _finish(reply: Reply, result: Json, output: Output, is_continued: bool, participant: Participant) -> Reply:
    said = result.get("result") or " ".join(result.get("errors") or [])
    _add_usage(reply, result)
    if result.get("is_error") or result.get("subtype", "success") != "success":
        return _failed(reply, said, output)
    reply.text = reply.text if is_continued else said
    if result.get("num_turns") == 0:
        return reply.failed("swallowed_prompt", said)
    if result.get("stop_reason") in ("max_tokens", "model_context_window_exceeded"):
        return reply.failed("truncated", result["stop_reason"])
    if result.get("stop_reason") == "refusal":
        return reply.failed("failed", "the model refused")
    asked = _resolved_alias(participant.model, output)
    return names.check_model(reply, participant, asked)


def _add_usage(reply: Reply, result: Json) -> None:
    reply.observed_model = reply.observed_model or next(iter(result.get("modelUsage") or {}), None)
    if usage := result.get("usage"):
        cached = usage.get("cache_read_input_tokens", 0) + usage.get("cache_creation_input_tokens", 0)
        reply.tokens = Tokens(usage.get("input_tokens", 0) + cached, usage.get("output_tokens", 0))
    reply.cost = result.get("total_cost_usd") or None  # 0 stands for a price that it does not know


def _failed(reply: Reply, said: str, output: Output) -> Reply:
    limits = [event["rate_limit_info"] for event in output.events("rate_limit_event")]
    limit = limits[-1] if limits else {}
    # A plan's limit names its window and its end. A throttle is "rejected" too, and names neither.
    is_spent = limit.get("status") == "rejected" and limit.keys() & {"rateLimitType", "resetsAt"}
    if is_spent and not limit.get("isUsingOverage"):
        reply.retry_after = limit["resetsAt"] - time.time() if limit.get("resetsAt") else None
        return reply.failed("quota", said)
    reasons = [_ERRORS[event["error"]] for event in output.events("assistant") if event.get("error") in _ERRORS]
    return reply.failed(reasons[-1] if reasons else classify(said), said)


def _resolved_alias(model: str | None, output: Output) -> str | None:
    """A name with no version, or none at all, stands for the model that the first event names."""
    if re.search(r"\d", model or ""):
        return model
    started = [_known(event.get("model")) for event in output.events("system") if event.get("subtype") == "init"]
    return next(filter(None, started), model)


PROVIDER = Provider(
    _launch,
    _read_own,
    _so_far,
    cli=Cli(
        "claude", "2.1.361", "npm install -g @anthropic-ai/claude-code", "claude auth login", _account, _sandbox_problem
    ),
    why_unavailable=_why_unavailable,
    family="anthropic",
    default_model=_default_model,
    expiring_login=_expiring_login,
    efforts=("low", "medium", "high", "xhigh", "max"),
    options=("max_tokens", "web_search"),
    spikes=True,
    context=lambda _: 1_000_000,
    overhead=5000,
)
