"""Seconds from a CLI's first request to the pipe's exit: scripts/sealed python -m benchmarks.failures"""

import os
import shutil
import tempfile
import time
from pathlib import Path

from tests.contract.conftest import set_up_clis
from tests.contract.tools import NAMES
from tests.model_server import ModelServer
from tests.world import CLIS, CLOSED, World

assert os.environ.get("FUSION_TEST_SEALED"), "run this under scripts/sealed"
with tempfile.TemporaryDirectory() as top, ModelServer() as server:
    world = World(Path(top))
    world.env["PATH"] = os.pathsep.join([str(Path(shutil.which(CLIS[0])).parent), os.environ["PATH"]])
    server.aside = "Generate the session_title"
    for name in NAMES:
        row, asked = [], []
        for error in ("auth", "quota", "model", None):
            set_up_clis(world, server.url if error else f"http://127.0.0.1:{CLOSED.getsockname()[1]}")
            asked.clear()
            server.script = lambda _, error=error, asked=asked: asked.append(time.monotonic()) or {"error": error}
            began = time.monotonic()
            world.fan(name, task=f"Fail with {error}", code=1)
            row.append(
                f"{world.status()['participants'][name]['reason']}: {time.monotonic() - (asked or [began])[0]:.1f}"
            )
        print(name, *row, sep="\t")
