"""Each vote, with the text that it was cast on and how that differs from the text of the vote before."""

import difflib

from msgspec import Struct

from fusion_pipe.html import replies
from fusion_pipe.run import report
from fusion_pipe.run.report import Entry, View
from fusion_pipe.run.status import RoundRecord
from fusion_pipe.util import files


class Vote(Struct):
    number: int
    plan: str | None  # its hash
    text: str
    changes: list[str]  # since the vote before
    entries: list[Entry]
    accepts: int
    unanswered: int  # in a blind page, which has no entry for them
    tally: list[tuple[str, str]]  # each member, and its vote
    standing: list[str]  # those whose objection or unclear vote here has not been lifted since


def all_of(view: View) -> list[Vote]:
    """In the order in which they were last played, so the one that counts is last."""
    votes: list[Vote] = []
    for _, round_ in view.status.in_order():
        if round_.role_name == "vote":
            votes.append(_vote(view, round_, votes[-1] if votes else None))
    return votes


def _vote(view: View, round_: RoundRecord, earlier: Vote | None) -> Vote:
    text, entries = _text(view, round_), replies.of(view, round_)
    standing = [call.author for call in round_.calls if call.file in view.status.votes.standing.values()]
    return Vote(
        number=earlier.number + 1 if earlier else 1,
        plan=round_.plan,
        text=text,
        changes=changes(earlier.text, text) if earlier else [],
        entries=entries,
        accepts=sum(entry.verdict == "accept" for entry in entries),
        unanswered=view.unanswered(round_),
        tally=_tally(view, round_),
        standing=[_name(view, name) for name in standing],
    )


def _tally(view: View, round_: RoundRecord) -> list[tuple[str, str]]:
    latest = {call.participant: call for call in round_.latest_calls()}
    unclear = {call.participant for call in round_.unclear()}
    tally = []
    for name in view.status.roster:
        if not (call := latest.get(name)):
            verdict = "left out"
        elif call.status != "ok":
            verdict = "unclear" if name in unclear else "no answer"
        else:
            verdict = "changed" if call.file in view.broken_seals else call.verdict or "unclear"
        tally.append((_name(view, report.who(call) if call else name), verdict))
    return sorted(tally)


def _name(view: View, name: str) -> str:
    """Commands print how each one voted, so a blind page's labels would tell who wrote which draft."""
    return "a participant" if view.blind else view.label(name)


def _text(view: View, round_: RoundRecord) -> str:
    copy = round_.plan_copy
    if not copy or copy.file in view.broken_seals:
        return report.CHANGED
    return files.decode(view.run.sealed(copy.file, copy.sha256), copy.file)


def changes(before: str, after: str) -> list[str]:
    """The lines of a unified diff, without its header."""
    if report.CHANGED in (before, after):
        return []
    return list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=1, lineterm=""))[3:]
