import json
import os
import shutil
import socket
from pathlib import Path

import pytest

from tests.contract.model_server import ModelServer
from tests.world import write

CLIS = ("claude", "codex", "opencode")


@pytest.fixture
def server(world):
    """The real CLIs, each set up as a user would to reach the scripted server, in a world that has them on PATH."""
    if not os.environ.get("FUSION_TEST_SEALED") or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("contract tests need the real CLIs and a sealed network: see CONTRIBUTING.md")
    for cli in CLIS:
        (world.bin / cli).unlink()
        (world.bin / cli).symlink_to(shutil.which(cli))
    world.env["PATH"] += os.pathsep + str(Path(shutil.which("node")).parent)
    with ModelServer() as server:
        set_up_clis(world, server.url)
        yield server


def set_up_clis(world, url, claude=None, codex="", opencode=None):
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy-claude-key"}
    write(world.home / ".claude/settings.json", json.dumps({"env": env} | (claude or {})))
    provider = f'name = "mock"\nbase_url = "{url}/v1"\nwire_api = "responses"\nenv_key = "MOCK_KEY"\n'
    write(world.home / ".codex/config.toml", f'model_provider = "mock"\n{codex}\n[model_providers.mock]\n{provider}')
    world.env["MOCK_KEY"] = "dummy-codex-key"
    options = {"baseURL": f"{url}/v1", "apiKey": "dummy-opencode-key"}
    settings = {"provider": {"deepseek": {"options": options}}} | (opencode or {})
    write(world.home / ".config/opencode/opencode.jsonc", f"// mine\n{json.dumps(settings)}")
