"""Claude Code."""

import json
import os
import re
import shutil
import sys
from functools import cache

from fusion_pipe.base import files
from fusion_pipe.base.files import Json
from fusion_pipe.base.redact import CREDENTIAL_VARIABLE
from fusion_pipe.base.text import note
from fusion_pipe.calling.calls import Call, Launch, Reply
from fusion_pipe.providers import Cli, Provider, basics, claude_events, sandbox

# --restricted drops all settings. These are the user's login and model, so they are passed again.
_HELPERS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh")
_CARRIED = ("effortLevel", "alwaysThinkingEnabled", "modelOverrides", "forceLoginMethod", "forceLoginOrgUUID")


@cache
def _settings() -> Json:
    return basics.settings(files.user_dir("CLAUDE_CONFIG_DIR", ".claude") / "settings.json", json.loads)


def _user_env() -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if re.match("ANTHROPIC_|CLAUDE_CODE_OAUTH_TOKEN$", name)}
    return own | {name: str(value) for name, value in (_settings().get("env") or {}).items()}


def _default_model() -> str | None:
    model = _user_env().get("ANTHROPIC_MODEL") or _settings().get("model")
    return None if model in ("default", "best") else model


def _account() -> str | None:
    if (said := basics.ask("claude", "auth", "status")) is None:
        return None
    if "ANTHROPIC_API_KEY" in _user_env():
        return "the key in ANTHROPIC_API_KEY, which beats a subscription"
    facts = dict(re.findall(r'"(\w+)": "([^"]*)"', said))
    return (
        f"your {facts['subscriptionType']} subscription"
        if "subscriptionType" in facts
        else facts.get("authMethod", "your login")
    )


def _sandbox_problem() -> str | None:
    return None if sys.platform != "linux" else sandbox.problem() if shutil.which("socat") else "socat was not found"


def _refusal(call: Call) -> Reply | None:
    _warn_of_billing()
    return Reply(reason="sandbox", detail=_sandbox_problem()) if call.write and _sandbox_problem() else None


@cache
def _warn_of_billing() -> None:
    login = files.user_dir("CLAUDE_CONFIG_DIR", ".claude") / ".credentials.json"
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
            "filesystem": {"denyRead": [str(path) for path in sandbox.denied(call)]},
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in secrets if name.isidentifier()]},
        }
    else:
        tools = ["Read", "Grep", "Glob"] * call.reads + ["WebSearch"] * call.web_search
        argv += ["--tools", ",".join(tools), "--permission-mode", "dontAsk"]
        argv += ["--allowedTools", "WebSearch"] * call.web_search + ["--include-partial-messages"] * bool(call.on_text)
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
    return Launch(argv, env, keys, wrap=basics.not_a_command)


PROVIDER = Provider(
    _launch,
    claude_events.read,
    claude_events.so_far,
    cli=Cli(
        "claude", "2.1.358", "npm install -g @anthropic-ai/claude-code", "claude auth login", _account, _sandbox_problem
    ),
    refusal=_refusal,
    family="anthropic",
    default_model=_default_model,
    efforts=("low", "medium", "high", "xhigh", "max"),
    options=("max_tokens", "web_search"),
    spikes=True,
    context=lambda _: 1_000_000,
    overhead=5000,
)
