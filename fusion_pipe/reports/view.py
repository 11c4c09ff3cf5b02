"""A run's answers as any report shows them: with their authors' names, or blind."""

import random
from dataclasses import dataclass

from fusion_pipe.base.files import Json
from fusion_pipe.base.text import one_line
from fusion_pipe.calling.replies import REVIEW_ROLES
from fusion_pipe.play import prompts
from fusion_pipe.reports import report
from fusion_pipe.store import coverage
from fusion_pipe.store.runs import Run


@dataclass(frozen=True)
class Entry:
    who: str
    subject: str  # whose draft, or which finding, it is about
    text: str | None
    failure: str | None
    verdict: str | None
    saw: list[str] | None  # the files, if it saw only its prompt

    @property
    def title(self) -> str:
        return f"{self.who} on {self.subject}" if self.subject else self.who


class View:
    def __init__(self, run: Run, status: Json, blind: bool) -> None:
        self.run, self.status, self.blind = run, status, blind
        names = sorted({call["participant"] for kept in status["rounds"].values() for call in kept["calls"]} - {"self"})
        names += sorted({w["seat"] for finding in status.get("findings", []) for w in finding["wordings"]} - {*names})
        shuffled = random.Random(status["seed"]).sample(names, len(names))
        self._labels = {name: f"Participant {n}" for n, name in enumerate(shuffled, 1) if blind} | {"self": "the host"}

    def label(self, name: str) -> str:
        return self._labels.get(name) or one_line(name)

    def summary(self) -> list[str]:
        status, covered = self.status, self.status["coverage"]
        lines = report.standing_lines(status)
        if self.blind:
            counts = f"coverage: {covered['ok']} of {covered['requested']} answered, families: {covered['families']}"
            lines = [counts + "; degraded" * covered["degraded"]]
            lines += ["WRITE LEAK: the frozen copy was changed."] * status["write_leak"]
        lines += ["Still running: this is not all of it."] * bool(status["running"])
        return lines + ["The plan has changed since the last vote."] * report.plan_changed(self.run, status)

    def entries(self, round_: Json) -> list[Entry]:
        """Blind, those who did not answer are only counted, by `unanswered`."""
        answered = [] if round_["role"] in REVIEW_ROLES else coverage.answers_of(round_)  # the findings hold those
        failed = [call for call in coverage.calls_of(round_) if call["status"] != "ok" and not self.blind]
        found = (self._entry(round_, call) for call in (*answered, *failed))
        return sorted(found, key=lambda entry: (entry.who, entry.subject, entry.text or ""))

    def unanswered(self, round_: Json) -> int:
        return (len(round_["asked"]) - len(coverage.answers_of(round_))) * self.blind

    def _entry(self, round_: Json, call: Json) -> Entry:
        who = self.label(call["participant"]) if self.blind or not call.get("stand_in") else one_line(report.who(call))
        # `status` says who voted how and who ran a spike, so a label there would unmask that author's draft.
        if self.blind and round_["role"] in ("vote", "spike", "judge") and call["participant"] != "self":
            who = "A participant"
        about = round_.get("pairs", {}).get(call["of"]) or filter(None, [call["of"]])
        subject = " against ".join(map(self.label, about))
        if call["status"] != "ok":
            return Entry(who, subject, None, report.failure(call) if call["reason"] else call["status"], None, None)
        text = prompts.unsigned(self.run, self.status, call) if self.blind else self.run.answer(call)
        return Entry(who, subject, text, None, call["verdict"], None if self.blind else call.get("saw"))
