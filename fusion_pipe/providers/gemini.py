"""Gemini CLI. It gets a private home for each call, because nothing else keeps the user's hooks and servers out."""

import json
import os
import re
import sys
from functools import cache
from pathlib import Path

from fusion_pipe import sandbox
from fusion_pipe.model import Call, Participant, Reply, Tokens
from fusion_pipe.providers import Cli, Launch, Output, Provider, common, names
from fusion_pipe.providers.failures import classify
from fusion_pipe.sandbox import agents
from fusion_pipe.util import files
from fusion_pipe.util.files import Json

_READ_TOOLS = ["read_file", "read_many_files", "grep_search", "glob", "list_directory"]
_WRITE_TOOLS = ["write_file", "replace"]
_POLICY = """
[[rule]]
toolName = "*"
decision = "deny"
priority = 900

[[rule]]
toolName = {tools}
decision = "allow"
allowRedirection = true
priority = 950
"""
_LOGIN_FILES = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json")
_OWN_VARIABLE = re.compile(r"""^[ \t]*(?:export )?((?:GEMINI|GOOGLE)_\w+) *= *("[^"\n]*"|'[^'\n]*'|[^\s#]*)""", re.M)
_ALIASES = ("pro", "flash", "flash-lite")
_ACCOUNTS = {"gemini-api-key": "your Gemini API key", "oauth-personal": "your Google login"}


def _home() -> Path:
    return files.user_dir("GEMINI_CLI_HOME", "") / ".gemini"


@cache
def _settings() -> Json:
    return common.settings(_home() / "settings.json", common.commented_json)


def _user_env() -> dict[str, str]:
    """Gemini's variables, with those that it would read from the user's own .env file."""
    saved = next((path for path in (_home() / ".env", _home().parent / ".env") if path.is_file()), None)
    text = files.read_input(saved).decode("utf-8-sig", errors="replace") if saved else ""
    variables = {name: value.strip("'\"") for name, value in _OWN_VARIABLE.findall(text)} | os.environ
    return {name: value for name, value in variables.items() if re.match("GEMINI_(?!CLI_)|GOOGLE_", name)}


def _default_model() -> str | None:
    chosen = _settings().get("model") or {}
    return _user_env().get("GEMINI_MODEL") or (chosen if isinstance(chosen, str) else chosen.get("name"))


def _auth_type() -> str | None:
    chosen = _settings().get("security", {}).get("auth", {}).get("selectedType")
    env = _user_env()
    by_variable = {
        "oauth-personal": env.get("GOOGLE_GENAI_USE_GCA") == "true",
        "vertex-ai": env.get("GOOGLE_GENAI_USE_VERTEXAI") == "true",
        "gemini-api-key": env.get("GEMINI_API_KEY"),
    }
    return chosen or next((kind for kind, is_set in by_variable.items() if is_set), None)


def _account() -> str | None:
    kind = _auth_type()
    return _ACCOUNTS.get(kind, kind) if kind and _may_have_credentials(kind) else None


def _may_have_credentials(kind: str) -> bool:
    """The choice of a login stays in the settings after its credentials are gone. A keychain cannot be looked into."""
    given = {name for name, value in _user_env().items() if value}
    has_keychain = sys.platform == "darwin" or "DBUS_SESSION_BUS_ADDRESS" in os.environ
    if kind == "gemini-api-key":
        return "GEMINI_API_KEY" in given or has_keychain or (_home() / "gemini-credentials.json").exists()
    if kind == "oauth-personal":
        elsewhere = {
            "GOOGLE_APPLICATION_CREDENTIALS",
            "GOOGLE_CLOUD_ACCESS_TOKEN",
            "GEMINI_FORCE_ENCRYPTED_FILE_STORAGE",
        }
        return (_home() / "oauth_creds.json").exists() or bool(given & elsewhere)
    if kind == "vertex-ai":
        return "GOOGLE_API_KEY" in given or given >= {"GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"}
    return True


