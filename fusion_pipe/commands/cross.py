import random
from argparse import Namespace
from itertools import permutations

from fusion_pipe import config, coverage, files, prompts, roster
from fusion_pipe.commands import own_run_of
from fusion_pipe.commands._playing import play
from fusion_pipe.errors import RUNNING, FusionError
from fusion_pipe.ledger import Round, Seat
from fusion_pipe.text import fenced


def main(args: Namespace) -> int:
    run = own_run_of(args)
    settings, status = config.load(run.repo, args.timeout), run.load()
    source = next(
        (name for role, name in reversed(coverage.latest_rounds(status).items()) if role not in ("cross", "vote")), None
    )
    if source in status["running"].values():
        raise FusionError(f"{source} is still running. Wait with `status --wait`.", RUNNING)
    drafts = {call["participant"]: call for call in coverage.answers_of(status["rounds"][source])} if source else {}
    if len(drafts) < 2:
        raise FusionError(
            f"cross needs two drafts, and this run has {len(drafts)}. Run or repeat `fan`, or go to `vote`."
        )
    authors = {member.name: member for member in roster.pinned(status["roster"], settings, sorted(drafts))}
    seed = status["seed"] if args.seed is None else args.seed
    pairs = list(permutations(authors, 2)) if args.all else pair({n: m.family for n, m in authors.items()}, seed)
    brief = run.brief(status)
    asks = {
        author: prompts.render("cross", brief=brief, draft=fenced(prompts.unsigned(run, status, call)))
        for author, call in drafts.items()
    }
    seats = [Seat(authors[checker], asks[author], of=author) for checker, author in pairs]
    key = files.digest([source, prompts.render("cross", brief=brief, draft="")])
    return play(run, Round("cross", key, seats, {"of": source, "seed": seed}), settings, args)


def pair(families: dict[str, str], seed: int) -> list[tuple[str, str]]:
    """(checker, author): each checks one and is checked once, with as few pairs within a family as there can be."""
    shuffle = random.Random(seed).sample
    kinds = sorted(set(families.values()))
    order = shuffle(kinds, len(kinds))
    line = sorted(shuffle(sorted(families), len(families)), key=lambda name: order.index(families[name]))
    # Families stand together, so stepping over the largest lands in another one wherever that is possible.
    step = max(map([*families.values()].count, kinds)) % len(line) or 1
    return [(name, line[(index + step) % len(line)]) for index, name in enumerate(line)]
