"""Codex."""

import base64
import json
import os
import re
import time
import tomllib
from datetime import datetime
from functools import cache
from pathlib import Path

from fusion_pipe.model import Call, Participant, Reply, Tokens
from fusion_pipe.providers import EFFORTS, Cli, Launch, Output, Provider, common, names
from fusion_pipe.providers.failures import LONGEST_WAIT, classify
from fusion_pipe.sandbox import agents
from fusion_pipe.util import files
from fusion_pipe.util.files import Json

# --ignore-user-config drops all settings. These are the user's login and model, so they are passed again.
_CARRIED = (
    "model_provider",
    "model_reasoning_effort",
    "model_context_window",
    "model_catalog_json",
    "service_tier",
    "openai_base_url",
    "chatgpt_base_url",
    "cli_auth_credentials_store",
    "forced_login_method",
    "forced_chatgpt_workspace_id",
)
_CARRIED_FEATURES = ("secret_auth_storage", "respect_system_proxy", "system_proxy_fallback")
_LOCKED_DOWN = {
    "approval_policy": "never",
    "default_permissions": "fusion",  # adding `-s read-only` would silently drop the profile's denies
    "agents.enabled": False,
    "skills.include_instructions": False,
    "skills.config": [{"name": "fusion", "enabled": False}],
    "project_doc_max_bytes": 0,  # the brief holds the repo's instructions, redacted
    "shell_environment_policy.ignore_default_excludes": False,
    "analytics.enabled": False,
}
_DISABLED = ("plugins", "apps", "hooks", "unbounded_connection_retries")
_FILE_TOOLS = ("shell_tool", "view_image")
_REROUTE = re.compile(r"model rerouted: (\S+) -> (\S+)")
_RESET = re.compile(r"[Tt]ry again at (?:(\w{3} \d+)\w\w(, \d{4}) )?(\d+:\d\d [AP]M)")
_RENEWED_AFTER = 8 * 86_400  # seconds, for a token that does not tell when it expires


def _home() -> Path:
    return files.user_dir("CODEX_HOME", ".codex")


@cache
def _settings() -> Json:
    user = common.settings(_home() / "config.toml", tomllib.loads)
    return {**user, **user.get("profiles", {}).get(user.get("profile"), {})}


def _default_model() -> str | None:
    return _settings().get("model")


def _own_provider() -> Json:
    """The entry of the provider that the user has defined and chosen, if any."""
    entry: Json = _settings().get("model_providers", {}).get(_settings().get("model_provider"), {})
    return entry


def _account() -> str | None:
    if (key := _own_provider().get("env_key")) and not os.environ.get(key):
        return None
    if (chosen := _settings().get("model_provider", "openai")) != "openai":
        return f"your provider '{chosen}'"
    if os.environ.get("CODEX_API_KEY"):
        return "the key in CODEX_API_KEY, which beats a subscription"
    said = common.ask("codex", "login", "status")
    return None if said is None else "your ChatGPT subscription" if "ChatGPT" in said else "your stored API key"


def _expiring_login(participant: Participant) -> Path | None:
    is_openai = _settings().get("model_provider", "openai") == "openai" or _own_provider().get("requires_openai_auth")
    if not is_openai or os.environ.get("CODEX_API_KEY") or os.environ.get("CODEX_ACCESS_TOKEN"):
        return None
    return common.if_expiring(_home() / "auth.json", _expiry)


def _expiry(login: Json) -> float:
    token = login["tokens"]["access_token"]
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except ValueError, LookupError:
        return datetime.fromisoformat(login["last_refresh"]).timestamp() + _RENEWED_AFTER


def _sandbox_problem() -> str | None:
    return "`codex sandbox -- true` fails" if common.ask("codex", "sandbox", "--", "true") is None else None


def _login() -> tuple[Json, dict[str, str], str]:
    """The user's settings and variables that log in, and a pattern for the further keys that Codex may inherit."""
    user = _settings()
    config = {key: user[key] for key in _CARRIED if key in user}
    config |= {
        f"features.{name}": is_on for name, is_on in user.get("features", {}).items() if name in _CARRIED_FEATURES
    }
    env = {name: os.environ[name] for name in ("CODEX_API_KEY", "CODEX_ACCESS_TOKEN") if name in os.environ}
    keys = r"(OPENAI|CODEX)_\w+" + (r"|AWS_\w+" if "bedrock" in user.get("model_provider", "") else "")
    if entry := _own_provider():
        config["model_providers"] = {user["model_provider"]: _without_secrets(entry, env)}
        keys = ".*" if "auth" in entry else keys
    return config, env, keys


def _launch(call: Call) -> Launch:
    participant = call.participant
    config, env, keys = _login()
    env["RUST_LOG"] = "error,codex_core::responses_retry=warn"  # only the log says how long a retry will wait
    if participant.effort:
        config["model_reasoning_effort"] = participant.effort
    if call.role.writes:
        env["TMPDIR"] = str(agents.scratch(call))
    config |= _LOCKED_DOWN | {
        "permissions.fusion.filesystem": _access(call),
        "web_search": "live" if call.web_search else "disabled",
    }
    argv = ["codex", "exec", "--json", "--ephemeral", "--ignore-user-config", "--ignore-rules", "--skip-git-repo-check"]
    argv += [word for key, value in config.items() for word in ("-c", f"{key}={_toml(value)}")]
    disabled = _DISABLED if call.reads else _DISABLED + _FILE_TOOLS
    argv += [word for feature in disabled for word in ("--disable", feature)]
    return Launch([*argv, *(["-m", participant.model] if participant.model else []), "-"], env, keys)


