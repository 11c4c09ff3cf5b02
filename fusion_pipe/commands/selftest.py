from argparse import ArgumentParser, Namespace

import msgspec

from fusion_pipe import config, selftest
from fusion_pipe.commands import add_repo, add_timeout, repo_of
from fusion_pipe.config import roster
from fusion_pipe.errors import DONE, FAILED, WRITE_LEAK
from fusion_pipe.util.text import say


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("participant", metavar="PARTICIPANT", help="such as codex")
    add_timeout(parser)
    add_repo(parser)


def main(args: Namespace) -> int:
    settings = config.load(repo_of(args), args.timeout)
    [result] = selftest.call_all([roster.participant(args.participant, settings)], settings)
    say(
        args.json, msgspec.to_builtins(result.call) | {"write_leak": result.write_leak}, f"{args.participant}: {result}"
    )
    if result.write_leak:
        return WRITE_LEAK
    return FAILED if result.call.reason else DONE
