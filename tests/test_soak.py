"""Many rounds with kills at random moments. FUSION_SOAK_ROUNDS sets how many."""

import contextlib
import hashlib
import json
import os
import random
import signal
import time
from pathlib import Path

import pytest

from tests.world import until

ROUNDS = int(os.environ.get("FUSION_SOAK_ROUNDS", 10))
SHARDS = max(1, ROUNDS // 50)
NAMES = ("ann", "bob", "cat")
# Prints its answer as the real CLI does, and then logs that the answer was paid for. Each answer is unique.
CLAUDE = """
read -r prompt; sleep 0.0$(($$ % 9))
echo '{"type": "result", "num_turns": 1, "result": "Answer '$$'"}' && echo "$prompt/$model Answer $$" >> STAGE/paid
sleep 0.02
"""


@pytest.mark.parametrize("seed", range(SHARDS))
def test_random_kills_lose_nothing_and_buy_nothing_twice(world, seed):
    world.program("claude", "for model; do :; done" + CLAUDE.replace("STAGE", str(world.stage)))
    chance, roster, stored = random.Random(seed), [f"claude:{name}" for name in NAMES], {}
    began = time.monotonic()
    world.fan(*roster, task="Warm up")
    usual = time.monotonic() - began
    (world.stage / "paid").unlink()

    for number in range(ROUNDS // SHARDS):
        if number % 5 == 0:
            run = Path(world.pipe("brief", "A task").stdout.strip())
        (world.top / "prompt").write_text(f"round-{number}\n")
        command = ("fan", *roster, "--run", run, "--prompt", world.top / "prompt")
        process = world.start(*command)
        time.sleep(chance.uniform(0.3, 1) * usual)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
        process.communicate()
        check_files(run)
        world.pipe(*command)
        status = check_files(run)
        [name] = status["latest"]
        stored |= {f"round-{number}/{who}": (run / name / f"claude_{who}.md").read_text() for who in NAMES}
        assert (status["running"], status["write_leak"], status["coverage"]["ok"]) == ({}, False, 3)

    paid = [tuple(line.split(" ", 1)) for line in (world.stage / "paid").read_text().splitlines()]
    assert len(paid) > len(stored) / 2
    assert set(paid) <= set(stored.items())  # an answer bought twice or lost would be paid for but not stored
    until(lambda: not world.processes())


def check_files(run):
    status = json.loads((run / "status.json").read_text())
    for round_ in status["rounds"].values():
        for call in round_["calls"]:
            if call["status"] == "ok":
                assert hashlib.sha256((run / call["answer"]).read_bytes()).hexdigest() == call["answer_sha256"]
    return status
