"""An agreeing plan cycle with the real claude, codex and opencode, beside bash fusion as its playbook lays it out."""

import json
import shutil
import sys
from itertools import count

from benchmarks.measuring import bash_peer, medians, row, seconds, with_real_clis
from tests.contract.conftest import set_up_clis
from tests.model_server import ModelServer
from tests.world import write

ROSTER = ("claude", "codex", "opencode:deepseek/deepseek-v4-pro")
PLAN = "1. Change the file, and test it. " * 40
PEER = "bash fusion"
SLOW_MCP = """
import json, sys, time
time.sleep(2)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        version = request.get("params", {}).get("protocolVersion")
        result = {"protocolVersion": version, "capabilities": {"tools": {}}}
        result |= {"serverInfo": {"name": "slow", "version": "1"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result | {"tools": []}}), flush=True)
"""
_numbers = count()


def rows(world, args):
    if not args.fusion:
        return
    with_real_clis(world)
    mcp = {"command": sys.executable, "args": [str(write(world.top / "slow_mcp.py", SLOW_MCP))]}
    with ModelServer() as server:
        # With no network, codex would keep the peer waiting 5 s for its analytics.
        set_up_clis(
            world, server.url, codex="[analytics]\nenabled = false\n", opencode={"model": "deepseek/deepseek-v4-pro"}
        )
        if args.catalogue:
            shutil.copy(args.catalogue, write(world.home / ".cache/opencode/models.json", ""))
        brief = world.pipe("brief", "Add a --quiet flag").stdout.strip() + "/brief.md"  # the same for both

        def one_round(label, times):
            rounds = medians(
                lambda: world.pipe("fan", *ROSTER, "--prompt", brief, "--run", world.top / str(next(_numbers))),
                lambda: bash_peer(world, args, "fan", "draft", brief, world.top / str(next(_numbers)), *ROSTER).wait(),
                times=times,
            )
            return row(f"One round of the real CLIs, {label}", rounds[0], PEER, rounds[1])

        yield one_round("with instant replies and no MCP server", 5)
        write(world.home / ".claude.json", json.dumps({"mcpServers": {"slow": mcp}}))
        with open(world.home / ".codex/config.toml", "a") as file:
            file.write(
                f"[mcp_servers.slow]\ncommand = {json.dumps(mcp['command'])}\nargs = {json.dumps(mcp['args'])}\n"
            )
        for delay in args.reply:
            server.script = lambda request, delay=delay: _reply(request, delay)
            ours, sent = _metered(server, lambda: _ours(world))
            assert sent[1] == 9
            for at_once, name in ((False, PEER), (True, f"{PEER}, its checks at once")):
                theirs, their_sent = _metered(server, lambda at_once=at_once: _theirs(world, args, brief, at_once))
                yield row(f"A plan cycle at {delay:g} s a reply; the limit is {3 * delay:g} s", ours, name, theirs)
            if delay == args.reply[0]:
                yield row(
                    f"Sent in that cycle, in {sent[1]} requests against {their_sent[1]}",
                    sent[0],
                    PEER,
                    their_sent[0],
                    "kB",
                )
                yield one_round(f"at {delay:g} s a reply", 1)
        server.script = lambda request: _reply(request, 30 if request.path.endswith("/responses") else 10)
        ours, theirs = seconds(lambda: _ours(world)), seconds(lambda: _theirs(world, args, brief, at_once=True))
        uneven = "A plan cycle, codex at 30 s a reply and the others at 10 s; the limit is 70 s"
        yield row(uneven, ours, f"{PEER}, its checks at once", theirs)
        server.script = [{"error": "auth"}]
        ours = seconds(lambda: world.fan("claude", code=1))
        theirs = seconds(bash_peer(world, args, "fan", "draft", brief, world.top / "bad-key", "claude").wait)
        yield row("Learning that Claude's key is bad", ours, PEER, theirs)


def _reply(request, delay):
    ending = "VOTE: accept" if "Your job: vote" in request.text else "VERDICT: verified"
    return {"text": f"{PLAN}\n\n{ending}", "delay": delay}


def _metered(server, work):
    server.requests.clear()
    took = seconds(work)
    return took, (
        sum(int(request.headers["content-length"]) for request in server.requests) / 1000,
        len(server.requests),
    )


def _ours(world):
    world.pipe("fan", *ROSTER, "--task", "Add a --quiet flag", "--cross")
    world.pipe("vote", write(world.top / "plan.md", PLAN))
    world.pipe("record", "consensus")


def _theirs(world, args, brief, at_once):
    """Draft, cross-check and one more adversary, discuss again, cross-check again, pre-mortem: 14 calls."""
    run = world.top / str(next(_numbers))

    def steps(*commands):
        started = [
            process
            for words in commands
            if (process := bash_peer(world, args, *words)) and (at_once or process.wait() >= 0)
        ]
        assert [process.wait() for process in started] == [0] * len(commands)

    def checks(role):
        drafts = [run / role / (name.replace(":", "_").replace("/", "_") + ".md") for name in ROSTER]
        assert all(PLAN.strip() in draft.read_text() for draft in drafts)
        return [("cross-verify", name, drafts[index - 2], run) for index, name in enumerate(ROSTER)]

    steps(("fan", "draft", brief, run, *ROSTER))
    steps(*checks("draft"), ("fan", "wrong-layer", brief, run, "claude"))
    steps(("collect", run))
    steps(("fan", "rediscuss", run / "aggregate.md", run, *ROSTER))
    steps(*checks("rediscuss"))
    steps(("fan", "premortem", run / "aggregate.md", run, "claude"))
