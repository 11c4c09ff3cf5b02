"""`from fusion_pipe import fuse`."""

import os
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any

import anyio

from fusion_pipe import config
from fusion_pipe.answer import memory
from fusion_pipe.answer.panel import Choices, choose
from fusion_pipe.answer.question import plain_question
from fusion_pipe.answer.results import Answer, Fusion, Totals
from fusion_pipe.errors import FusionError
from fusion_pipe.model import Pool
from fusion_pipe.util.git import repo_root

__all__ = ["Answer", "Fusion", "FusionError", "Totals", "fuse", "fuse_sync"]


async def fuse(
    question: str,
    members: Sequence[str] = (),
    *,
    panel: str | None = None,
    judge: str | None = None,
    template: str | os.PathLike[str] | None = None,
    repo: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    quorum: int | None = None,
    grace: float | None = None,
    cache: bool = False,
    web_search: bool = False,
    on_text: Callable[[str], object] | None = None,
    on_member: Callable[[Answer], object] | None = None,
) -> Fusion:
    """Ask the members at once, and have the judge write one answer.

    `on_member` hears each member's reply as it ends, and `on_text` the judge's words as they come.
    A failed call is part of the result. FusionError means a refusal before any call, or a write leak.
    """
    root = repo_root(Path(repo).resolve()) if repo is not None else None
    settings = config.load(root, None if timeout is None else str(timeout))
    names = [members] if isinstance(members, str) else list(members)
    choices = Choices(judge, os.fspath(template) if template else None, quorum, grace, web_search)
    chosen, raised = choose(settings, names, panel, choices), list[str]()
    on_text, on_member = _guarded(on_text, raised), _guarded(on_member, raised)
    async with Pool() as pool:
        fusion = await memory.fuse(plain_question(question), chosen, settings, pool, root, cache, on_text, on_member)
    if fusion.cached and fusion.answer and on_text:
        on_text(fusion.answer)
    return replace(fusion, notes=fusion.notes + raised[:1])


def _guarded[T](callback: Callable[[T], object] | None, raised: list[str]) -> Callable[[T], object] | None:
    """A callback that fails must not lose the answers that were paid for."""

    def call(value: T) -> None:
        try:
            assert callback
            callback(value)
        except Exception as error:
            raised.append(f"A callback raised {error!r}.")

    return call if callback else None


def _blocking[**Arguments](function: Callable[Arguments, Coroutine[Any, Any, Fusion]]) -> Callable[Arguments, Fusion]:
    @wraps(function)
    def wait(*args: Arguments.args, **options: Arguments.kwargs) -> Fusion:
        return anyio.run(partial(function, *args, **options))

    return wait


fuse_sync = _blocking(fuse)
