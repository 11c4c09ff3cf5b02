"""opencode. It runs a project's plugins whatever its flags say, so it never starts where the repo has any."""

import json
import os
import re
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any
lazy import sqlite3

from fusion_pipe import sandbox
from fusion_pipe.model import Call, Participant, Reply, Tokens
from fusion_pipe.providers import EFFORTS, Cli, Launch, Output, Provider, common
from fusion_pipe.providers.failures import classify
from fusion_pipe.sandbox import agents
from fusion_pipe.util import files
from fusion_pipe.util.files import Json
from fusion_pipe.util.git import private_git

_AGENT = "fusion-pipe-participant"
_SWITCHED_OFF = ("PROJECT_CONFIG", "CLAUDE_CODE", "EXTERNAL_SKILLS", "AUTOUPDATE", "MODELS_FETCH")
_READ_TOOLS = ("read", "grep", "glob")
# Providers whose variable is not named after them, for where opencode has cached no catalogue that says so.
_KEYS = {"amazon": "AWS", "google": "GEMINI", "huggingface": "HF", "alibaba": "DASHSCOPE", "zai": "ZHIPU"}
_KEYS |= {"vercel": "AI_GATEWAY", "volcengine": "ARK", "sap": "AICORE", "thinkingmachines": "TINKER"}
_KEYS |= {"abliteration": "ABLIT", "commandcode": "CMD", "coralbricks": "CORAL", "wafer.ai": "WAFER"}
_BUILT_IN_LOGINS = ("openai", "github-copilot")  # subscriptions that need no plugin
_STREAM_ERROR = re.compile(r'message="stream error".*?error\.error="((?:[^"\\]|\\.)*)')
_TRIES = 4
_LONGEST_BACKOFF = 70


@cache
def _settings() -> list[Json]:
    """The user's own, last wins."""
    paths = [home / name for home in _config_dirs() for name in ("config.json", "opencode.json", "opencode.jsonc")]
    paths += [Path(os.environ[name]) for name in ("OPENCODE_CONFIG",) if os.environ.get(name)]
    inline: Any
    try:
        inline = common.commented_json(os.environ.get("OPENCODE_CONFIG_CONTENT") or "{}")
    except ValueError:
        inline = {}
    return [*(common.settings(path, common.commented_json) for path in paths), inline]


def _config_dirs() -> list[Path]:
    named = [Path(os.environ[name]) for name in ("OPENCODE_CONFIG_DIR",) if os.environ.get(name)]
    return [files.user_dir("XDG_CONFIG_HOME", ".config") / "opencode", Path.home() / ".opencode", *named]


def _login() -> Path:
    return files.user_dir("XDG_DATA_HOME", ".local/share") / "opencode/auth.json"


def _stored_login(vendor: str) -> Json:
    stored: Json = common.settings(_login(), json.loads).get(vendor, {})
    return stored


def _vendor(participant: Participant) -> str:
    return (participant.model or "").partition("/")[0]


def _expiring_login(participant: Participant) -> Path | None:
    """An expiry of 0 means never."""
    return common.if_expiring(
        _login(), lambda logins: logins[_vendor(participant)]["expires"] / 1000 or float("inf"), 0
    )


def _has_console_account() -> bool:
    """`opencode console login` keeps its login, which brings an organisation's providers, in the sessions' database."""
    database = _login().parent / os.environ.get("OPENCODE_DB", "opencode.db")
    if not database.is_file():
        return False
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as tables:
        return bool(tables.execute("SELECT 1 FROM account_state WHERE active_org_id IS NOT NULL").fetchone())
    return False


def _default_model() -> str | None:
    return next((layer["model"] for layer in reversed(_settings()) if layer.get("model")), None)


def _seat() -> str | None:
    """Never one of opencode's free models unasked: they would send the repo to a provider that the user never chose."""
    if os.environ.get("DEEPSEEK_API_KEY") or "deepseek" in common.settings(_login(), json.loads):
        return "deepseek"
    return f"opencode:{model}" if (model := _default_model()) else None


def _account() -> str | None:
    named = {
        *common.settings(_login(), json.loads),
        *(name for layer in _settings() for name in layer.get("provider", {})),
    }
    named |= {"deepseek"} if os.environ.get("DEEPSEEK_API_KEY") else set()
    return f"your account with {', '.join(sorted(named))}" if named else _default_model()


