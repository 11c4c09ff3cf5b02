from argparse import ArgumentParser, Namespace

from fusion_pipe import config
from fusion_pipe.commands import _subject, add_run, repo_of
from fusion_pipe.errors import DONE
from fusion_pipe.run import is_run, run_at
from fusion_pipe.util.text import say


def add_arguments(parser: ArgumentParser) -> None:
    _subject.add_arguments(parser)
    add_run(parser)


def main(args: Namespace) -> int:
    repo = run_at(args.run).repo if is_run(args.run) else repo_of(args)
    settings = config.load(repo)
    run = _subject.start(_subject.read_inputs(args, repo, settings), args.run, settings)
    status = run.load()
    say(args.json, {"run": str(run.path), "brief": status.brief, "review": status.review}, str(run.path))
    return DONE
