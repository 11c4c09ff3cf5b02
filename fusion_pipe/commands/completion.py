from argparse import Namespace

import shtab

from fusion_pipe.arguments import build_parser, subcommands
from fusion_pipe.base.errors import DONE
from fusion_pipe.base.text import say

_PATHS = dict.fromkeys(("FILE", "PATH", "PLAN", "DATASET"), shtab.FILE)
_PATHS |= dict.fromkeys(("DIR", "REPO", "RUN"), shtab.DIRECTORY)


def main(args: Namespace) -> int:
    parser = build_parser()
    for action in (action for command in subcommands(parser).values() for action in command._actions):
        if action.metavar in _PATHS:
            vars(action)["complete"] = _PATHS[str(action.metavar)]
    script = shtab.complete(parser, args.shell)
    say(args.json, {"script": script}, script)
    return DONE
