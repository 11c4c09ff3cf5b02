from argparse import Namespace

from fusion_pipe.base.errors import DONE, FAILED, WRITE_LEAK
from fusion_pipe.base.text import say
from fusion_pipe.commands import repo_of
from fusion_pipe.play import probing
from fusion_pipe.reports import report
from fusion_pipe.settings import config, roster


def main(args: Namespace) -> int:
    settings = config.load(repo_of(args), args.timeout)
    [call] = probing.selftest([roster.participant(args.participant, settings)], settings)
    say(args.json, call, f"{args.participant}: {report.selftest_line(call)}")
    return WRITE_LEAK if call["write_leak"] else FAILED if call["reason"] else DONE
