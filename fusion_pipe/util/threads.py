"""Blocking work inside the event loop."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager

import anyio


@asynccontextmanager
async def in_thread[T](manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """Making and deleting a copy takes long enough to hold up other calls."""
    held = ExitStack()
    try:
        yield await anyio.to_thread.run_sync(held.enter_context, manager)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(held.close)
