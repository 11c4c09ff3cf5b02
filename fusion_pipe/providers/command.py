"""A program from the configuration: the prompt on stdin, the answer on stdout. It is not confined."""

import codecs

from fusion_pipe.model import Call, Participant, Reply
from fusion_pipe.providers import Launch, Output, Provider


def _launch(call: Call) -> Launch:
    return Launch(list(call.participant.command))


def _read(output: Output, participant: Participant) -> Reply | None:
    if output.exit is None:
        return None
    return Reply(text=output.stdout.decode("utf-8-sig", errors="replace"), reason="failed" if output.exit else None)


def _so_far(output: Output, call: Call) -> str:
    return codecs.getincrementaldecoder("utf-8-sig")("replace").decode(bytes(output.stdout))


PROVIDER = Provider(_launch, _read, _so_far, spikes=True)
