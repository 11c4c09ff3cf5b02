"""One fusion for a client: an answer, or an error with a remedy that a user of the server can follow."""

import asyncio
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
from fusion_pipe.util import files
from fusion_pipe.util.text import listed, note

# Refusals that the client can fix. Any other is the operator's to fix.
_CLIENTS_OWN = {"too_large": "context_length_exceeded", "secret": "secret", "budget": "budget", "unable": "unable"}
_KEPT_SECONDS = 60


class Fuser:
    def __init__(self, config: Config, repo: Path | None, cached: bool) -> None:
        self.config, self.repo, self.cached, self.pool = config, repo, cached, Pool()
        self._unjudged: dict[str, tuple[memory.Answered, asyncio.TimerHandle]] = {}  # by a digest of what was asked

    async def complete(
        self, question: Question, panel: Panel, on_text: Callable[[str], object] | None = None
    ) -> Fusion:
        """For clients that repeat a failed request unasked, as opencode does: only who is missing is called again."""
        answered = self._take_unjudged(question, panel)
        reused = [f"{listed(answered)} answered an earlier try, and were not called again."] if answered else []
        fusion = await self._fuse(question, panel, on_text, None, answered)
        # After a reply in the wrong form, fresh answers may be what helps.
        if fusion.judge and fusion.judge.reason not in (None, "bad_json", "bad_action"):
            self._keep_unjudged(question, panel, answered)
        return _with_answer(replace(fusion, notes=fusion.notes + reused) if reused else fusion)

    async def fuse(
        self,
        question: Question,
        panel: Panel,
        on_text: Callable[[str], object] | None = None,
        on_member: Callable[[Answer], object] | None = None,
    ) -> Fusion:
        return _with_answer(await self._fuse(question, panel, on_text, on_member, {}))

    async def _fuse(
        self,
        question: Question,
        panel: Panel,
        on_text: Callable[[str], object] | None,
        on_member: Callable[[Answer], object] | None,
        answered: memory.Answered,
    ) -> Fusion:
        try:
            fusion = await memory.fuse(
                question, panel, self.config, self.pool, self.repo, self.cached, on_text, on_member, answered
            )
        except (FusionError, OSError) as error:
            raise _unable(error) from error
        if fusion.notes:
            fusion = replace(fusion, notes=fusing.notes_on(fusion.members, fusion.judge, remedies.of_call))
        if not fusion.complete:  # reasons only: a provider's message may quote the prompt
            failed = (call for call in (*fusion.members, fusion.judge) if call and call.reason)
            note(f"{panel.name or 'a request'}: {listed(f'{call.participant} {call.reason}' for call in failed)}")
        return fusion

    def _keep_unjudged(self, question: Question, panel: Panel, answered: memory.Answered) -> None:
        if (key := files.digest([question, panel])) not in self._unjudged:
            expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._unjudged.pop, key)
            self._unjudged[key] = (answered, expiry)

    def _take_unjudged(self, question: Question, panel: Panel) -> memory.Answered:
        if not self._unjudged or not (kept := self._unjudged.pop(files.digest([question, panel]), None)):
            return {}
        answered, expiry = kept
        expiry.cancel()
        return answered


def _with_answer(fusion: Fusion) -> Fusion:
    if fusion.answer is None:
        raise ApiError(502, "not_fused", " ".join(fusion.notes), {"fusion": asdict(fusion)})
    return fusion


def _unable(error: FusionError | OSError) -> ApiError:
    if not isinstance(error, FusionError):
        return ApiError(500, "unavailable", str(error))
    if error.reason in _CLIENTS_OWN:
        return ApiError(400, _CLIENTS_OWN[error.reason], remedies.of_refusal(error))
    return ApiError(503 if error.code == REFUSED else 500, "unavailable", remedies.of_refusal(error))
