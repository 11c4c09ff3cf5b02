"""Seconds from a CLI's first request to the pipe's exit. For a refused connection, from the pipe's start."""

import time

from benchmarks.measuring import with_real_clis
from tests.contract.conftest import set_up_clis
from tests.contract.tools import NAMES
from tests.model_server import ModelServer
from tests.world import CLOSED


def rows(world, args):
    with_real_clis(world)
    with ModelServer() as server:
        server.aside = "Generate the session_title"
        for name in NAMES:
            times, asked = [], []
            for error in ("auth", "quota", "model", None):
                set_up_clis(world, server.url if error else f"http://127.0.0.1:{CLOSED.getsockname()[1]}")
                asked.clear()
                server.script = lambda _, error=error, asked=asked: asked.append(time.monotonic()) or {"error": error}
                began = time.monotonic()
                world.fan(name, task=f"Fail with {error}", code=1)
                times.append(f"{time.monotonic() - (asked or [began])[0]:.1f}")
            yield f"{name}: bad key, spent quota, unknown model, refused connection", f"{', '.join(times)} s", "", ""
