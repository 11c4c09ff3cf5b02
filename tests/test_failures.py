"""No false success, and no waiting on the dead."""

import json

import pytest

from fusion_pipe.providers.failures import REMEDIES, classify
from tests.world import write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "status", "reason"),
    [
        ("pass", "error", "empty"),
        ("answer(' \\n\\u200b\\x1b[0m')", "error", "empty"),
        ("sys.exit('API Error: 429 rate limit exceeded')", "error", "rate_limit"),
        ("sys.exit('Quota exceeded.\\nPlease retry in 2s.')", "error", "rate_limit"),
        ("answer('Not logged in · Please run /login'); sys.exit(1)", "error", "auth"),
        ("answer('A fine plan.'); sys.exit(3)", "error", "failed"),
        ("answer('Half a pl'); os.kill(os.getpid(), 9)", "error", "failed"),
        ("answer('Half a pl'); os.kill(os.getppid(), 9); time.sleep(600)", "error", "failed"),
        ("sys.exit(\"error: unexpected argument '--safe' found\")", "error", "flag_rejected"),
        ("answer('Half a pl'); time.sleep(600)", "timeout", "timeout"),
        ("while True: print('x' * 10**6)", "error", "output_limit"),
    ],
)
def test_a_failure_is_named_and_the_others_are_kept(world, script, status, reason):
    world.script("ann", script)
    shown = world.pipe("fan", "ann", "bob", "--task", "A task", "--timeout", 5 if reason == "timeout" else 60, code=1)

    facts = world.status()
    assert (facts["participants"]["ann"]["status"], facts["participants"]["ann"]["reason"]) == (status, reason)
    assert facts["participants"]["bob"] == {"exit": 0, "status": "ok"}
    assert REMEDIES[reason] in shown.stdout
    assert [path.name for path in world.repo.glob("runs/*/draft/*")] == ["bob.md"]
    assert world.called() == ["ann", "bob"]
    assert world.processes() == []


GOOGLES = "You exceeded your current quota, please check your plan and billing details.\n* Quota exceeded for metric: m"
UPGRADE = "Need more? Upgrade at https://console.example.com/settings/billing"


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (f"{GOOGLES}, limit: 5\nPlease retry in 2.48s.", "rate_limit"),
        (f"{GOOGLES}, limit: 0\nPlease retry in 2.48s.", "quota"),
        (f"{GOOGLES}, limit: 50\nPlease retry in 31s. RequestsPerDayPerProject", "quota"),
        (GOOGLES, "quota"),
        ("Resource has been exhausted (e.g. check quota).", "rate_limit"),
        ("Your quota will reset after 9s.", "rate_limit"),
        ("Your quota will reset after 19h14m47s.", "quota"),
        ("Server is temporarily limiting requests (not your usage limit)", "rate_limit"),
        (f"Rate limit reached on tokens per minute (TPM). Please try again in 340ms. {UPGRADE}", "rate_limit"),
        (f"Rate limit reached on tokens per day (TPD). Please try again in 7m12.5s. {UPGRADE}", "quota"),
        (f"Too many requests. {UPGRADE}", "rate_limit"),
        ("You exceeded the token rate limit. Retry after 6 seconds, or ask for more quota.", "rate_limit"),
        ("You've hit your usage limit. Try again in 4 days 2 hours 1 minute.", "quota"),
        ("Your workspace is out of credits. Add credits to continue.", "quota"),
        ("To use Codex with your ChatGPT plan, upgrade to Plus.", "quota"),
        ("You hit your spend cap set in your workspace.", "quota"),
        ("Selected model is at capacity. Please try a different model.", "server"),
        ("Internal server error. Try again in 2 seconds.", "server"),
        ("Error authenticating: IneligibleTierError", "ineligible"),
    ],
)
def test_a_passing_throttle_is_told_from_a_spent_quota(message, reason):
    assert classify(message) == reason


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["sys.exit(1)", "time.sleep(600)"])
def test_whatever_text_came_is_kept(world, ending):
    world.script("ann", f"answer('Half a pl'); {ending}")
    run = world.fan("ann", "--timeout", "5", code=1)

    assert (run / "raw/draft/ann.1.txt").read_text() == "Half a pl\n"
    assert "Nobody has answered" in world.pipe("collect", code=1).stderr


def test_a_large_prompt_arrives_whole(world):
    prompt = "/cost -x @app.py $(id) " + "é line\n" * 200_000
    world.pipe("fan", "ann", "--prompt", write(world.top / "prompt.md", prompt))

    assert world.calls()[0]["prompt"] == prompt


