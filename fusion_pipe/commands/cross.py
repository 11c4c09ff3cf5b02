from argparse import ArgumentParser, Namespace
from itertools import permutations

from fusion_pipe import config, crosschecks
from fusion_pipe.commands import _calling, own_run_of
from fusion_pipe.config import roster
from fusion_pipe.errors import FusionError
from fusion_pipe.review import disputes


def add_arguments(parser: ArgumentParser) -> None:
    which = "in a review: the findings to challenge (default: the serious ones that no test confirms)"
    parser.add_argument("ids", nargs="*", metavar="ID", help=which)
    parser.add_argument("--all", action="store_true", help="everyone checks every other draft")
    parser.add_argument("--by", metavar="PARTICIPANT", help="in a review: who challenges the findings")
    parser.add_argument("--rebut", action="store_true", help="in a review: let challenged findings be defended, once")
    parser.add_argument("--seed", metavar="N", type=int, help="for the pairing (default: the run's)")
    _calling.add_round(parser)


@_calling.detachable
def main(args: Namespace) -> int:
    run = own_run_of(args)
    settings, status = config.load(run.repo, args.timeout), run.load()
    seed = status.seed if args.seed is None else args.seed
    if status.mode == "review":
        run.require_idle()
        if args.rebut:
            return _calling.play(run, disputes.rebuttals(run, settings, args.ids), settings, args)
        return _calling.play(run, disputes.challenges(run, settings, args.ids, args.by, seed), settings, args)
    if args.rebut or args.by or args.ids:
        raise FusionError("ids, --rebut and --by are for a review's findings. Leave them out.")
    source, drafts = _calling.drafts_of(status, "cross")
    authors = roster.pinned(status.roster, settings, sorted(drafts))
    pairs = list(permutations(authors, 2)) if args.all else crosschecks.pair(authors, seed)
    return _calling.play(run, crosschecks.round_of(run, status, source, pairs, seed), settings, args)
