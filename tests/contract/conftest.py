import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.contract.vendors import Vendors, make_certificates
from tests.model_server import ModelServer
from tests.world import CLIS, write

GROKS_TITLE = "Generate the session_title"  # it always asks for one


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    if not os.environ.get("FUSION_TEST_SEALED") or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("contract tests need the real CLIs and a sealed network: see CONTRIBUTING.md")
    # Unless its install script ran, grok unpacks itself into each new home. That is slow, so it is done once.
    home = tmp_path_factory.mktemp("grok")
    subprocess.run(["grok", "--version"], env=os.environ | {"GROK_HOME": str(home)}, check=True, capture_output=True)
    return {cli: shutil.which(cli) for cli in CLIS} | {"grok": next(home.glob("bin/grok"), shutil.which("grok"))}


@pytest.fixture
def installed(world, programs):
    for cli, program in programs.items():
        (world.bin / cli).unlink()
        (world.bin / cli).symlink_to(program)
    world.env["PATH"] += os.pathsep + str(Path(shutil.which("node")).parent)


@pytest.fixture
def vendors(world, installed):
    """The real CLIs with no settings at all, and a stand-in for their vendors."""
    make_certificates(world.stage)
    with Vendors(world.stage) as server:
        server.aside = GROKS_TITLE
        world.env |= server.env
        yield server


@pytest.fixture
def server(world, installed):
    """The real CLIs, each set up as a user would to reach the scripted server."""
    with ModelServer() as server:
        server.aside = GROKS_TITLE
        set_up_clis(world, server.url)
        yield server


def set_up_clis(world, url, claude=None, codex="", opencode=None, gemini=None):
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy-claude-key"}
    write(world.home / ".claude/settings.json", json.dumps({"env": env} | (claude or {})))
    provider = f'name = "mock"\nbase_url = "{url}/v1"\nwire_api = "responses"\nenv_key = "MOCK_KEY"\n'
    write(world.home / ".codex/config.toml", f'model_provider = "mock"\n{codex}\n[model_providers.mock]\n{provider}')
    world.env["MOCK_KEY"] = "dummy-codex-key"
    options = {"baseURL": f"{url}/v1", "apiKey": "dummy-opencode-key"}
    settings = {"provider": {"deepseek": {"options": options}}} | (opencode or {})
    write(world.home / ".config/opencode/opencode.jsonc", f"// mine\n{json.dumps(settings)}")
    write(
        world.home / ".gemini/settings.json", json.dumps({"model": {"name": "gemini-3.1-pro-preview"}} | (gemini or {}))
    )
    world.env |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy-gemini-key", "XAI_API_KEY": "dummy-grok-key"}
    world.env |= dict.fromkeys(("GROK_MODELS_BASE_URL", "GROK_XAI_API_BASE_URL"), f"{url}/v1")
