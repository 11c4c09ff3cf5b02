"""One fusion for a client: an answer, or an error with a remedy that a user of the server can follow."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from fusion_pipe.answer import fusing, memory
from fusion_pipe.answer.panel import Panel
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer, Fusion
from fusion_pipe.config import Config
from fusion_pipe.errors import REFUSED, FusionError
from fusion_pipe.model import Pool
from fusion_pipe.server import remedies
from fusion_pipe.server.errors import ApiError
from fusion_pipe.util.text import listed, note

# Refusals that the client can fix. Any other is the operator's to fix.
_CLIENTS_OWN = {"too_large": "context_length_exceeded", "secret": "secret", "budget": "budget", "unable": "unable"}


class Fuser:
    def __init__(self, config: Config, repo: Path | None, cached: bool) -> None:
        self.config, self.repo, self.cached, self.pool = config, repo, cached, Pool()

    async def fuse(
        self,
        question: Question,
        panel: Panel,
        on_text: Callable[[str], object] | None = None,
        on_member: Callable[[Answer], object] | None = None,
    ) -> Fusion:
        """Raises ApiError unless there is an answer."""
        try:
            fusion = await memory.fuse(
                question, panel, self.config, self.pool, self.repo, self.cached, on_text, on_member
            )
        except (FusionError, OSError) as error:
            raise _unable(error) from error
        if fusion.notes:
            fusion = replace(fusion, notes=fusing.notes_on(fusion.members, fusion.judge, remedies.of_call))
        if not fusion.complete:  # reasons only: a provider's message may quote the prompt
            failed = (call for call in (*fusion.members, fusion.judge) if call and call.reason)
            note(f"{panel.name or 'a request'}: {listed(f'{call.participant} {call.reason}' for call in failed)}")
        if fusion.answer is None:
            raise ApiError(502, "not_fused", " ".join(fusion.notes), {"fusion": asdict(fusion)})
        return fusion


def _unable(error: FusionError | OSError) -> ApiError:
    if not isinstance(error, FusionError):
        return ApiError(500, "unavailable", str(error))
    if error.reason in _CLIENTS_OWN:
        return ApiError(400, _CLIENTS_OWN[error.reason], remedies.of_refusal(error))
    return ApiError(503 if error.code == REFUSED else 500, "unavailable", remedies.of_refusal(error))
