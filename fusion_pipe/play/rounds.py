"""Playing a round in a run, from admission to its end, in the foreground or detached."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from fusion_pipe.base import files
from fusion_pipe.base.errors import RUNNING, FusionError
from fusion_pipe.calling.calls import Round
from fusion_pipe.frozen.drift import refresh_drift
from fusion_pipe.play import admission
from fusion_pipe.play.table import Table
from fusion_pipe.settings.config import Config
from fusion_pipe.store import ledger
from fusion_pipe.store.runs import Run, abandon

Step = Callable[[], object]


def play(run: Run, round_: Round, config: Config, announce: Step | None = None, after: Step | None = None) -> None:
    """With `announce`, the round is detached. `after` runs before anyone can see that the round is over."""
    seats = ledger.unanswered(run.load(), round_)
    admission.admit(seats, round_, config)
    admission.warn(seats, round_)
    with runner(run) as token:
        table = Table(run, round_, config, token)
        if table.pending and announce:
            detach(run, announce)
        if table.pending:
            table.play()
        else:
            refresh_drift(run)
        if after:
            after()


@contextmanager
def runner(run: Run) -> Iterator[str]:
    """A token that others can see is alive. However the block ends, no call is left running under it."""
    token, problem = os.urandom(8).hex(), None
    with files.locked(run.runner(token)):
        try:
            yield token
        except (FusionError, OSError) as error:
            problem = str(error)
            raise
        finally:
            with suppress(OSError), run.edit() as status:
                abandon(status, token, "failed" if problem else "cancelled", problem)
            files.remove(run.runner(token))


def detach(run: Run, announce: Step) -> None:
    """This process announces the round and exits 4. A child returns, and plays on."""
    sys.stdout.flush()
    wait, ready = os.pipe()
    if os.fork():
        os.close(ready)
        os.read(wait, 1)  # until the child has left our session, which a host may kill as soon as we exit
        try:
            announce()
            sys.stdout.flush()
        finally:
            os._exit(RUNNING)
    os.setsid()
    log = os.open(run.path / ".log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for stream, target in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(target, stream)
    os.close(ready)
