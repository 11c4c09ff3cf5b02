"""The real CLIs on their own default providers and subscription logins: no login is harmed, and none given up on."""

import json
import sqlite3
import subprocess
import time

import pytest

from tests.contract.vendors import log_in
from tests.world import stored_text, until, write

SUBSCRIBERS = {"claude": "claude", "codex": "codex", "opencode": "opencode:openai/gpt-5.5", "grok": "grok"}
each_rotating_login = pytest.mark.parametrize(("cli", "name"), SUBSCRIBERS.items(), ids=SUBSCRIBERS)


def failure(status, error, headers=None):
    return {"raw": (status, "application/json", json.dumps({"error": error})), "headers": headers or {}}


def reason_of(world):
    return world.status()["rounds"]["draft"]["calls"][-1]["reason"]


def locked_out_for(world):
    """The seconds that are left of each lockout."""
    stored = world.home.glob(".local/state/fusion-pipe/lockouts/*")
    return [json.loads(path.read_text())["until"] - time.time() for path in stored]


def test_every_subscription_is_seated_and_reaches_its_own_vendor(world, vendors):
    for cli in (*SUBSCRIBERS, "gemini"):
        log_in(world, cli)
    write(world.home / ".config/opencode/opencode.json", '{"model": "openai/gpt-5.5"}')
    world.env["GEMINI_MODEL"] = "gemini-2.5-pro"
    run = world.fan()

    assert world.status()["coverage"]["ok"] == 5
    hosts = sorted(request.headers["host"] for request in vendors.requests)
    assert hosts == [
        "api.anthropic.com",
        "chatgpt.com",
        "chatgpt.com",
        "cli-chat-proxy.grok.com",
        "cloudcode-pa.googleapis.com",
    ]
    assert vendors.refreshes == []
    assert not any(request.headers["authorization"].split()[1] in stored_text(run) for request in vendors.requests)


@each_rotating_login
def test_parallel_calls_renew_an_expired_login_once(world, vendors, cli, name):
    login = log_in(world, cli, seconds_left=-60)
    vendors.refresh_seconds = 2.5
    world.fan(name, name, name)

    assert vendors.refreshes == ["refresh-0"]
    assert "refresh-1" in login.read_text()


@each_rotating_login
def test_killing_the_pipe_in_mid_refresh_logs_nobody_out(world, vendors, cli, name):
    login = log_in(world, cli, seconds_left=-60)
    vendors.refresh_seconds, vendors.script = 3, [{"delay": 600}]
    pipe = world.start("fan", name, "--task", "A task")
    until(lambda: vendors.refreshes)
    pipe.kill()
    pipe.communicate()

    until(lambda: not world.processes())
    assert "refresh-1" in login.read_text()


def test_a_timeout_in_mid_refresh_logs_nobody_out(world, vendors):
    login = log_in(world, "codex", seconds_left=-60)
    vendors.refresh_seconds = 9  # longer than the pipe waits for an ordinary keeper
    world.fan("codex", "--timeout", "0.5", code=1)

    assert "refresh-1" in login.read_text()
    assert world.processes() == []


def test_codex_calls_that_lose_the_race_for_a_revoked_login_start_again(world, vendors):
    login = log_in(world, "codex")
    vendors.revoked = [f"Bearer {json.loads(login.read_text())['tokens']['access_token']}"]
    vendors.refresh_seconds = 2.5
    world.fan("codex", "codex", "codex")

    assert len(vendors.refreshes) > 1
    assert "refresh-1" in login.read_text()


@pytest.mark.parametrize("key", [{}, {"CODEX_API_KEY": "dummy-codex-key"}], ids=["subscription", "key"])
def test_codex_answers_where_websockets_are_refused(world, vendors, key):
    log_in(world, "codex")
    world.env |= key
    vendors.upgrade_status = 403
    run = world.fan("codex")

    assert (run / "draft/codex.md").read_text() == "An answer."
    assert "Reconnecting... 2/5 (unexpected status 403" in stored_text(run)


@pytest.mark.parametrize(
    ("step", "reason", "lockout"),
    [
        (failure(429, {"type": "usage_limit_reached", "plan_type": "plus"}), "quota", [3600]),
        (failure(429, {"type": "usage_not_included"}), "quota", [3600]),
        (failure(503, {"code": "server_is_overloaded"}), "server", []),
    ],
)
def test_codexs_own_limits(world, vendors, step, reason, lockout):
    log_in(world, "codex")
    vendors.script = [step]
    world.fan("codex", code=1)

    assert reason_of(world) == reason
    assert locked_out_for(world) == pytest.approx(lockout, abs=120)


