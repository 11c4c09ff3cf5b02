"""Antigravity's CLI, from its release notes and integrators' reports. It has no dependable read-only mode."""

import json

from fusion_pipe import sandbox
from fusion_pipe.model import Call, Participant, Reply, Tokens
from fusion_pipe.providers import Cli, Launch, Output, Provider, common
from fusion_pipe.providers.failures import classify
from fusion_pipe.sandbox import agents


def _launch(call: Call) -> Launch:
    agents.disable_agent_files(call.workspace.copy)
    argv = ["agy", "--input-format", "stream-json", "--output-format", "stream-json", "--disable-slash-commands"]
    argv += ["--add-dir", str(call.workspace.copy)]
    argv += ["--print-timeout", f"{call.timeout + 10:.0f}s"]  # its own is five minutes
    argv += ["--model", call.participant.model] if call.participant.model else []
    return Launch([*agents.around_unknown_agent(call), *argv], keys=r"(GEMINI|GOOGLE|AGY)_\w+", wrap=_as_event)


def _as_event(prompt: str) -> str:
    """On stdin, since a prompt in argv is limited in size and anyone on the machine can read it."""
    return json.dumps({"event": "user", "message": {"role": "user", "content": common.without_mentions(prompt)}}) + "\n"


def _read(output: Output, participant: Participant) -> Reply | None:
    for result in (event["result"] for event in output.events() if event.get("event") == "result"):
        reply = Reply(text=result.get("response") or "")
        if usage := result.get("usage"):
            reply.tokens = Tokens(usage["input_tokens"], usage["output_tokens"])
        if result["status"] != "SUCCESS":
            detail = str(result.get("error") or result["status"])
            return reply.failed(classify(detail), detail)
        return reply
    return None


PROVIDER = Provider(
    _launch,
    _read,
    cli=Cli("agy", None, install="see antigravity.google/cli", login="agy"),
    why_unconfined=sandbox.problem,
    family="google",
    own_copy=True,
)
