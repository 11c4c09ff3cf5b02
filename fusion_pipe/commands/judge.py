from argparse import ArgumentParser, Namespace
from itertools import combinations

from fusion_pipe import config, prompts
from fusion_pipe.answer import fusing, panel
from fusion_pipe.answer.question import Question
from fusion_pipe.answer.results import Answer
from fusion_pipe.commands import _calling, own_run_of
from fusion_pipe.config import Config, roster
from fusion_pipe.config.schema import PanelSettings
from fusion_pipe.errors import FusionError
from fusion_pipe.model import ROLES, Participant, Round, RoundFacts, Seat
from fusion_pipe.review import presets
from fusion_pipe.run import Run
from fusion_pipe.run.status import CallRecord, Ranking, RoundRecord, Status
from fusion_pipe.util import files, redact
from fusion_pipe.util.text import fenced, note


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--rank", action="store_true", help="compare unnamed pairs in both orders; a flip is a tie")
    _calling.add_judging(parser)
    _calling.add_round(parser)


@_calling.detachable
def main(args: Namespace) -> int:
    if args.rank and args.template:
        raise FusionError("--rank only compares, so it takes no --template. Drop one of them.")
    run = own_run_of(args)
    settings, status = config.load(run.repo, args.timeout), run.load()
    source, drafts = _calling.drafts_of(status, "judge")
    own = settings.panels.get(status.rounds[source].panel or "") or PanelSettings([])
    judges = presets.without_author(_judges(status, settings, args.by or own.judge, drafts), status.author)
    if args.rank:
        round_ = _comparisons(run, status, drafts, judges)
        return _calling.play(run, round_, settings, args, after=lambda: _rank(run, round_, drafts))
    answers = [Answer(name, run.text(call), "ok", stand_in=call.stand_in) for name, call in drafts.items()]
    template = panel.template(args.template or own.template or "default")
    round_ = fusing.judging(Question(run.brief(status)), answers, judges[0], template, status.seed)
    return _calling.play(run, round_, settings, args)


def _judges(status: Status, settings: Config, named: str | None, drafts: dict[str, CallRecord]) -> list[Participant]:
    if named and named not in status.roster:
        return [roster.participant(named, settings)]
    return roster.pinned(
        status.roster, settings, [named] if named else [name for name in status.roster if name in drafts]
    )


def _comparisons(run: Run, status: Status, drafts: dict[str, CallRecord], judges: list[Participant]) -> Round:
    texts = {name: fenced(run.unsigned(status, call)) for name, call in drafts.items()}
    brief, seats, facts, interested = run.brief(status), [], RoundFacts(), set()
    for pair in combinations(sorted(drafts), 2):
        judge = _outsider(judges, pair, status)
        interested |= {judge.name}.intersection(pair)
        for first, second in (pair, pair[::-1]):
            subject = f"{status.roster[first].slug}-vs-{status.roster[second].slug}"
            facts.pairs[subject] = [first, second]
            seats.append(
                Seat(judge, prompts.render("rank", brief=brief, first=texts[first], second=texts[second]), subject)
            )
    if interested:
        note(f"{', '.join(sorted(interested))} will judge a draft of its own, unnamed. --by names someone else.")
    key = files.digest([[seat.participant.name, seat.prompt] for seat in seats])
    return Round(ROLES["rank"], key, seats, facts, spared=redact.examples_in(texts.values()))


def _outsider(judges: list[Participant], pair: tuple[str, ...], status: Status) -> Participant:
    families = {status.roster[name].family for name in pair}
    return min(judges, key=lambda judge: (judge.name in pair, judge.family in families))


def _rank(run: Run, round_: Round, drafts: dict[str, CallRecord]) -> None:
    with run.edit() as status:
        kept = status.rounds[status.round_name(round_.role, round_.key) or ""]
        kept.ranking = ranking = _count(kept)
        scores = ", ".join(f"{name} {count}" for name, count in sorted(ranking.wins.items(), key=lambda item: -item[1]))
        unjudged = f"; unjudged: {ranking.unjudged}" if ranking.unjudged else ""
        best = f"{ranking.best}, in {drafts[ranking.best].answer}" if ranking.best else "none"
        kept.report = [f"wins: {scores}; ties: {ranking.ties}{unjudged}", f"best: {best}"]


def _count(round_: RoundRecord) -> Ranking:
    """A draft wins a pair only if it wins in both orders."""
    picks: dict[frozenset[str], list[str | None]] = {frozenset(pair): [] for pair in round_.pairs.values()}
    for call in round_.answers():
        first, second = round_.pairs[call.subject or ""]
        picks[frozenset((first, second))].append({"first": first, "second": second}.get(call.verdict or ""))
    winners = [both[0] for both in picks.values() if len(both) == 2 and both[0] == both[1]]
    wins = {name: winners.count(name) for name in sorted(frozenset().union(*picks))}
    unjudged = sum(len(both) < 2 for both in picks.values())
    leaders = [name for name in wins if wins[name] == max(wins.values())]
    best = leaders[0] if len(leaders) == 1 and not unjudged else None
    return Ranking(wins, len(picks) - sum(wins.values()) - unjudged, unjudged, best)
