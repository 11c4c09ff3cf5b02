from argparse import Namespace

import shtab

from fusion_pipe.answer.panel import templates
from fusion_pipe.arguments import build_parser, subcommands
from fusion_pipe.base.errors import DONE
from fusion_pipe.base.text import say
from fusion_pipe.commands import fan
from fusion_pipe.play import prompts
from fusion_pipe.settings import config

_PATHS = dict.fromkeys(("FILE", "PATH", "PLAN", "DATASET"), shtab.FILE)
_PATHS |= dict.fromkeys(("DIR", "REPO", "RUN"), shtab.DIRECTORY)


def main(args: Namespace) -> int:
    parser, packs = build_parser(), (path.stem for path in prompts.SKILL_DIR.glob("prompts/packs/*.md"))
    words = {
        "--role": fan.roles(),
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
