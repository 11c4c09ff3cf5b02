"""What a round would do, with nobody called and nothing written to its run."""

import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from fusion_pipe import adapter
from fusion_pipe.base import files
from fusion_pipe.base.errors import DONE
from fusion_pipe.base.files import Json
from fusion_pipe.base.redact import MARK, redact
from fusion_pipe.base.text import counted, listed, one_line, say
from fusion_pipe.calling.calls import Call, Round, Seat
from fusion_pipe.frozen import copies
from fusion_pipe.play import admission
from fusion_pipe.providers import provider
from fusion_pipe.settings.config import Config
from fusion_pipe.store import budget, ledger
from fusion_pipe.store.runs import Run


def show(run: Run, round_: Round, config: Config, as_json: bool) -> int:
    status = run.load()
    seats = ledger.unanswered(status, round_)
    admission.admit(seats, round_, config)
    admission.warn(seats, round_)
    skipped = [seat.participant.name for seat in seats if ledger.is_exhausted(status, round_, seat)]
    seats = [
        called for seat in seats if (called := _really_called(seat, seat.participant.name in skipped, round_, config))
    ]
    budget.require(status, config.budget, [seat.participant.name for seat in seats])
    with copies.frozen(run, shared=False) as copy:
        calls = [
            admission.placed(admission.call_for(s.participant, s.prompt, round_, config), run, copy) for s in seats
        ]
    described = [_describe(call, saw) for call, saw in calls]
    families = len({call["family"] for call in described})
    lines = [line for call in described for line in _lines(call)]
    lines += [f"{name}: not called, as its quota ran out" for name in skipped]
    lines.append(f"{len(described)} call(s), {counted(families, 'family')}; nobody was called.")
    say(as_json, {"calls": described, "families": families, "skipped": skipped}, *lines)
    return DONE


def _really_called(seat: Seat, skipped: bool, round_: Round, config: Config) -> Seat | None:
    backup = seat.participant.backup
    if skipped or adapter.refusal(admission.call_for(seat.participant, seat.prompt, round_, config)):
        return replace(seat, participant=backup) if backup else None
    return seat


def _describe(call: Call, saw: list[str] | None) -> Json:
    member, launch, argv = call.participant, provider(call.participant.kind).launch, None
    if launch:
        with tempfile.TemporaryDirectory() as scratch:  # launching prepares files, which must not touch the real copy
            stand_in = replace(call, repo=files.private_dir(Path(scratch, "copy")), work=Path(scratch, "work"))
            argv = [redact(word.replace(scratch, "…"))[0] for word in launch(stand_in).argv]
    sent = redact(call.prompt)[0]
    return {
        **{key: getattr(member, key) for key in ("name", "family", "model", "effort", "quota")},
        "url": member.url and member.url.partition("?")[0],
        "backup": member.backup and member.backup.name,
        "argv": argv,
        "bytes": (size := len(sent.encode(errors="replace"))),
        "tokens": size // adapter.BYTES_PER_TOKEN,
        "redacted": [one_line(line, 100) for line in sent.splitlines() if MARK in line],
        "saw": saw,
    }


def _lines(call: Json) -> list[str]:
    model = (call["model"] or "its default model") + (f" at {call['effort']} effort" if call["effort"] else "")
    lines = [
        f"{call['name']}: {model}, family {call['family']}; {call['bytes']:,} bytes, about {call['tokens']:,} tokens"
    ]
    lines.append(f"  {shlex.join(call['argv'])}" if call["argv"] else f"  sent to {call['url'] or call['quota']}")
    lines += [f"  redacted: {place}" for place in call["redacted"]]
    lines += (
        [f"  sees only the prompt, with files: {listed(call['saw'], 10) or 'none'}"] if call["saw"] is not None else []
    )
    return lines + ([f"  backup: {call['backup']}"] if call["backup"] else [])