def _access(call: Call) -> dict[str, str]:
    """A list of what may be read. Denying the home folder would not do: Codex then hides the copy inside it too."""
    access = dict.fromkeys([":minimal", *map(str, agents.readable(call, "codex")), str(call.workspace.copy)], "read")
    if call.role.writes:
        access |= dict.fromkeys(map(str, (call.workspace.copy, agents.scratch(call))), "write")
    # Codex's own minimum includes these system folders, where a repo may lie too.
    in_system = (path for path in agents.private(call) if path.parts[1] in ("usr", "etc"))
    return access | {str(path): "deny" for path in in_system if not call.workspace.copy.is_relative_to(path)}


def _without_secrets(provider: Json, env: dict[str, str]) -> Json:
    """The provider's entry for argv. Its token and headers go into `env`."""
    entry = dict(provider)
    headers = dict(entry.get("env_http_headers", {}))
    env |= {name: os.environ[name] for name in (entry.get("env_key", ""), *headers.values()) if name in os.environ}
    if token := entry.pop("experimental_bearer_token", None):
        env[entry.setdefault("env_key", "FUSION_BEARER_TOKEN")] = token
    for number, (header, value) in enumerate(entry.pop("http_headers", {}).items()):
        env.setdefault(headers.setdefault(header, f"FUSION_HEADER_{number}_TOKEN"), value)
    return entry | {"env_http_headers": headers}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _read(output: Output, participant: Participant) -> Reply | None:
    items = [event["item"] for event in output.events("item.completed")]
    notices = [event.get("message", "") for event in output.events("error")]
    reply = _last_message(items)
    if moved := next(
        filter(None, (_REROUTE.search(item["message"]) for item in items if item["type"] == "error")), None
    ):
        reply.observed_model = moved[2]
        if not (participant.compound or names.same_model(moved[1], moved[2])):
            return reply.failed("model_fallback", f"{moved[1]} -> {moved[2]}")
    commands = [item for item in items if item["type"] == "command_execution"]
    for turn in output.events("turn.completed", "turn.failed"):
        return _finish(reply, turn, commands, notices)
    if hopeless := _hopeless(reply, output, has_worked=bool(commands)):
        return hopeless
    return None if output.exit is None else reply.failed("failed")


def _last_message(items: list[Json]) -> Reply:
    """A message that a tool follows is only narration."""
    reply = Reply()
    for item in items:
        if item["type"] == "agent_message":
            reply = Reply(text=item["text"])
        elif reply.text and item["type"] not in ("error", "reasoning", "todo_list"):
            reply.reason = "narration"
    return reply


def _finish(reply: Reply, turn: Json, commands: list[Json], notices: list[str]) -> Reply:
    if turn["type"] == "turn.failed":
        message = turn["error"]["message"]
        reply.failed(classify(message), message)
        was_retried = any("Reconnecting" in notice for notice in notices)
        # Another Codex, such as the host, used the refresh token first. A new start finds the login that it stored.
        if (reply.reason == "rate_limit" and not was_retried) or "refresh token was already used" in message:
            reply.retry_after = 0
        elif reply.reason == "quota":
            reply.retry_after = _until_reset(message)
        return reply
    if usage := turn.get("usage"):
        reply.tokens = Tokens(usage.get("input_tokens", 0), usage.get("output_tokens", 0))
    failures = [command.get("aggregated_output", "")[:500] if command.get("exit_code") else "" for command in commands]
    if failures and all(classify(said) == "sandbox" for said in failures):
        reply.failed("sandbox", failures[0])
    return reply


def _until_reset(message: str) -> float | None:
    """Codex gives the local time, and the date too unless it is today."""
    if not (found := _RESET.search(message)):
        return None
    day = found[1] + found[2] if found[1] else time.strftime("%b %d, %Y")
    try:
        minute = datetime.strptime(f"{day} {found[3]}", "%b %d, %Y %I:%M %p")
    except ValueError:
        return None
    return minute.timestamp() + 60 - time.time()


def _hopeless(reply: Reply, output: Output, has_worked: bool) -> Reply | None:
    """The failure, where Codex would go on retrying in vain."""
    retries = _retries_over_https(output)
    for notice in retries:
        reason = classify(notice)
        if reason in ("auth", "quota", "unknown_model") or (reason == "connection" and not has_worked):
            return reply.failed(reason, notice)
    waits = [float(wait) for wait in re.findall(r"retrying .{0,200}? delay=([\d.]+)s", output.errors)]
    if max(waits, default=0) > LONGEST_WAIT:
        reply.retry_after = max(waits)
        return reply.failed("quota", f"told to wait for minutes: {retries[-1] if retries else ''}")
    return None


def _retries_over_https(output: Output) -> list[str]:
    """Codex tries WebSockets first, which many proxies refuse. Only what fails after its fallback tells anything."""
    is_https = bool(_own_provider()) and not _own_provider().get("supports_websockets")
    retries = []
    for event in output.events("error", "item.completed"):
        is_https |= "Falling back from WebSockets" in event.get("item", {}).get("message", "")
        if is_https and event.get("message", "").startswith("Reconnecting"):
            retries.append(event["message"])
    return retries


PROVIDER = Provider(
    _launch,
    _read,
    cli=Cli("codex", "0.182.0", "npm install -g @openai/codex", "codex login", _account, _sandbox_problem),
    family="openai",
    default_model=_default_model,
    expiring_login=_expiring_login,
    efforts=(*EFFORTS, "ultra"),
    options=("web_search",),
    spikes=True,
    max_prompt=1_048_576,
    context=lambda _: _settings().get("model_context_window", 500_000),
    overhead=10_000,
)
