from argparse import Namespace
from itertools import combinations

from fusion_pipe.answer import fusing
from fusion_pipe.answer.panel import template
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer
from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.base.text import fenced, note
from fusion_pipe.calling.calls import Participant, Round, Seat
from fusion_pipe.commands import own_run_of
from fusion_pipe.commands._playing import drafts_of, play
from fusion_pipe.play import prompts
from fusion_pipe.review import bar
from fusion_pipe.settings import config, roster
from fusion_pipe.store import coverage, ledger
from fusion_pipe.store.runs import Run


def main(args: Namespace) -> int:
    if args.rank and args.template:
        raise FusionError("--rank only compares, so it takes no --template. Drop one of them.")
    run = own_run_of(args)
    settings, status = config.load(run.repo, args.timeout), run.load()
    source, drafts = drafts_of(status, "judge")
    panel = settings.panels.get(status["rounds"][source].get("panel"), {})
    named = args.by or panel.get("judge")
    judges = [roster.participant(named, settings)] if named and named not in status["roster"] else None
    judges = judges or roster.pinned(
        status["roster"], settings, [named] if named else [n for n in status["roster"] if n in drafts]
    )
    judges = bar.without_author(judges, status.get("review", {}).get("author"))
    if args.rank:
        round_ = _ranking(run, status, drafts, judges)
        return play(run, round_, settings, args, after=lambda: _rank(run, round_, drafts))
    answers = [Answer(name, run.answer(call), "ok", stand_in=call.get("stand_in")) for name, call in drafts.items()]
    chosen = template(args.template or panel.get("template", "default"))
    round_ = fusing.judging(Question(run.brief(status)), answers, judges[0], chosen, status["seed"])
    return play(run, round_, settings, args)


def _ranking(run: Run, status: Json, drafts: dict[str, Json], judges: list[Participant]) -> Round:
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
    key = files.digest([[seat.participant.name, seat.prompt] for seat in seats])
    return Round("judge", key, seats, {"aside": True, "pairs": pairs})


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
