"""A review as the page shows it: what was reviewed, and each finding with how well it is shown and answered."""

from collections import Counter
from pathlib import PurePosixPath

from msgspec import Struct

from fusion_pipe import config, workspace
from fusion_pipe.errors import FusionError
from fusion_pipe.html import sources
from fusion_pipe.review import dispositions, records, reports
from fusion_pipe.review.records import DISMISSED, GONE, NOT_REPRODUCED, REPRODUCED, SEVERITIES, Finding, Records
from fusion_pipe.run import Run
from fusion_pipe.run.report import View
from fusion_pipe.util.text import listed

_LOG_CHARS = 3000
# In the order of the page.
_OUTCOMES = ("proved", "proved earlier", "reproduced", "edited", "not proved", "not reproduced", "not located", "fixed")


class Card(Struct):
    finding: Finding
    outcome: str
    answer: str  # the host's disposition, or "unanswered"


class ReviewPage(Struct):
    title: str
    work: str  # the version that was reviewed
    kept: Records
    shown: reports.Shown
    cards: list[Card]
    outcomes: Counter[str]
    answers: Counter[str]
    are_answers_unreadable: bool


def page(view: View, is_decided: bool) -> ReviewPage:
    kept = records.read(view.status)
    # The decision may have been recorded with another file of dispositions than the run's own.
    answered = kept if is_decided else _with_written_answers(view)
    kept = answered or kept
    cards = [Card(found, _outcome(found), found.disposition or "unanswered") for found in kept.findings]
    cards.sort(key=_importance)
    return ReviewPage(
        title=f"Review of {listed(kept.review.files, 3) or view.run.repo.name}",
        work=_work(kept.review),
        kept=kept,
        shown=reports.shown(view, kept),
        cards=cards,
        outcomes=Counter(card.outcome for card in cards),
        answers=Counter(card.answer for card in cards),
        are_answers_unreadable=not answered,
    )


def _work(review: records.Review) -> str:
    if review.pull:
        return f"pull request {review.pull.number}"
    if review.end == workspace.STAGED:
        return "what was staged"
    return review.end or "the author's working copy"


def _with_written_answers(view: View) -> Records | None:
    """The findings with what dispositions.yaml says now, or None if that cannot be read."""
    run, kept = view.run, records.read(view.status)
    if path := sources.path_in(run, dispositions.NAME):
        try:
            dispositions.apply(run, kept, path, config.load(run.repo).checks if run.is_own else ())
        except FusionError:
            return None
    return kept


def _outcome(finding: Finding) -> str:
    results = {seen.result for seen in finding.evidence}
    if finding.state == GONE:
        return "fixed"
    if finding.confirmed:
        return "proved"
    if finding.was_confirmed:
        return "proved earlier"
    if REPRODUCED in results:
        return "reproduced"
    if finding.edited:
        return "edited"
    if not finding.located:
        return "not located"
    return "not reproduced" if NOT_REPRODUCED in results else "not proved"


def _importance(card: Card) -> tuple[int, bool, int, int, int]:
    """What a test has shown comes first, whatever the host said of it. Of the rest, what is still open does."""
    is_settled = card.answer in (*DISMISSED, "resolved")
    tier = {"proved": 0, "proved earlier": 0, "reproduced": 1, "fixed": 3}.get(card.outcome, 2)
    rank = _OUTCOMES.index(card.outcome)
    return tier, is_settled, rank, SEVERITIES.index(card.finding.severity), int(card.finding.id[1:])


def logs(run: Run, names: list[str | None]) -> list[tuple[str, str]]:
    """For each test log that is there, what was run, and the end of its output."""
    found = []
    for name in filter(None, names):
        if text := sources.text_in(run, name):
            end = text if len(text) <= _LOG_CHARS else "[The start is left out.]\n" + text[-_LOG_CHARS:]
            found.append((PurePosixPath(name).stem, end))
    return found
