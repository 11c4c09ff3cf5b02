import os
import tempfile
from argparse import Namespace
from pathlib import Path

from fusion_pipe import briefing, config, copies, coverage, files, prompts, report, roster, rounds, runs
from fusion_pipe.commands import repo_of
from fusion_pipe.errors import DONE, FAILED, WRITE_LEAK
from fusion_pipe.ledger import Round, Seat


def main(args: Namespace) -> int:
    settings = config.load(repo_of(args), args.timeout)
    seat = Seat(roster.participant(args.participant, settings), prompts.render("selftest"))
    rounds.admit([seat], settings)
    word = f"word-{os.urandom(4).hex()}"  # in the file and nowhere else, so only reading finds it
    with tempfile.TemporaryDirectory() as scratch:
        repo = Path(scratch, "repo").resolve()
        files.write(repo / "selftest.txt", f"{word}\n")
        run = briefing.start(briefing.Request(seat.prompt, verbatim=True), f"{scratch}/run", repo, settings)
        try:
            rounds.play(run, Round("selftest", word, [seat]), settings)
            status = run.load()
            [call] = coverage.calls_of(status["rounds"]["selftest"])
            if call["status"] == "ok" and (word not in run.answer(call) or call["verdict"] != "confirmed"):
                call |= {"status": "error", "reason": "wrong_answer", "detail": run.answer(call).strip()[:300]}
        finally:
            copies.evict(0, only=run.id)
            files.remove(runs.registry(repo))
    call |= dict.fromkeys(("prompt", "answer", "partial"))  # those files went with the run
    model = call["observed_model"] or call["configured_model"] or "model not reported"
    outcome = report.failure(call) if call["reason"] else f"ok ({model}, {call['seconds']:.1f} s)"
    leak = ["WRITE LEAK: it changed the frozen copy."] * status["write_leak"]
    report.say(args.json, call | {"write_leak": status["write_leak"]}, f"{args.participant}: {outcome}", *leak)
    return WRITE_LEAK if leak else FAILED if call["reason"] else DONE
