"""Whether a participant can work here: as far as that can be told for free, and by one real call."""

import os
import tempfile
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fusion_pipe import brief, prompts, rounds
from fusion_pipe.brief import Request
from fusion_pipe.config import Config
from fusion_pipe.model import ROLES, Participant, Round, Seat, role_named
from fusion_pipe.providers import Cli, provider
from fusion_pipe.run import report, runner
from fusion_pipe.run.status import CallRecord
from fusion_pipe.util import files

_FILE = "selftest.txt"


class Result(Struct):
    call: CallRecord
    write_leak: bool

    def __str__(self) -> str:
        if self.write_leak:
            return "WRITE LEAK: the frozen copy was changed."
        model = self.call.observed_model or self.call.configured_model or "model not reported"
        return report.failure(self.call) if self.call.reason else f"ok ({model}, {self.call.seconds:.1f} s)"


@cache
def account(cli: Cli) -> str | None:
    return cli.account()


def why_unusable(member: Participant, config: Config) -> str | None:
    """What keeps it from answering here, its login included. Nobody is called."""
    module, round_ = provider(member.kind), Round(role_named(next(iter(member.roles), "draft")), "", [])
    if error := rounds.why_unavailable(Seat(replace(member, backup=None), ""), round_, config):
        return str(error)
    # opencode takes keys from more variables than can be known, and an unverified CLI cannot be asked.
    cli = module.cli
    if cli and cli.tested and (not cli.seat or member.quota == "deepseek") and not account(cli):
        return f"it is not logged in. Run: {cli.login}"
    return module.diagnose(member)


def call_all(members: list[Participant], config: Config) -> list[Result]:
    """Each must read a file in a frozen copy, and answer in form. One with no tools is shown the file."""
    word = f"word-{os.urandom(4).hex()}"  # in the file and nowhere else, so only reading finds it
    with tempfile.TemporaryDirectory() as folder:
        repo = Path(folder).resolve()
        files.write(repo / _FILE, f"{word}\n")
        with brief.scratch_run(Request("A test of your set-up.\n", verbatim=True), repo, config) as run:
            prompt = prompts.render("selftest", brief=run.brief(run.load()))
            with runner.holding(run, config) as store:
                runner.play(
                    store, Round(ROLES["selftest"], word, [Seat(replace(m, backup=None), prompt) for m in members])
                )
            status = run.load()
            calls = status.rounds["selftest"].latest_calls()
            for call in calls:
                if call.status == "ok" and (word not in run.text(call) or call.verdict != "confirmed"):
                    call.status, call.reason, call.detail = "error", "wrong_answer", run.text(call).strip()[:300]
    # The files went with the run.
    return [Result(replace(call, prompt=None, answer=None, partial=None), status.write_leak) for call in calls]
