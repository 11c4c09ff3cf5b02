"""One real call for each participant, to prove that it can read a file in a frozen copy and answer in form."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from fusion_pipe.base import files
from fusion_pipe.base.files import Json
from fusion_pipe.calling.calls import Participant, Round, Seat
from fusion_pipe.play import briefing, prompts, rounds
from fusion_pipe.play.brief import Request
from fusion_pipe.settings.config import Config
from fusion_pipe.store import coverage, runs

_FILE = "selftest.txt"


def selftest(members: list[Participant], config: Config) -> list[Json]:
    """Their calls, made all at once. A member with no tools is shown the file, as it would be in a round."""
    word = f"word-{os.urandom(4).hex()}"  # in the file and nowhere else, so only reading finds it
    with tempfile.TemporaryDirectory() as folder:
        repo = Path(folder).resolve()
        files.write(repo / _FILE, f"{word}\n")
        with briefing.scratch_run(Request("A test of your set-up.\n", verbatim=True), repo, config) as run:
            prompt = prompts.render("selftest", brief=run.brief(run.load()))
            rounds.play(run, Round("selftest", word, [Seat(replace(m, backup=None), prompt) for m in members]), config)
            status = run.load()
            calls = coverage.calls_of(status["rounds"]["selftest"])
            for call in calls:
                if call["status"] == "ok" and (word not in run.answer(call) or call["verdict"] != "confirmed"):
                    call |= {"status": "error", "reason": "wrong_answer", "detail": run.answer(call).strip()[:300]}
        files.remove(runs.registry(repo))
    # The files went with the run.
    return [
        call | dict.fromkeys(("prompt", "answer", "partial")) | {"write_leak": status["write_leak"]} for call in calls
    ]
