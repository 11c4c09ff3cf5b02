from argparse import ArgumentParser, Namespace

import shtab

from fusion_pipe import config, prompts
from fusion_pipe.answer.panel import templates
from fusion_pipe.cli import build_parser
from fusion_pipe.commands import fan
from fusion_pipe.errors import DONE
from fusion_pipe.util.text import say

_PATHS = dict.fromkeys(("FILE", "PATH", "PLAN", "DATASET"), shtab.FILE)
_PATHS |= dict.fromkeys(("DIR", "REPO", "RUN"), shtab.DIRECTORY)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", metavar="SHELL", choices=["bash", "zsh", "fish"], help="bash, zsh or fish")


def subcommands(parser: ArgumentParser) -> dict[str, ArgumentParser]:
    return next(action.choices for action in parser._actions if isinstance(action.choices, dict))


def main(args: Namespace) -> int:
    parser, packs = build_parser(), (path.stem for path in prompts.SKILL_DIR.glob("prompts/packs/*.md"))
    words = {
        "--role": fan.FAN_ROLES,
        "--pack": [*packs],
        "--template": [*templates()],
        "--panel": [*config.load(None).panels],
    }
    for action in (action for command in subcommands(parser).values() for action in command._actions):
        if action.metavar in _PATHS:
            vars(action)["complete"] = _PATHS[str(action.metavar)]
        elif flags := [flag for flag in action.option_strings if flag in words]:
            action.choices = words[flags[0]]
    script = shtab.complete(parser, args.shell)
    say(args.json, {"script": script}, script)
    return DONE
