"""Any agent that speaks the Agent Client Protocol. The protocol has no read-only mode."""

import importlib.util
import json
import sys
from pathlib import Path

from fusion_pipe.base.errors import extra_remedy
from fusion_pipe.calling.calls import Call, Launch, Reply
from fusion_pipe.providers import EFFORTS, Provider, basics, sandbox


def _refusal(call: Call) -> Reply | None:
    if not importlib.util.find_spec("acp"):
        return Reply(reason="not_installed", detail=extra_remedy("acp"))
    return None


def _launch(call: Call) -> Launch:
    sandbox.disarm(call.repo)
    participant, worker = call.participant, Path(__file__).with_name("acp_worker.py")
    # A model that the agent's command line already names needs no choosing.
    model = None if any((participant.model or "") in word for word in participant.command) else participant.model
    choices = json.dumps({"model": model, "thought_level": participant.effort})
    argv = [sys.executable, "-P", str(worker), choices, *sandbox.around_an_agent(call), *participant.command]
    return Launch(argv, wrap=basics.not_a_command)


PROVIDER = Provider(_launch, basics.read_worker, refusal=_refusal, efforts=EFFORTS, own_copy=True)
