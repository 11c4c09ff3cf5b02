import random
from argparse import Namespace
from itertools import permutations

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError, unknown
from fusion_pipe.base.text import fenced
from fusion_pipe.calling.calls import Round, Seat
from fusion_pipe.calling.replies import REVIEW_ROLES
from fusion_pipe.commands import own_run_of
from fusion_pipe.commands._playing import drafts_of, play
from fusion_pipe.play import prompts
from fusion_pipe.settings import config, roster
from fusion_pipe.store import coverage
from fusion_pipe.store.runs import Run


def main(args: Namespace) -> int:
    run = own_run_of(args)
    settings, status = config.load(run.repo, args.timeout), run.load()
    seed = status["seed"] if args.seed is None else args.seed
    if coverage.latest_rounds(status).keys() & {*REVIEW_ROLES}:
        return _dispute(run, settings, seed, args)
    if args.rebut or args.by or args.ids:
        raise FusionError("ids, --rebut and --by are for a review's findings. Leave them out.")
    source, drafts = drafts_of(status, "cross")
    authors = {member.name: member for member in roster.pinned(status["roster"], settings, sorted(drafts))}
    pairs = list(permutations(authors, 2)) if args.all else pair({n: m.family for n, m in authors.items()}, seed)
    brief = run.brief(status)
    asks = {
        author: prompts.render("cross", brief=brief, draft=fenced(prompts.unsigned(run, status, call)))
        for author, call in drafts.items()
    }
    seats = [Seat(authors[checker], asks[author], of=author) for checker, author in pairs]
    key = files.digest([source, prompts.render("cross", brief=brief, draft="")])
    return play(run, Round("cross", key, seats, {"of": source, "seed": seed}), settings, args)


def _dispute(run: Run, settings: config.Config, seed: int, args: Namespace) -> int:
    """A run has one round of challenges and one of rebuttals, so a finding gets one of each."""
    from fusion_pipe.review import bar, findings, seats

    run.require_idle()
    findings.gather(run)
    status = run.load()
    members, ids = roster.pinned(status["roster"], settings), {name.upper() for name in args.ids}
    for name in ids - (known := {finding["id"] for finding in status.get("findings", [])}):
        raise unknown("finding", name, known)
    if args.rebut:
        round_ = Round("rebuttal", "findings", seats.rebutting(run, status, members, ids), {"aside": True})
    else:
        named = [m for m in members if m.name == args.by] or (
            [roster.participant(args.by, settings)] if args.by else members
        )
        challengers = bar.without_author([*members, *named], status.get("review", {}).get("author"))
        if not (named := [member for member in named if member in challengers]):
            raise FusionError(f"{args.by} wrote the work. Name someone else.")
        round_ = Round(
            "cross", "findings", seats.challenging(run, status, named, seed, ids), {"aside": True, "seed": seed}
        )
    return play(run, round_, settings, args)


def pair(families: dict[str, str], seed: int) -> list[tuple[str, str]]:
    """(checker, author): each checks one and is checked once, with as few pairs within a family as there can be."""
    shuffle = random.Random(seed).sample
    kinds = sorted(set(families.values()))
    order = shuffle(kinds, len(kinds))
    line = sorted(shuffle(sorted(families), len(families)), key=lambda name: order.index(families[name]))
    # Families stand together, so stepping over the largest lands in another one wherever that is possible.
    step = max(map([*families.values()].count, kinds)) % len(line) or 1
    return [(name, line[(index + step) % len(line)]) for index, name in enumerate(line)]
