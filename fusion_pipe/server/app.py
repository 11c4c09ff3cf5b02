"""The routes."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import anyio
from fastapi import Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

import fusion_pipe
from fusion_pipe import html
from fusion_pipe.answer import memory
from fusion_pipe.answer.panel import Panel
from fusion_pipe.answer.question import Question, conversation, plain_question
from fusion_pipe.answer.results import Answer, Fusion
from fusion_pipe.config import Config
from fusion_pipe.errors import REFUSED, FusionError
from fusion_pipe.model import Pool
from fusion_pipe.server.access import Access
from fusion_pipe.server.catalog import Catalog
from fusion_pipe.server.completions import Completion
from fusion_pipe.server.errors import ApiError
from fusion_pipe.server.requests import ChatRequest, FuseRequest
from fusion_pipe.server.responding import Emit, Pending
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import listed, note, one_line

# No frames: another site could lay its own page over the button.
_POLICY = "default-src 'none'; script-src 'nonce-{}'; style-src 'unsafe-inline'; img-src data:; "
_POLICY += "connect-src 'self'; frame-ancestors 'none'"
# Refusals that the client can fix. Any other is the operator's to fix.
_CLIENTS_OWN = {"too_large": "context_length_exceeded", "secret": "secret", "budget": "budget", "unable": "unable"}


def create(config: Config, repo: Path | None, cached: bool, most: int) -> FastAPI:
    catalog, pool = Catalog(config), Pool()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with pool:
            yield

    app = FastAPI(title="fusion-pipe", version=fusion_pipe.__version__, lifespan=lifespan, redoc_url=None)
    app.state.running = set()  # a cancel scope for each fusion
    app.add_middleware(Access, most=most)
    for kind in (ApiError, FusionError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)

    async def fused(
        question: Question,
        panel: Panel,
        on_text: Callable[[str], object] | None,
        on_member: Callable[[Answer], object] | None = None,
    ) -> Fusion:
        app.state.running.add(scope := anyio.CancelScope())
        try:
            with scope:
                fusion = await memory.fuse(question, panel, config, pool, repo, cached, on_text, on_member)
        except (FusionError, OSError) as error:
            raise _unable(error) from error
        finally:
            app.state.running.remove(scope)
        if scope.cancelled_caught:
            raise ApiError(503, "stopping", "The server is being stopped. Ask again once it is back.")
        if not fusion.complete:  # reasons only: a provider's message may quote the prompt
            failed = (call for call in (*fusion.members, fusion.judge) if call and call.reason)
            note(f"{panel.name or 'a request'}: {listed(f'{call.participant} {call.reason}' for call in failed)}")
        if fusion.answer is None:
            raise ApiError(502, "not_fused", " ".join(fusion.notes), {"fusion": asdict(fusion)})
        return fusion

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        nonce = os.urandom(12).hex()
        return HTMLResponse(
            html.render("ask.html", nonce=nonce), headers={"Content-Security-Policy": _POLICY.format(nonce)}
        )

    @app.post("/markdown", include_in_schema=False)
    def markdown(text: Annotated[str, Body(embed=True)]) -> Json:
        return {"html": str(html.markdown(text))}

    @app.get("/health")
    async def health() -> Json:
        return {"status": "ok", "version": fusion_pipe.__version__}

    @app.get("/panels")
    async def panels() -> Json:
        return {"panels": [*map(catalog.described, catalog.panels)], "templates": [*catalog.templates]}

    @app.get("/panels/{name:path}")
    async def panel(name: str) -> Json:
        return catalog.described(name)

    @app.get("/v1/models")
    async def models() -> Json:
        return {"object": "list", "data": [await model(name) for name in catalog.panels]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Json:
        return {"id": f"fusion/{catalog.panel(name).name}", "object": "model", "created": 0, "owned_by": "fusion-pipe"}

    @app.post("/fuse", response_model=Fusion)
    async def fuse(request: FuseRequest) -> Response:
        """One fused answer, with each member's."""
        question, chosen = plain_question(request.prompt), catalog.picked(request)

        async def work(emit: Emit | None) -> Json | None:
            if not emit:
                return asdict(await fused(question, chosen, None))
            fusion = await fused(
                question, chosen, lambda text: emit({"text": text}), lambda m: emit({"member": vars(m)})
            )
            emit({"result": asdict(fusion)})
            return None

        return Pending(work, request.stream)

    @app.post("/v1/chat/completions")
    async def chat(request: ChatRequest) -> Response:
        """OpenAI's chat completion, with a panel as the model."""
        chosen = catalog.panel(request.model)
        question = conversation(request.messages, request.tools or [], request.tool_choice, request.response_format)
        chosen = replace(chosen, template=catalog.templates["tool_synthesis"]) if question.tools else chosen
        completion = Completion(f"fusion/{chosen.name}")

        async def work(emit: Emit | None) -> Json | None:
            if not emit:
                return completion.whole(await fused(question, chosen, None))
            fusion = await fused(question, chosen, lambda text: emit(completion.piece(text)))
            for chunk in completion.ending(fusion, bool((request.stream_options or {}).get("include_usage"))):
                emit(chunk)
            return None

        return Pending(work, bool(request.stream))

    return app


def _unable(error: FusionError | OSError) -> ApiError:
    if isinstance(error, FusionError) and error.reason in _CLIENTS_OWN:
        return ApiError(400, _CLIENTS_OWN[error.reason], str(error))
    return ApiError(503 if getattr(error, "code", None) == REFUSED else 500, "unavailable", str(error))


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        error = ApiError(400, "invalid_request", f"{listed(faults)}. See /docs.")
    elif isinstance(error, HTTPException):
        error = ApiError(error.status_code, "invalid_request", f"{one_line(error.detail)}. See /docs.")
    return (error if isinstance(error, ApiError) else ApiError(400, "invalid_request", str(error))).response()
