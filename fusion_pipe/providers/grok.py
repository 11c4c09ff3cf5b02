"""xAI's grok. It can print Claude Code's events, so they are read the same way."""

import json
import os
import re
import tomllib
from datetime import datetime
from pathlib import Path

from fusion_pipe import sandbox
from fusion_pipe.model import Call, Participant, Reply
from fusion_pipe.providers import EFFORTS, Cli, Launch, Output, Provider, claude, common
from fusion_pipe.sandbox import agents
from fusion_pipe.util import files
from fusion_pipe.util.files import Json

# It would also load Claude's and Cursor's hooks and servers, and make calls of its own on the side.
_OFF = [
    f"{tool}_{part}_ENABLED" for tool in ("CLAUDE", "CURSOR") for part in ("AGENTS", "HOOKS", "MCPS", "RULES", "SKILLS")
]
_OFF += ["TURN_SUMMARY", "TITLE_REFRESH", "MEMORY", "MANAGED_MCPS_ENABLED", "TELEMETRY_TRACE_UPLOAD"]
# Only its log shows that it is retrying. The rest of that log holds the start of the key.
_LOG = "off,xai_grok_sampler::actor::request_task=info,xai_grok_sampler::prewarm=info"
_LOG += ",xai_grok_shell::agent::mvp_agent::sampler_prewarm=info"


def _home() -> Path:
    return files.user_dir("GROK_HOME", ".grok")


def _settings() -> Json:
    return common.settings(_home() / "config.toml", tomllib.loads)


def _default_model() -> str | None:
    return os.environ.get("GROK_DEFAULT_MODEL") or _settings().get("models", {}).get("default")


def _account() -> str | None:
    if common.settings(_home() / "auth.json", json.loads):
        return "your grok login"
    return "the key in XAI_API_KEY" if os.environ.get("XAI_API_KEY") else None


def _expiring_login(participant: Participant) -> Path | None:
    def expiry(logins: Json) -> float:
        renewable = (login for login in logins.values() if "refresh_token" in login)
        return max(datetime.fromisoformat(login["expires_at"]).timestamp() for login in renewable)

    return common.if_expiring(_home() / "auth.json", expiry)


def _launch(call: Call) -> Launch:
    participant = call.participant
    argv = ["grok", "--no-auto-update", "--verbatim", "--prompt-file", str(call.work / "stdin")]
    argv += ["--output-format", "streaming-messages-json", "--permission-mode", "dontAsk", "--no-subagents"]
    argv += ["--deny", "MCPTool", "--disallowed-tools", "search_tool,use_tool"]
    if call.web_search:
        argv += ["--tools", "read_file,grep,list_dir,web_search"]
    else:
        argv += ["--tools", "read_file,grep,list_dir", "--disable-web-search"]
    argv += [] if call.reads else ["--deny", "Read"]
    # The sandbox must let grok read its own login and environment, and there may be no sandbox.
    for path in (*call.workspace.hidden, *agents.logins(), Path("/proc")):
        if not call.workspace.copy.is_relative_to(path):
            argv += ["--deny", f"Read({path})", "--deny", f"Read({path}/**)"]
    argv += ["-m", participant.model] if participant.model else []
    argv += ["--reasoning-effort", participant.effort] if participant.effort else []
    env = {f"GROK_{name}": "0" for name in _OFF} | {"GROK_FOLDER_TRUST": "1"}
    env |= {"GROK_MAX_RETRIES": "3", "RUST_LOG": _LOG, "NO_COLOR": "1"}
    if not sandbox.problem():
        own = sandbox.mounts("write", [files.private_dir(_home()), files.private_dir(call.work)])
        argv = [*agents.around_cli(call, "grok", own), *argv]
        env["TMPDIR"] = str(call.work)
    named = re.findall(r"[A-Z][A-Z0-9_]+", str(_settings().get("model", "")))
    return Launch(argv, env, "|".join([*named, r"(XAI|GROK)_\w+"]), wrap=common.without_mentions)


def _read(output: Output, participant: Participant) -> Reply | None:
    if any(event.get("subtype") == "compact_boundary" for event in output.events("system")):
        return Reply(reason="too_large", detail="grok replaced the prompt with a summary")
    log = output.errors
    unreachable = re.search(r"transport prewarm failed (.*error sending request.*)", log)
    if unreachable and "fallback for retry" in log and not output.events("assistant", "result"):
        return Reply(reason="connection", detail=unreachable[1])
    return claude.read(output, participant)


PROVIDER = Provider(
    _launch,
    _read,
    cli=Cli("grok", "1.0.41", "npm install -g @xai-official/grok", "grok login", _account),
    why_unconfined=sandbox.problem,
    family="xai",
    default_model=_default_model,
    expiring_login=_expiring_login,
    efforts=EFFORTS,
    options=("web_search",),
    context=lambda _: 150_000,  # above this it spends a call on summarising
    overhead=5000,
)
