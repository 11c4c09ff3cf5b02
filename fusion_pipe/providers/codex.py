"""Codex."""

import json
import os
import re
import tomllib
from functools import cache

from fusion_pipe.base import files
from fusion_pipe.base.files import Json
from fusion_pipe.calling import models
from fusion_pipe.calling.calls import Call, Launch, Output, Participant, Reply
from fusion_pipe.calling.failures import classify
from fusion_pipe.providers import EFFORTS, Cli, Provider, basics, sandbox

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


@cache
def _settings() -> Json:
    user = basics.settings(files.user_dir("CODEX_HOME", ".codex") / "config.toml", tomllib.loads)
    return {**user, **user.get("profiles", {}).get(user.get("profile"), {})}


def _default_model() -> str | None:
    return _settings().get("model")


def _account() -> str | None:
    if (chosen := _settings().get("model_provider", "openai")) != "openai":
        return f"your provider '{chosen}'"
    if os.environ.get("CODEX_API_KEY"):
        return "the key in CODEX_API_KEY, which beats a subscription"
    said = basics.ask("codex", "login", "status")
    return None if said is None else "your ChatGPT subscription" if "ChatGPT" in said else "your stored API key"


def _sandbox_problem() -> str | None:
    return "`codex sandbox -- true` fails" if basics.ask("codex", "sandbox", "--", "true") is None else None


def _launch(call: Call) -> Launch:
    user, participant = _settings(), call.participant
    config = {key: user[key] for key in _CARRIED if key in user}
    env = {name: os.environ[name] for name in ("CODEX_API_KEY", "CODEX_ACCESS_TOKEN") if name in os.environ}
    env["RUST_LOG"] = "error,codex_core::responses_retry=warn"  # only the log says how long a retry will wait
    keys = r"(OPENAI|CODEX)_\w+" + (r"|AWS_\w+" if "bedrock" in user.get("model_provider", "") else "")
    if entry := user.get("model_providers", {}).get(user.get("model_provider")):
        config["model_providers"] = {user["model_provider"]: _without_secrets(entry, env)}
        keys = ".*" if "auth" in entry else keys
    if participant.effort:
        config["model_reasoning_effort"] = participant.effort
    access = {":root": "read"} | {str(path): "deny" for path in sandbox.denied(call)}
    if call.write:
        env["TMPDIR"] = str(sandbox.scratch(call))
        access |= {str(call.repo): "write", env["TMPDIR"]: "write"}
    config |= _LOCKED_DOWN | {
        "permissions.fusion.filesystem": access,
        "web_search": "live" if call.web_search else "disabled",
    }
    argv = ["codex", "exec", "--json", "--ephemeral", "--ignore-user-config", "--ignore-rules", "--skip-git-repo-check"]
    argv += [word for key, value in config.items() for word in ("-c", f"{key}={_toml(value)}")]
    argv += [word for feature in _DISABLED + _FILE_TOOLS * (not call.reads) for word in ("--disable", feature)]
    return Launch([*argv, *(["-m", participant.model] if participant.model else []), "-"], env, keys)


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
    reply, narration, commands, notice = Reply(), "", list[tuple[int | None, str]](), ""
    for event in output.events():
        kind, item = event.get("type"), event.get("item", {})
        if kind == "error":
            notice = event.get("message", "")
            reason = classify(notice)
            if reason in ("auth", "quota", "unknown_model") or (reason == "connection" and not commands):
                return Reply(reply.text, reason, notice)
        elif kind == "turn.failed":
            message = event["error"]["message"]
            reason = classify(message)
            retried = any("Reconnecting" in error.get("message", "") for error in output.events("error"))
            return Reply(reply.text or narration, reason, message, retry=reason == "rate_limit" and not retried)
        elif kind == "turn.completed":
            if usage := event.get("usage"):
                reply.tokens = {"input": usage.get("input_tokens", 0), "output": usage.get("output_tokens", 0)}
            if commands and all(classify(said) == "sandbox" and code for code, said in commands):
                reply.reason, reply.detail = "sandbox", commands[0][1]
            elif narration and not reply.text:
                reply.text, reply.reason = narration, "narration"
            return reply
        elif kind != "item.completed" or item.get("type") in ("reasoning", "todo_list"):
            continue
        elif item["type"] == "agent_message":
            reply.text = item["text"]
        elif item["type"] != "error":
            narration, reply.text = reply.text or narration, ""
            if item["type"] == "command_execution":
                commands.append((item.get("exit_code"), item.get("aggregated_output", "")[:500]))
        elif moved := _REROUTE.search(item["message"]):
            reply.model = moved[2]
            if not (participant.compound or models.same_model(moved[1], moved[2])):
                return Reply(reply.text, "model_fallback", f"{moved[1]} -> {moved[2]}", model=moved[2])
    if any(float(wait) > 120 for wait in re.findall(r"retrying .{0,200}? delay=([\d.]+)s", output.errors)):
        return Reply(reply.text, "quota", f"told to wait for minutes: {notice}")
    return None if output.exit is None else Reply(reply.text or narration, "failed")


PROVIDER = Provider(
    _launch,
    _read,
    cli=Cli("codex", "0.177.4", "npm install -g @openai/codex", "codex login", _account, _sandbox_problem),
    family="openai",
    default_model=_default_model,
    efforts=(*EFFORTS, "ultra"),
    options=("web_search",),
    spikes=True,
    max_prompt=1_048_576,
    context=lambda _: _settings().get("model_context_window", 500_000),
    overhead=10_000,
)
