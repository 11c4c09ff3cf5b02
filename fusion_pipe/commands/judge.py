from argparse import Namespace
from itertools import combinations

from fusion_pipe import config, coverage, files, ledger, prompts, roster
from fusion_pipe.calls import Participant
from fusion_pipe.commands import own_run_of
from fusion_pipe.commands._playing import drafts_of, play
from fusion_pipe.files import Json
from fusion_pipe.ledger import Round, Seat
from fusion_pipe.review import bar
from fusion_pipe.runs import Run
from fusion_pipe.text import fenced, note


def main(args: Namespace) -> int:
    run = own_run_of(args)
    settings, status = config.load(run.repo, args.timeout), run.load()
    source, drafts = drafts_of(status, "judge")
    named = args.by or settings.panels.get(status["rounds"][source].get("panel"), {}).get("judge")
    judges = [roster.participant(named, settings)] if named and named not in status["roster"] else None
    judges = judges or roster.pinned(status["roster"], settings, [named] if named else sorted(drafts))
    judges = bar.without_author(judges, status.get("review", {}).get("author"))
    texts = {name: fenced(prompts.unsigned(run, status, call)) for name, call in drafts.items()}
    brief, seats, pairs = run.brief(status), [], {}
    for pair in combinations(sorted(drafts), 2):
        judge = _outsider(judges, pair, status["roster"])
        for first, second in (pair, pair[::-1]):
            of = f"{status['roster'][first]['slug']}-vs-{status['roster'][second]['slug']}"
            pairs[of] = [first, second]
            seats.append(Seat(judge, prompts.render("rank", brief=brief, first=texts[first], second=texts[second]), of))
    if partial := sorted({seat.participant.name for seat in seats if seat.participant.name in pairs[seat.of or ""]}):
        note(f"{', '.join(partial)} will judge a draft of its own, unnamed. --by names someone else.")
    round_ = Round(
        "judge",
        files.digest([[seat.participant.name, seat.prompt] for seat in seats]),
        seats,
        {"aside": True, "pairs": pairs},
    )
    return play(run, round_, settings, args, after=lambda: _rank(run, round_, drafts))


def _outsider(judges: list[Participant], pair: tuple[str, ...], pinned: Json) -> Participant:
    families = {pinned[name]["family"] for name in pair}
    return min(judges, key=lambda judge: (judge.name in pair, judge.family in families))


def _rank(run: Run, round_: Round, drafts: dict[str, Json]) -> None:
    """A draft wins a pair only if it wins in both orders."""
    with run.edit() as status:
        kept = status["rounds"][ledger.name_of(status, round_.role, round_.key)]
        picks: dict[frozenset[str], list[str | None]] = {frozenset(pair): [] for pair in kept["pairs"].values()}
        for call in coverage.answers_of(kept):
            pair = kept["pairs"][call["of"]]
            picks[frozenset(pair)].append({"first": pair[0], "second": pair[1]}.get(call["verdict"]))
        winners = [both[0] for both in picks.values() if len(both) == 2 and both[0] == both[1]]
        wins = {name: winners.count(name) for name in sorted(frozenset().union(*picks))}
        unjudged = sum(len(both) < 2 for both in picks.values())
        leaders = [name for name in wins if wins[name] == max(wins.values())]
        best = leaders[0] if len(leaders) == 1 and not unjudged else None
        ties = len(picks) - sum(wins.values()) - unjudged
        kept["ranking"] = {"wins": wins, "ties": ties, "unjudged": unjudged, "best": best}
        scores = ", ".join(f"{name} {count}" for name, count in sorted(wins.items(), key=lambda item: -item[1]))
        kept["report"] = [
            f"wins: {scores}; ties: {ties}" + f"; unjudged: {unjudged}" * bool(unjudged),
            f"best: {best}, in {drafts[best]['answer']}" if best else "best: none",
        ]
