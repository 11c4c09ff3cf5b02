"""A real, tiny model: through `local:`, and behind a server that we did not write. `.ci/run` downloads it."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.world import ROOT, until, write

MODEL = ROOT / ".ci/SmolLM2-135M-Instruct"
needs_model = pytest.mark.skipif(not MODEL.exists(), reason="needs the `local` extra and a model: see CONTRIBUTING.md")
pytestmark = [pytest.mark.slow, needs_model]


def ask(world, question, *members, code=0):
    world.env |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    world.configure(panels={"real": {"members": list(members)}})
    world.pipe("fan", "--panel", "real", "--prompt", write(world.top / "question.md", question), code=code)
    status = world.status()
    calls = status["rounds"]["draft"]["calls"]
    return [
        (call["reason"], Path(status["run"], call["answer"] or call["partial"]).read_text(), call) for call in calls
    ]


def check(world, name):
    whole, cut = ask(world, "What is the capital of France?", name, {"name": name, "max_tokens": 2}, code=1)

    assert (whole[0], cut[0]) == (None, "truncated")
    assert "Paris" in whole[1]
    assert cut[2]["tokens"]["output"] == 2
    assert whole[2]["family"] == "huggingface"


def test_local(world):
    check(world, f"local:{MODEL}")

    too_long = write(world.top / "long.md", "many words " * 4000)
    assert "its context is 8,192" in world.pipe("fan", f"local:{MODEL}", "--prompt", too_long, code=2).stderr


def test_a_local_model_is_loaded_once_and_dies_with_the_pipe(world):
    world.env |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    world.configure(panels={"real": {"members": [{"name": f"local:{MODEL}", "max_tokens": 2}] * 2}})
    rows = (json.dumps({"prompt": f"Count to {n}.", "target": n, "grader": "numeric"}) for n in range(500))
    data, calls, workers = write(world.top / "d.jsonl", "\n".join(rows)), world.top / "eval/calls.jsonl", set()
    process = world.start("eval", data, "--panel", "real", "--run", calls.parent)

    def six_answered():
        workers.update(other.pid for other in world.processes() if other.memory_info().rss > 400e6)
        return calls.exists() and calls.read_text().count('"truncated"') >= 6

    until(six_answered, seconds=180)
    process.kill()
    process.communicate()

    assert len(workers) == 1
    until(lambda: not world.processes())


def test_transformers_serve(world):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(
        [*serve, "--dtype", "float32"], env=world.env | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    )
    try:

        def listening():
            assert server.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        until(listening, seconds=180)
        world.configure(participants={"lab": {"url": f"http://127.0.0.1:{port}/v1", "model": str(MODEL)}})
        check(world, "lab")
    finally:
        server.kill()
        server.wait()
