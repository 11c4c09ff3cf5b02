"""`from fusion_pipe import fuse`."""

import os
from collections.abc import Callable, Coroutine, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec

import anyio

from fusion_pipe import config
from fusion_pipe.answer import memory
from fusion_pipe.answer.panel import choose
from fusion_pipe.answer.question import plain_question
from fusion_pipe.answer.results import Answer, Fusion, Totals
from fusion_pipe.calls import Pool
from fusion_pipe.errors import FusionError
from fusion_pipe.git import repo_root

__all__ = ["Answer", "Fusion", "FusionError", "Totals", "fuse", "fuse_sync"]
Arguments = ParamSpec("Arguments")


async def fuse(
    question: str,
    members: Sequence[str] = (),
    *,
    panel: str | None = None,
    judge: str | None = None,
    template: str | None = None,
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
    chosen = choose(settings, names, panel, judge, template, quorum, grace, web_search)
    async with Pool() as pool:
        return await memory.fuse(plain_question(question), chosen, settings, pool, root, cache, on_text, on_member)


def _blocking(function: Callable[Arguments, Coroutine[Any, Any, Fusion]]) -> Callable[Arguments, Fusion]:
    @wraps(function)
    def wait(*args: Arguments.args, **options: Arguments.kwargs) -> Fusion:
        return anyio.run(partial(function, *args, **options))

    return wait


fuse_sync = _blocking(fuse)