def _launch(call: Call) -> Launch:
    participant, home = call.participant, call.work / "home"
    files.write_json(home / ".gemini/settings.json", _private_settings(call))
    logins = [(_home() / name).resolve() for name in _LOGIN_FILES if (_home() / name).exists()]
    for name in _LOGIN_FILES:  # links, so that a refreshed login is kept
        if (_home() / name).exists() and not (home / ".gemini" / name).exists():
            (home / ".gemini" / name).symlink_to((_home() / name).resolve())
    files.write(home / "policy.toml", _POLICY.format(tools=json.dumps(_tools(call))))
    # The flag passes the start-up gate, and the variable keeps the repo's settings unloaded.
    env = {"GEMINI_CLI_TRUST_WORKSPACE": "false", "GEMINI_CLI_NO_RELAUNCH": "1", "GEMINI_CLI_HOME": str(home)}
    env["NO_BROWSER"] = "true"  # or, with no login, it reads the prompt as the answer to "open the browser?"
    argv = ["gemini", "-o", "stream-json", "--skip-trust", "--approval-mode", "default", "-e", "none"]
    argv += ["--admin-policy", str(home / "policy.toml"), "--allowed-mcp-server-names", "none"]
    argv += ["-m", participant.model] if participant.model else []
    if call.role.writes:
        env["PATH"] = f"{agents.shell(call).parent}{os.pathsep}{os.environ['PATH']}"
    if call.role.writes and agents.can_nest():
        cloud = files.user_dir("XDG_CONFIG_HOME", ".config") / "gcloud"
        own = [sandbox.Mount(cloud, "read"), *sandbox.mounts("write", [home, *logins])]
        argv = [*agents.around_cli(call, "gemini", own), *argv]
        env["TMPDIR"] = str(agents.scratch(call))
    env = _user_env() | env | {"GEMINI_SANDBOX": "false"}
    return Launch(argv, env, r"(GEMINI|GOOGLE)_\w+", wrap=common.without_mentions)


def _tools(call: Call) -> list[str]:
    if call.role.writes:
        return ["run_shell_command", *(_READ_TOOLS + _WRITE_TOOLS if agents.can_nest() else [])]
    return [*(_READ_TOOLS if call.reads else []), *(["google_web_search"] if call.web_search else [])]


def _private_settings(call: Call) -> Json:
    participant = call.participant
    thinking = {"thinkingConfig": {"thinkingLevel": participant.effort.upper()}} if participant.effort else {}
    limit = {"maxOutputTokens": participant.max_tokens} if participant.max_tokens else {}
    override = {"match": {"isChatModel": True}, "modelConfig": {"generateContentConfig": thinking | limit}}
    own = _settings().get("modelConfigs", {})
    overrides = own.get("customOverrides", []) + ([override] if thinking or limit else [])
    return {
        "security": {"auth": {"selectedType": _auth_type()} if _auth_type() else {}},
        "modelConfigs": own | {"customOverrides": overrides},
        "context": {
            "fileName": "none-of-the-repos.md",  # the brief holds the repo's instructions, redacted
            "includeDirectories": [str(folder) for folder in agents.dependencies(call)],
            "includeDirectoryTree": not agents.dependencies(call),
        },
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"maxAttempts": 4, "enableAutoUpdate": False},
        "advanced": {"ignoreLocalEnv": True},
        "skills": {"enabled": False},
    }


def _read(output: Output, participant: Participant) -> Reply | None:
    reply, narration = Reply(), ""
    for event in output.events():
        if event.get("type") == "message" and event["role"] == "assistant":
            reply.text += event["content"]
        elif event.get("type") == "tool_use":
            narration, reply.text = reply.text or narration, ""
        elif event.get("type") == "result":
            return _finish(reply, narration, event, output, participant)
    # Gemini retries only those limits that it judges to be passing, so no attempt is taken for a spent quota.
    for attempt in re.findall(r"Attempt \d+ failed.*", output.errors):
        if classify(attempt) == "connection" and not narration:
            return reply.failed("connection", attempt)
    return None if output.exit is None else reply.failed("failed")


def _finish(reply: Reply, narration: str, result: Json, output: Output, participant: Participant) -> Reply:
    _add_usage(reply, result.get("stats", {}))
    if result["status"] != "success":
        errors = [event["message"] for event in (*output.events("error"), result.get("error")) if event]
        detail = errors[-1] if errors else "it reported an error"
        broken = "truncated" if "finish reason" in detail else "failed"
        return reply.failed(classify(detail, broken), detail)
    if not reply.text and not reply.tokens and "stats" in result:
        return reply.failed("too_large", "gemini sent no request, as it does with a prompt over its context")
    if narration and not reply.text:
        return Reply(text=narration, reason="narration")
    asked = f"gemini-{participant.model}" if participant.model in _ALIASES else participant.model
    return reply if (asked or "").startswith("auto") else names.check_model(reply, participant, asked)


def _add_usage(reply: Reply, stats: Json) -> None:
    used = {name: model["total_tokens"] for name, model in stats.get("models", {}).items() if model["total_tokens"]}
    if used:
        reply.observed_model = max(used, key=used.__getitem__)  # a small model may have chosen it
        reply.tokens = Tokens(stats["input_tokens"], stats["total_tokens"] - stats["input_tokens"])


PROVIDER = Provider(
    _launch,
    _read,
    cli=Cli("gemini", "0.72.0", "npm install -g @google/gemini-cli", "gemini", _account, sandbox.problem),
    why_unavailable=agents.why_unavailable,
    family="google",
    default_model=_default_model,
    quota=lambda _: "gemini-login" if _auth_type() == "oauth-personal" else None,
    efforts=("low", "medium", "high"),
    options=("max_tokens", "web_search"),
    spikes=True,
    context=lambda _: 1_048_576,
    overhead=10_000,
)
