"""The routes."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, replace
from typing import Annotated, Any

from fastapi import Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from pydantic import BeforeValidator
from starlette.exceptions import HTTPException

import fusion_pipe
from fusion_pipe import html
from fusion_pipe.answer.question import plain_question
from fusion_pipe.answer.results import Answer, Fusion
from fusion_pipe.errors import FusionError
from fusion_pipe.server import options
from fusion_pipe.server.access import OTHER_APIS, Access
from fusion_pipe.server.catalog import Catalog
from fusion_pipe.server.completions import Completion
from fusion_pipe.server.conversation import question_of
from fusion_pipe.server.errors import ApiError
from fusion_pipe.server.fuser import Fuser
from fusion_pipe.server.jobs import Emit, Jobs
from fusion_pipe.server.requests import ChatRequest, FuseRequest
from fusion_pipe.server.responding import Pending
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import listed, one_line

# No frames: another site could lay its own page over the button.
_POLICY = "default-src 'none'; script-src 'nonce-{}'; style-src 'unsafe-inline'; img-src data:; "
_POLICY += "connect-src 'self'; frame-ancestors 'none'"


def create(fuser: Fuser, jobs: Jobs, ignored: list[str]) -> FastAPI:
    """`ignored` names the fields that are dropped from a chat request."""
    catalog = Catalog(fuser.config)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with fuser.pool:
            yield

    version = fusion_pipe.__version__
    app = FastAPI(title="fusion-pipe", version=version, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Access)
    for kind in (ApiError, FusionError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    _add_fusing(app, catalog, fuser, jobs, ignored)
    _add_listings(app, catalog, fuser.config.panel)
    _add_pages(app)
    return app


def _add_fusing(app: FastAPI, catalog: Catalog, fuser: Fuser, jobs: Jobs, ignored: list[str]) -> None:
    def without_ignored(body: Any) -> Any:
        return {name: body[name] for name in body if name not in ignored} if isinstance(body, dict) else body

    @app.post("/v1/chat/completions")
    async def chat(request: Annotated[ChatRequest, Body(), BeforeValidator(without_ignored)]) -> Response:
        """OpenAI's chat completion, with a panel as the model."""
        chosen, notes = options.applied(request, catalog.panel(request.model))
        question = question_of(request)
        chosen = replace(chosen, template=catalog.templates["tool_synthesis"]) if question.tools else chosen
        completion = Completion(question, chosen, notes, has_functions=bool(request.functions))

        async def whole(emit: Emit) -> None:
            emit(completion.whole(await fuser.complete(question, chosen)))

        async def streamed(emit: Emit) -> None:
            fusion = await fuser.complete(question, chosen, lambda text: emit(completion.piece(text)))
            for chunk in completion.ending(fusion, bool((request.stream_options or {}).get("include_usage"))):
                emit(chunk)

        job = jobs.start(streamed if request.stream else whole, request)
        return Pending(jobs, job, bool(request.stream), may_be_retried=True)

    @app.post("/fuse", response_model=Fusion)
    async def fuse(request: FuseRequest) -> Response:
        """One fused answer, with each member's."""
        question, chosen = plain_question(request.prompt), catalog.picked(request)

        async def whole(emit: Emit) -> None:
            emit(asdict(await fuser.fuse(question, chosen)))

        async def streamed(emit: Emit) -> None:
            def on_member(answer: Answer) -> None:
                emit({"member": vars(answer)})

            fusion = await fuser.fuse(question, chosen, lambda text: emit({"text": text}), on_member)
            emit({"result": asdict(fusion)})

        # The page streams, and its Stop must end the calls at once.
        job = jobs.start(streamed if request.stream else whole, request)
        return Pending(jobs, job, request.stream, may_be_retried=not request.stream)

    async def other_api(request: Request) -> None:
        message = f"This server does not offer {request.url.path}, only OpenAI's Chat Completions. Use a client that "
        message += "calls /v1/chat/completions. Codex and Claude Code do not: for them, run `fusion-pipe install`."
        raise ApiError(400, "unsupported_endpoint", message)  # clients report a 404 as a missing model

    for path in OTHER_APIS:
        app.add_api_route(path, other_api, methods=["GET", "POST"], include_in_schema=False)


def _add_listings(app: FastAPI, catalog: Catalog, default: str | None) -> None:
    @app.get("/v1/models")
    async def models() -> Json:
        """One model for each panel."""
        return {"object": "list", "data": [await model(name) for name in catalog.panels]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Json:
        """One of those models."""
        return {"id": f"fusion/{catalog.panel(name).name}", "object": "model", "created": 0, "owned_by": "fusion-pipe"}

    @app.get("/panels")
    async def panels() -> Json:
        """Each panel's members, judge and template, and why it is not usable; and the configured default."""
        described = [*map(catalog.described, catalog.panels)]
        return {"panels": described, "default": default, "templates": [*catalog.templates]}

    @app.get("/panels/{name:path}")
    async def panel(name: str) -> Json:
        """One of those panels."""
        return catalog.described(name)

    @app.get("/health")
    async def health() -> Json:
        """Whether the server is up, and its version."""
        return {"status": "ok", "version": fusion_pipe.__version__}


def _add_pages(app: FastAPI) -> None:
    def page(template: str, **values: object) -> Response:
        nonce = os.urandom(12).hex()
        headers = {"Content-Security-Policy": _POLICY.format(nonce)}
        return HTMLResponse(html.render(template, nonce=nonce, **values), headers=headers)

    @app.get("/", include_in_schema=False)
    async def ask() -> Response:
        return page("ask.html")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return page("api.html", api=app.openapi())

    @app.post("/markdown", include_in_schema=False)
    def markdown(text: Annotated[str, Body(embed=True)]) -> Json:
        return {"html": str(html.markdown(text))}


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        error = ApiError(400, "invalid_request", f"{listed(faults)}. See /docs.")
    elif isinstance(error, HTTPException):
        error = ApiError(error.status_code, "invalid_request", f"{one_line(error.detail)}. See /docs.")
    return (error if isinstance(error, ApiError) else ApiError(400, "invalid_request", str(error))).response()