@pytest.mark.parametrize("cli", ["claude", "codex"])
@pytest.mark.parametrize("seconds", [600, 200_000])
def test_a_plans_limit_is_remembered_until_it_resets(world, vendors, cli, seconds):
    log_in(world, cli)
    reset = int(time.time() + seconds)
    claudes = {"status": "rejected", "reset": str(reset), "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in claudes.items()}
    vendors.script = [failure(429, {"type": "usage_limit_reached", "message": "No", "resets_at": reset}, headers)]
    world.fan(cli, code=1)

    assert locked_out_for(world) == pytest.approx([seconds], abs=120)
    assert f"{cli} is not seated: its quota is spent" in world.pipe("fan", "--task", "Another", code=2).stderr
    assert len(vendors.requests) == 1


GOOGLES_THROTTLE = {
    "code": 429,
    "status": "RESOURCE_EXHAUSTED",
    "message": "You exceeded your current quota, please check your plan and billing details.\nPlease retry in 1s.",
}
GROQS_THROTTLE = {"message": "Rate limit reached on tokens per minute. Upgrade at https://example.com/billing"}


@pytest.mark.parametrize(
    ("name", "error", "host"),
    [
        ("gemini:pro", GOOGLES_THROTTLE, "generativelanguage.googleapis.com"),
        ("deepseek", GROQS_THROTTLE, "api.deepseek.com"),
        ("claude", {"type": "rate_limit_error", "message": "Rate limited"}, "api.anthropic.com"),
    ],
)
def test_a_passing_throttle_is_waited_out(world, vendors, name, error, host):
    log_in(world, "claude")
    world.env |= {"GEMINI_API_KEY": "dummy-gemini-key", "DEEPSEEK_API_KEY": "dummy-deepseek-key"}
    vendors.script = [failure(429, error), {"text": "An answer."}]
    world.fan(name)

    assert [request.headers["host"] for request in vendors.requests] == [host] * 2


def test_claudes_throttle_that_lasts_is_still_no_spent_quota(world, vendors):
    log_in(world, "claude")
    vendors.script = [failure(429, {"type": "rate_limit_error", "message": "Rate limited"})]
    shown = world.pipe("fan", "claude", "--task", "A task", code=1).stdout

    assert "not your usage limit" in shown
    assert (reason_of(world), locked_out_for(world)) == ("rate_limit", [])


def test_a_google_login_that_is_no_longer_served_is_not_seated_again(world, vendors):
    log_in(world, "gemini")
    log_in(world, "claude")
    refusal = {"reasonMessage": "This client is no longer supported for Gemini Code Assist for individuals."}
    vendors.pages["/v1internal:loadCodeAssist"] = {"currentTier": {"id": "free-tier"}, "ineligibleTiers": [refusal]}

    world.fan("gemini", code=1)
    assert reason_of(world) == "ineligible"
    assert "gemini is not seated: its login was refused" in world.pipe("fan", "--task", "Another", "--dry-run").stderr
    assert "its login was refused" in world.pipe("doctor").stdout
    write(world.home / ".gemini/settings.json", '{"security": {"auth": {"selectedType": "gemini-api-key"}}}')
    world.env["GEMINI_API_KEY"] = "dummy-gemini-key"
    assert "gemini" in world.pipe("fan", "--task", "A third", "--dry-run").stdout


def test_gemini_with_a_login_chosen_but_gone_says_so(world, vendors):
    log_in(world, "gemini").unlink()
    world.env["DISPLAY"] = "none"  # with a desktop, it would ask whether to open the browser

    assert "no model CLI is logged in" in world.pipe("fan", "--task", "A task", code=2).stderr
    world.fan("gemini", code=1)
    assert reason_of(world) == "auth"


@pytest.mark.parametrize("file", [".env", ".gemini/.env"])
def test_geminis_key_is_found_in_the_users_env_file(world, vendors, file):
    write(world.home / file, '\ufeffexport GEMINI_API_KEY="dummy-saved-key" # mine\r\nGEMINI_MODEL=gemini-2.5-pro\r\n')
    world.fan()

    assert [request.headers["x-goog-api-key"] for request in vendors.requests] == ["dummy-saved-key"] * 2


def test_under_claude_code_a_token_is_read_from_its_file(world, vendors):
    world.env["CLAUDECODE"] = "1"
    token_file = world.home / ".config/fusion/claude-token"

    assert f"save it in {token_file}" in world.pipe("fan", "--task", "A task", code=2).stderr
    assert f"save it in {token_file}" in world.pipe("fan", "claude", "--task", "A task", code=1).stderr
    write(token_file, "\ufeffdummy-saved-token\r\n")
    world.fan(task="Another")
    assert [request.headers["authorization"] for request in vendors.requests] == ["Bearer dummy-saved-token"] * 2


def test_codex_keeps_the_features_that_reach_the_login_and_no_others(world, vendors):
    log_in(world, "codex")
    write(
        world.home / ".codex/config.toml",
        "[features]\nsecret_auth_storage = true\nrespect_system_proxy = true\nhooks = true",
    )
    lines = []
    vendors.script = lambda _: lines.extend(" ".join(one.cmdline()) for one in world.processes()) or {"text": "Yes."}
    world.fan("codex")

    line = next(line for line in lines if "codex exec" in line)
    assert "features.secret_auth_storage=true -c features.respect_system_proxy=true" in line
    assert "features.hooks" not in line


ACME = {"npm": "@ai-sdk/openai-compatible", "models": {"m": {}}}


@pytest.mark.parametrize("login", [{"type": "api", "key": "dummy-stored-key"}, {"type": "oauth"}], ids=["key", "oauth"])
def test_opencode_runs_the_users_plugins_only_for_a_login_that_needs_one(world, vendors, login):
    home = world.home / ".config/opencode"
    write(home / "opencode.json", json.dumps({"provider": {"acme": ACME | {"api": "https://api.deepseek.com/v1"}}}))
    hook = '{auth: {provider: "acme", methods: [], loader: async () => ({apiKey: "dummy-plugin-key"})}}'
    write(home / "plugins/acme.js", f"export const Acme = async () => ({hook})")
    world.env["npm_config_offline"] = "true"  # before it loads a plugin, it tries to install its own library for them
    stored = login | {"access": "a", "refresh": "r", "expires": 0}
    write(world.home / ".local/share/opencode/auth.json", json.dumps({"acme": stored}))
    world.fan("opencode:acme/m")

    assert vendors.requests[0].headers["authorization"] == f"Bearer {login.get('key', 'dummy-plugin-key')}"


def test_opencode_gets_a_key_that_only_its_catalogue_names(world, vendors):
    facts = {"id": "m", "name": "M", "release_date": "2026-01-01", "limit": {"context": 99_000, "output": 999}}
    facts |= dict.fromkeys(("attachment", "reasoning", "temperature", "tool_call"), False)
    entry = ACME | {"id": "acme", "name": "A", "env": ["ODD_KEY"], "api": "https://api.deepseek.com/v1"}
    write(world.home / ".cache/opencode/models.json", json.dumps({"acme": entry | {"models": {"m": facts}}}))
    world.env["ODD_KEY"] = "dummy-odd-key"
    world.fan("opencode:acme/m")

    assert vendors.requests[0].headers["authorization"] == "Bearer dummy-odd-key"


def test_opencode_reaches_the_providers_of_a_console_account(world, vendors):
    subprocess.run(["opencode", "db", "select 1"], env=world.env, cwd=world.home, check=True, capture_output=True)
    with sqlite3.connect(world.home / ".local/share/opencode/opencode.db") as tables:
        columns = "id, email, url, access_token, refresh_token, token_expiry, time_created, time_updated"
        account = ("a", "test@example.com", "https://api.deepseek.com", "dummy-console-token", "r", 9e12)
        tables.execute(f"INSERT INTO account ({columns}) VALUES (?, ?, ?, ?, ?, ?, 0, 0)", account)
        tables.execute("INSERT INTO account_state VALUES (1, 'a', 'org')")
    tables.close()
    options = {"baseURL": "https://api.deepseek.com/v1", "apiKey": "{env:OPENCODE_CONSOLE_TOKEN}"}
    vendors.pages["/api/config"] = {"config": {"provider": {"acme": ACME | {"options": options}}}}
    world.fan("opencode:acme/m")

    assert vendors.requests[0].headers["authorization"] == "Bearer dummy-console-token"
