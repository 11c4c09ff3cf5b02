"""Accounts that their provider has turned away, remembered so that the next run does not seat them by default."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from fusion_pipe.model import Participant, Reply
from fusion_pipe.providers.failures import LONGEST_WAIT, REMEDIES, stated_wait
from fusion_pipe.util import files

_HOUR, _DAY = 3600, 86_400
_USUAL_SECONDS = {"quota": _HOUR, "ineligible": 30 * _DAY}  # by reason, where the provider does not say how long
_MOST_SECONDS = 31 * _DAY


class Lockout(msgspec.Struct):
    reason: str
    until: float

    def __str__(self) -> str:
        if self.reason == "quota":
            return f"its quota is spent, probably until {time.strftime('%Y-%m-%d %H:%M', time.localtime(self.until))}"
        return f"its login was refused. {REMEDIES[self.reason].removesuffix('.')}"


def remember(participant: Participant, reply: Reply) -> None:
    """An answer lifts a lockout. A failing disk must not cost that answer."""
    with suppress(OSError):
        if not reply.reason:
            _path(participant).unlink(missing_ok=True)
        elif reply.reason in _USUAL_SECONDS:
            wait = reply.retry_after or _lasting_wait(reply) or _USUAL_SECONDS[reply.reason]
            files.write_json(_path(participant), Lockout(reply.reason, time.time() + min(wait, _MOST_SECONDS)))


def _lasting_wait(reply: Reply) -> float | None:
    """Google names a wait of seconds for a daily quota too."""
    wait = stated_wait(f"{reply.detail}\n{reply.stderr[-2000:]}")
    return wait if wait and wait > LONGEST_WAIT else None


def current(participant: Participant) -> Lockout | None:
    try:
        lockout = msgspec.json.decode(_path(participant).read_bytes(), type=Lockout)
    except OSError, msgspec.DecodeError:
        return None
    return lockout if lockout.until > time.time() else None


def _path(participant: Participant) -> Path:
    """One for each model, since an account often has a limit of its own for its best one."""
    return files.state_dir() / "lockouts" / f"{files.digest([participant.quota, participant.model])[:16]}.json"