def test_a_participant_that_never_reads_its_prompt(world):
    world.configure(participants={"deaf": {"command": ["echo", "An answer."]}})

    world.pipe("fan", "deaf", "--prompt", write(world.top / "prompt.md", "words " * 500_000))
    assert world.status()["coverage"]["ok"] == 1


def test_a_prompt_too_large_for_one_is_refused_for_all(world):
    refused = world.pipe("fan", "ann", "codex", "--prompt", write(world.top / "prompt.md", "x " * 600_000), code=2)

    assert "codex: the prompt has 1,200,000 bytes; its limit is 1,048,576" in refused.stderr
    assert world.called() == []


def test_a_missing_program_is_refused_before_anyone_is_paid(world):
    world.configure(participants=world.settings["participants"] | {"ghost": {"command": ["no-such-program"]}})

    assert "no-such-program was not found" in world.pipe("fan", "ann", "ghost", "--task", "x", code=2).stderr
    assert world.called() == []


RESULT = {"type": "result", "subtype": "success", "is_error": False, "num_turns": 1, "result": "A plan."}
MESSAGE = {"type": "item.completed", "item": {"type": "agent_message", "text": "A plan."}}
TEXT = {"type": "text", "part": {"messageID": "m", "text": "A plan."}}
ANSWERS = {
    "claude": [RESULT],
    "codex": [MESSAGE, {"type": "turn.completed"}],
    "deepseek": [TEXT, {"type": "step_finish", "part": {"messageID": "m", "reason": "stop"}}],
}


def fake_cli(world, name, events, then=""):
    printed = write(world.stage / "events", "".join(json.dumps(event) + "\n" for event in events))
    world.program(name.replace("deepseek", "opencode"), f"echo >> '{world.stage}/starts'; cat '{printed}'; {then}")


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_a_cli_that_lingers_after_its_answer_is_not_waited_for(world, name):
    fake_cli(world, name, ANSWERS[name], "trap '' TERM; sleep 600")
    run = world.fan(name)

    assert (run / f"draft/{name}.md").read_text() == "A plan."
    assert world.processes() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "events", "reason"),
    [
        ("claude", [RESULT | {"is_error": True, "result": "API Error: Rate limit reached"}], "rate_limit"),
        ("claude", [RESULT | {"num_turns": 0, "result": "Total cost: $0"}], "swallowed_prompt"),
        ("claude", [RESULT | {"stop_reason": "max_tokens"}], "truncated"),
        ("claude", [RESULT | {"subtype": "error_max_turns"}], "failed"),
        ("claude", [{"type": "assistant", "message": 3}], "failed"),
        ("claude", [], "failed"),
        ("codex", [MESSAGE], "failed"),
        ("deepseek", [TEXT], "failed"),
    ],
)
def test_exit_0_is_not_enough(world, name, events, reason):
    fake_cli(world, name, events)
    world.fan(name, code=1)

    assert world.status()["participants"][name]["reason"] == reason
    assert (world.stage / "starts").read_text() == "\n"


def limit(**facts):
    return {"type": "rate_limit_event", "rate_limit_info": facts}


def said(model, *parts, **facts):
    return {"type": "assistant", "message": {"model": model, "content": parts}} | facts


THOUGHT = said("claude-opus-5", {"type": "thinking", "thinking": "", "signature": "x"}, parent_tool_use_id=None)
OVERLOADED = RESULT | {"is_error": True, "result": "API Error: 529 Overloaded"}


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ([THOUGHT, limit(status="allowed", overageStatus="rejected", resetsAt=9e9), RESULT], None),
        ([limit(status="rejected", rateLimitType="five_hour", isUsingOverage=True), OVERLOADED], "server"),
        ([limit(status="rejected", rateLimitType="seven_day", resetsAt=9e9), OVERLOADED], "quota"),
    ],
)
def test_the_events_that_claude_prints_on_a_subscription(world, events, reason):
    fake_cli(world, "claude", events)
    world.fan("claude", code=int(bool(reason)))

    assert world.status()["participants"]["claude"].get("reason") == reason


def test_opencode_without_our_agent_is_stopped(world):
    world.program("opencode", "echo 'agent not found. Falling back to default agent' >&2; sleep 600")
    world.fan("deepseek", code=1)

    assert world.status()["participants"]["deepseek"]["reason"] == "unconfined"


def test_a_spike_is_refused_where_no_sandbox_works(world):
    world.program("bwrap", "echo 'bwrap: No permissions to create new namespace' >&2; exit 1")
    fake_cli(world, "deepseek", ANSWERS["deepseek"])
    world.pipe("brief", "A task")

    assert "bubblewrap" in world.pipe("spike", "It works", "--by", "deepseek", code=2).stderr
    assert not (world.stage / "starts").exists()
