import random
from argparse import ArgumentParser, Namespace
from itertools import permutations

from fusion_pipe import config, prompts
from fusion_pipe.commands import _calling, own_run_of
from fusion_pipe.config import roster
from fusion_pipe.errors import FusionError
from fusion_pipe.model import ROLES, Round, RoundFacts, Seat
from fusion_pipe.review import disputes
from fusion_pipe.util import redact
from fusion_pipe.util.text import fenced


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
    authors = {member.name: member for member in roster.pinned(status.roster, settings, sorted(drafts))}
    families = {name: member.family for name, member in authors.items()}
    pairs = list(permutations(authors, 2)) if args.all else pair(families, seed)
    texts = {author: run.unsigned(status, call) for author, call in drafts.items()}
    asks = {
        author: prompts.render("cross", brief=run.brief(status), draft=fenced(text)) for author, text in texts.items()
    }
    seats = [Seat(authors[checker], asks[author], author) for checker, author in pairs]
    facts, spared = RoundFacts(of=source, seed=seed), redact.examples_in(texts.values())
    round_ = Round(ROLES["cross"], status.check_key(source), seats, facts, spared=spared)
    return _calling.play(run, round_, settings, args)


def pair(families: dict[str, str], seed: int) -> list[tuple[str, str]]:
    """(checker, author): each checks one and is checked once, with as few pairs within a family as there can be."""
    shuffle = random.Random(seed).sample
    kinds = sorted(set(families.values()))
    order = shuffle(kinds, len(kinds))
    line = sorted(shuffle(sorted(families), len(families)), key=lambda name: order.index(families[name]))
    # Families stand together, so stepping over the largest lands in another one wherever that is possible.
    largest = max(list(families.values()).count(kind) for kind in kinds)
    step = largest % len(line) or 1
    return [(name, line[(index + step) % len(line)]) for index, name in enumerate(line)]