def _launch(call: Call) -> Launch:
    model, effort, vendor = call.participant.model or "", call.participant.effort, _vendor(call.participant)
    if call.role.writes:
        folder = call.workspace.copy
        agents.disable_agent_files(folder)
    else:
        folder = files.private_dir(call.work / "scratch")
        private_git(folder)("init", "--template=")  # or it looks for plugins in the folders above
    env = _variables(call)
    argv = ["opencode", "run", "--format", "json", "--dir", str(folder), "--agent", _AGENT, "--title", "t"]
    argv += ["--print-logs", "--log-level", "INFO", "-m", model, *(["--variant", effort] if effort else [])]
    if _stored_login(vendor).get("type") != "oauth" or vendor in _BUILT_IN_LOGINS:
        argv.append("--pure")  # the user's plugins run only where the login needs one
    if not call.role.writes:
        argv = [*(agents.around_dependencies(call) or []), *argv]
    elif agents.can_nest():
        argv = [*_sandbox(call), *argv]
        env["TMPDIR"] = str(agents.scratch(call))
    return Launch(argv, env, _keys(vendor, env.get("OPENCODE_MODELS_PATH")), cwd=folder)


def _variables(call: Call) -> dict[str, str]:
    env = {f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF} | _short_catalogue(call.participant.model or "")
    env["OPENCODE_CONFIG_CONTENT"] = json.dumps(_config(call))
    if call.role.writes or _stored_login(_vendor(call.participant)) or not _has_console_account():
        env["OPENCODE_DB"] = ":memory:"
    if call.participant.max_tokens:
        env["OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX"] = str(call.participant.max_tokens)
    return env


def _keys(vendor: str, catalogue: str | None) -> str:
    """A pattern for the variables that may hold this provider's key."""
    named = re.findall(r"[A-Z][A-Z0-9_]+", json.dumps([layer.get("provider") for layer in _settings()]))
    if catalogue:
        named += map(re.escape, json.loads(Path(catalogue).read_bytes())[vendor].get("env", []))
    maker = vendor.partition("-")[0].lower()
    prefixes = (re.escape(maker.upper().removesuffix("AI")), _KEYS.get(maker, "OPENCODE"))
    return "|".join([*named, *(rf"{prefix}\w*" for prefix in prefixes)])


def _short_catalogue(model: str) -> dict[str, str]:
    """Half of opencode's start goes on converting every model that it knows. It gets this provider's entry alone."""
    whole, (vendor, _, name) = files.user_dir("XDG_CACHE_HOME", ".cache") / "opencode/models.json", model.partition("/")
    if not whole.is_file() or os.environ.keys() & {"OPENCODE_MODELS_PATH", "OPENCODE_MODELS_URL"}:
        return {}
    short = files.cache_dir() / "opencode" / f"{files.sha256(model)[:16]}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        if not short.exists() or short.stat().st_ctime_ns <= whole.stat().st_ctime_ns:
            entry = json.loads(whole.read_bytes())[vendor]
            files.write(short, json.dumps({vendor: entry}))
        if name in json.loads(short.read_bytes())[vendor]["models"]:
            return {"OPENCODE_MODELS_PATH": str(short)}
    return {}


def _sandbox(call: Call) -> list[str]:
    """opencode stops unless it can write to its folders. Its state and data start empty, but for the login."""
    cache, state = files.user_dir("XDG_CACHE_HOME", ".cache"), files.user_dir("XDG_STATE_HOME", ".local/state")
    own = [cache / "opencode", *_config_dirs()]
    emptied = sandbox.mounts("hide", [*own, state / "opencode", _login().parent])
    kept = [
        *(file for folder in own for file in folder.glob("*")),
        files.cache_dir() / "opencode",
        Path.home() / ".aws",
    ]
    kept += [Path(os.environ[name]) for name in ("OPENCODE_CONFIG", "OPENCODE_MODELS_PATH") if os.environ.get(name)]
    return agents.around_cli(
        call, "opencode", [*emptied, *sandbox.mounts("read", kept), sandbox.Mount(_login(), "write")]
    )


