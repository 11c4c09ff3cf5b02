"""What a round would do, with nobody called and nothing written to its run."""

import shlex
import tempfile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fusion_pipe import adapter, rounds
from fusion_pipe.config import Config
from fusion_pipe.errors import DONE
from fusion_pipe.model import Call, Round, Seat
from fusion_pipe.providers import BYTES_PER_TOKEN, provider
from fusion_pipe.run import Run, runner, store
from fusion_pipe.util import files
from fusion_pipe.util.redact import MARK, redact
from fusion_pipe.util.text import counted, listed, one_line, say
from fusion_pipe.workspace import copies


class PlannedCall(Struct):
    name: str
    family: str
    model: str | None
    effort: str | None
    quota: str
    url: str | None
    backup: str | None
    argv: list[str] | None
    bytes: int
    tokens: int
    redacted: list[str]
    saw: list[str] | None


def show(run: Run, round_: Round, config: Config, as_json: bool) -> int:
    status = run.load()
    seats = store.unanswered(status, round_)
    rounds.admit(round_, seats, config)
    runner.warn(round_, seats)
    skipped = [seat.participant.name for seat in seats if store.is_exhausted(status, round_, seat.participant)]
    calls = [call for seat in seats if (call := _first_call(seat, seat.participant.name in skipped, round_, config))]
    status.spending(config.budget).require([call.participant.name for call in calls])
    with copies.frozen(run, shared=False) as copy:
        workspace = copies.workspace(run, copy)
        planned = [_plan(replace(call, workspace=workspace), run.brief(status)) for call in calls]
    families = len({call.family for call in planned})
    lines = [line for call in planned for line in _lines(call)]
    lines += [f"{name}: not called, as its quota ran out" for name in skipped]
    lines.append(f"{len(planned)} call(s), {counted(families, 'family')}; nobody was called.")
    say(as_json, {"calls": planned, "families": families, "skipped": skipped}, *lines)
    return DONE


def _first_call(seat: Seat, is_skipped: bool, round_: Round, config: Config) -> Call | None:
    call, backup = rounds.call_for(seat.participant, seat.prompt, round_, config), seat.participant.backup
    if is_skipped or adapter.why_unavailable(call):
        return rounds.call_for(backup, seat.prompt, round_, config) if backup else None
    return call


def _plan(call: Call, brief: str) -> PlannedCall:
    member, module, argv = call.participant, provider(call.participant.kind), None
    if module.with_files:
        call = module.with_files(call, brief)
    if module.launch:
        with tempfile.TemporaryDirectory() as scratch:  # launching prepares files, which must not touch the real copy
            elsewhere = replace(call.workspace, copy=files.private_dir(Path(scratch, "copy")))
            launch = module.launch(replace(call, workspace=elsewhere, work=Path(scratch, "work")))
            argv = [redact(word.replace(scratch, "…")) for word in launch.argv]
    sent = adapter.outgoing(call, adapter.secrets_of(call, {})).prompt
    size = len(sent.encode(errors="replace"))
    return PlannedCall(
        name=member.name,
        family=member.family,
        model=member.model,
        effort=member.effort,
        quota=member.quota,
        url=member.url and member.url.partition("?")[0],
        backup=member.backup.name if member.backup else None,
        argv=argv,
        bytes=size,
        tokens=size // BYTES_PER_TOKEN,
        redacted=[
            one_line(line, 100) for line in sent.splitlines() if MARK in line and not line.startswith(f"`{MARK}`")
        ],
        saw=call.saw,
    )


def _lines(call: PlannedCall) -> list[str]:
    model = (call.model or "its default model") + (f" at {call.effort} effort" if call.effort else "")
    lines = [f"{call.name}: {model}, family {call.family}; {call.bytes:,} bytes, about {call.tokens:,} tokens"]
    lines.append(f"  {shlex.join(call.argv)}" if call.argv else f"  sent to {call.url or call.quota}")
    lines += [f"  redacted: {place}" for place in call.redacted]
    if call.saw is not None:
        lines.append(f"  sees only the prompt, with files: {listed(call.saw, 10) or 'none'}")
    if call.backup:
        lines.append(f"  backup: {call.backup}")
    return lines
