from argparse import ArgumentParser, Namespace
from contextlib import suppress

from fusion_pipe.commands import add_run, own_run_of
from fusion_pipe.errors import DONE, RUNNING
from fusion_pipe.run import report

_PATIENCE = 60  # a runner that is building a large copy looks up only when that is done


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)


def main(args: Namespace) -> int:
    run = own_run_of(args)
    for key in run.load().running:
        with suppress(FileNotFoundError):
            (run.runner_folder(key) / "cancel").touch()
    run.wait(_PATIENCE)
    return RUNNING if report.show(run, args.json) == RUNNING else DONE