def _config(call: Call) -> Json:
    # The last matching rule wins, and the user's permissions lose only to an agent's own.
    permission: Json = {"*": "deny"}
    if call.reads and (not call.role.writes or agents.can_nest()):
        permission |= dict.fromkeys((*_READ_TOOLS, "edit") if call.role.writes else _READ_TOOLS, "allow")
    config = dict(_settings()[-1])
    if call.role.writes:
        permission |= {"bash": "allow", "external_directory": "deny"}
        config["shell"] = str(agents.shell(call, also_unset=["OPENCODE_CONFIG_CONTENT"]))
    else:
        dependencies = [] if agents.around_dependencies(call) is None else agents.dependencies(call)
        allowed = {f"{folder}/*": "allow" for folder in (call.workspace.copy, *dependencies)}
        permission["external_directory"] = {"*": "deny"} | allowed
    role = (
        f"You are a software engineer. The repository is {call.workspace.copy}. Give every tool an absolute path in it."
    )
    role = role if call.reads else "You are a helpful assistant."
    return config | {
        "snapshot": False,
        "share": "disabled",
        "autoupdate": False,
        "lsp": False,
        "formatter": False,
        "compaction": {"auto": False},
        "mcp": {name: {"enabled": False} for layer in _settings() for name in layer.get("mcp", {})},
        "agent": {"title": {"disable": True}, _AGENT: {"mode": "primary", "prompt": role, "permission": permission}},
    }


def _read(output: Output, participant: Participant) -> Reply | None:
    steps = [event["part"] for event in output.events("step_finish")]
    reply, log = _last_message(output, steps), output.errors
    endings = [step.get("reason") for step in steps]
    if "Falling back to default agent" in log:
        return reply.failed("unconfined", "opencode fell back to its default agent")
    if errors := output.events("error"):
        return _failed(reply, errors[-1]["error"], output, participant)
    if endings[-1:] == ["stop"]:
        return reply
    # opencode asks again without end for a stream that has no finish reason.
    if endings[-1:] == ["length"] or endings[-3:] == ["unknown"] * 3:
        return reply.failed("truncated")
    if hopeless := _hopeless(log, output.quiet, bool(steps)):
        return reply.failed(*hopeless)
    if output.exit is None:
        return None
    if output.exit and "opencode run [message..]" in log:  # all that it says of an unknown flag is its help
        return reply.failed("flag_rejected", "opencode printed its usage")
    return reply.failed("narration" if endings[-1:] == ["tool-calls"] and not output.exit else "failed")


def _last_message(output: Output, steps: list[Json]) -> Reply:
    """Text from before the last step is only narration."""
    texts = [event["part"] for event in output.events("text")]
    last_id = steps[-1].get("messageID") if steps else None
    reply = Reply(text="\n".join(part["text"] for part in texts if part.get("messageID") == last_id))
    if texts and not reply.text:
        reply = Reply(text=texts[-1]["text"], reason="narration")
    if counts := [step["tokens"] for step in steps if "tokens" in step]:
        read = sum(count["input"] + sum(count.get("cache", {}).values()) for count in counts)
        reply.tokens = Tokens(read, sum(count["output"] + count.get("reasoning", 0) for count in counts))
    reply.cost = sum(step.get("cost", 0) for step in steps) or None  # 0 stands for a price that it does not know
    return reply


def _failed(reply: Reply, error: Json, output: Output, participant: Participant) -> Reply | None:
    if "ProviderModelNotFoundError" in output.errors:
        return reply.failed("unknown_model", f"model not found: {participant.model}")
    if error.get("name") == "UnknownError" and output.exit is None and output.quiet < 1:
        return None  # the log has yet to say why
    data = error.get("data", {})
    detail = f"{data.get('message', error)} (status {data.get('statusCode', 'none')})"
    return reply.failed(classify(detail), detail)


def _hopeless(log: str, quiet: float, progressed: bool) -> tuple[str, str] | None:
    """opencode retries everything for a minute, and only its log shows that."""
    attempts = log.split("message=stream ")[1:]
    errors = [_STREAM_ERROR.search(attempt) for attempt in attempts or [log]]
    if not (latest := errors[-1]):
        return None
    reason = classify(latest[1], "server")
    if reason in ("auth", "quota", "unknown_model") or (reason == "connection" and not progressed):
        return reason, latest[1]
    # A limit for each minute passes within opencode's own retries.
    spent = reason != "rate_limit" and len(errors) >= _TRIES and all(errors[-_TRIES:])
    return (reason, latest[1]) if spent or quiet > _LONGEST_BACKOFF else None


PROVIDER = Provider(
    _launch,
    _read,
    cli=Cli(
        "opencode", "1.19.6", "npm install -g opencode-ai", "opencode auth login", _account, sandbox.problem, _seat
    ),
    why_unavailable=agents.why_unavailable,
    default_model=_default_model,
    quota=_vendor,
    expiring_login=_expiring_login,
    efforts=EFFORTS,
    options=("max_tokens",),
    spikes=True,
    overhead=2000,
)
