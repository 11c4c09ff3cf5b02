import time
from argparse import Namespace
from contextlib import suppress

from fusion_pipe.base.errors import DONE, RUNNING
from fusion_pipe.commands import own_run_of
from fusion_pipe.reports import report

_PATIENCE = 60  # a runner that is building a large copy looks up only when that is done


def main(args: Namespace) -> int:
    run = own_run_of(args)
    for token in run.load()["running"]:
        with suppress(FileNotFoundError):
            (run.runner(token) / "cancel").touch()
    run.wait(time.monotonic() + _PATIENCE)
    return RUNNING if report.show(run, args.json) == RUNNING else DONE
