import time
from argparse import Namespace
from contextlib import nullcontext, suppress

from fusion_pipe.base.errors import INTERRUPTED, FusionError
from fusion_pipe.commands import run_of
from fusion_pipe.frozen.drift import refresh_drift
from fusion_pipe.play import live
from fusion_pipe.reports import report


def main(args: Namespace) -> int:
    run = run_of(args)
    watched = args.wait and live.is_watched() and run.load()["running"]
    try:
        with live.showing(run) if watched else nullcontext():
            run.wait(time.monotonic() + args.wait)
    except KeyboardInterrupt:
        raise FusionError(
            f"no longer waiting, but the calls go on. To stop them: fusion-pipe cancel --run {run.path}", INTERRUPTED
        ) from None
    if run.is_own:
        with suppress(OSError):  # a read-only or full disk must not hide the status
            refresh_drift(run)
    return report.show(run, args.json)
