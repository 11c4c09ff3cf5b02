from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, suppress

from fusion_pipe.commands import add_run, run_of
from fusion_pipe.errors import INTERRUPTED, FusionError
from fusion_pipe.run import report
from fusion_pipe.workspace import refresh_drift


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--wait", metavar="SECONDS", type=float, default=0, help="wait this long for it to finish")
    add_run(parser)


def main(args: Namespace) -> int:
    run = run_of(args)
    try:
        with ExitStack() as shown:
            if args.wait and report.is_watched() and run.load().running:
                from fusion_pipe.run import live

                shown.enter_context(live.showing(run))
            run.wait(args.wait)
    except KeyboardInterrupt:
        raise FusionError(report.left_waiting(run.path), INTERRUPTED) from None
    if run.is_own:
        with suppress(OSError):  # a read-only or full disk must not hide the status
            refresh_drift(run)
            with run.edit():  # writes down what a dead runner left unfinished
                pass
    return report.show(run, args.json)
