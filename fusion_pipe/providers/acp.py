"""Any agent that speaks the Agent Client Protocol. The protocol has no read-only mode."""

import importlib.util
import json
import sys
from pathlib import Path

from fusion_pipe import sandbox
from fusion_pipe.errors import extra_remedy
from fusion_pipe.model import Call, Participant, Reply
from fusion_pipe.providers import EFFORTS, Launch, Output, Provider, common
from fusion_pipe.providers.failures import classify
from fusion_pipe.sandbox import agents


def _why_unavailable(call: Call) -> Reply | None:
    if not importlib.util.find_spec("acp"):
        return Reply(reason="not_installed", detail=extra_remedy("acp"))
    return None


def _launch(call: Call) -> Launch:
    agents.disable_agent_files(call.workspace.copy)
    participant, worker = call.participant, Path(__file__).with_name("acp_worker.py")
    # A model that the agent's command line already names needs no choosing.
    model = None if any((participant.model or "") in word for word in participant.command) else participant.model
    choices = json.dumps({"model": model, "thought_level": participant.effort})
    argv = [sys.executable, "-P", str(worker), choices, *agents.around_unknown_agent(call), *participant.command]
    return Launch(argv, wrap=common.not_a_command)


def _read(output: Output, participant: Participant) -> Reply | None:
    """The worker prints pieces of text, and then the rest of the reply."""
    text = earlier = ""
    for event in output.events():
        if event["type"] == "tool":
            # A line before a tool is narration. Paragraphs may be the answer, with a last tool and a sign-off to come.
            if len(text) > common.NARRATION or "\n" in text.strip():
                earlier += f"{text}\n\n"
            text = ""
        text += event.get("text", "")
        if event["type"] == "reply":
            reply = Reply(text=earlier + text if text.strip() else "", **event["reply"])
            return reply.failed(classify(reply.detail or ""), reply.detail) if reply.reason == "failed" else reply
    return None if output.exit is None else Reply(text=text, reason="failed")


PROVIDER = Provider(
    _launch, _read, why_unavailable=_why_unavailable, why_unconfined=sandbox.problem, efforts=EFFORTS, own_copy=True
)
