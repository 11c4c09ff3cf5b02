from argparse import Namespace

from fusion_pipe import config, probing, report, roster
from fusion_pipe.commands import repo_of
from fusion_pipe.errors import DONE, FAILED, WRITE_LEAK


def main(args: Namespace) -> int:
    settings = config.load(repo_of(args), args.timeout)
    [call] = probing.selftest([roster.participant(args.participant, settings)], settings)
    report.say(args.json, call, f"{args.participant}: {probing.outcome(call)}")
    return WRITE_LEAK if call["write_leak"] else FAILED if call["reason"] else DONE
