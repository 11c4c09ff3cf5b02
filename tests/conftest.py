import contextlib
import signal

import psutil
import pytest
from hypothesis import settings

from tests.world import World

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup, the commands that tests start would ignore it too
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    for process in world.processes():
        with contextlib.suppress(psutil.Error):
            process.kill()


@pytest.fixture(scope="session")
def go_cache(tmp_path_factory):
    """Shared, since Go takes long to build its own library."""
    return tmp_path_factory.mktemp("go-build")
