import time
from argparse import Namespace
from contextlib import suppress

from fusion_pipe import report
from fusion_pipe.commands import run_of
from fusion_pipe.drift import refresh_drift


def main(args: Namespace) -> int:
    run = run_of(args)
    run.wait(time.monotonic() + args.wait)
    if run.is_own:
        with suppress(OSError):  # a read-only or full disk must not hide the status
            refresh_drift(run)
    return report.show(run, args.json)
