"""A program from the configuration: the prompt on stdin, the answer on stdout. It is not confined."""

from fusion_pipe import files
from fusion_pipe.calls import Call, Launch, Output, Participant, Reply
from fusion_pipe.providers import basics

FAMILY: str | None = None
EFFORTS: tuple[str, ...] = ()
MAX_PROMPT = files.MAX_INPUT

default_model = detect = basics.nothing


def refusal(call: Call) -> Reply | None:
    return basics.missing(call.participant.command[0])


def launch(call: Call) -> Launch:
    return Launch(list(call.participant.command))


def read(output: Output, participant: Participant) -> Reply | None:
    if output.exit is None:
        return None
    return Reply(output.stdout.decode("utf-8-sig", errors="replace"), "failed" if output.exit else None)
