"""`--after`: what an earlier review found, what has changed since, and how much of the work must be read again."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from fusion_pipe import prompts
from fusion_pipe.config import Config
from fusion_pipe.errors import FusionError
from fusion_pipe.review import changes, dispositions, findings, gate, records
from fusion_pipe.review.changes import Change
from fusion_pipe.review.quotes import Locator
from fusion_pipe.review.records import CONFIRMED, GONE, Finding, Records, Review
from fusion_pipe.run import Run, run_at
from fusion_pipe.util.text import fenced, one_line


class Earlier(Struct):
    run: Run
    records: Records

    @property
    def unfixed(self) -> list[Finding]:
        return [finding for finding in self.records.findings if finding.state != GONE]

    @property
    def facts(self) -> gate.ReviewFacts:
        return gate.facts_of(self.run.load(), self.records, {}, [])


def load(folder: str, config: Config) -> Earlier:
    run = run_at(folder)
    run.require_own()
    run.require_idle()
    findings.gather(run)
    kept = records.read(run.load())
    if not kept.reviews and not kept.findings:
        raise FusionError(f"{run.path} has no review to carry forward. Leave out --after.")
    if (run.path / dispositions.NAME).exists() and not run.is_recorded:
        dispositions.apply(run, kept, run.path / dispositions.NAME, config.checks)
    return Earlier(run, kept)


def has_read_the_rest(earlier: Earlier, review: Review, run: Run) -> bool:
    """Whether it read all that has not changed since, as closely as this review would."""
    before, status, facts = earlier.records.review, earlier.run.load(), earlier.facts
    is_same_work = before.bases == review.bases and status.snapshot.layers.keys() == run.snapshot.layers.keys()
    is_same_job = (before.task, before.packs, before.plan) == (review.task, review.packs, review.plan)
    is_as_hard = facts.in_role >= review.reviewers and review.role in ("review", before.role)
    is_complete = status.coverage.ok == status.coverage.requested and not (facts.unclear or facts.write_leak)
    return is_same_work and is_same_job and is_as_hard and is_complete


def told(earlier: Earlier) -> str:
    """For the brief. Who raised a finding is left out, as it would only sway the reader."""
    entries = []
    for finding in earlier.unfixed:
        lines = [f"{finding.id} ({finding.severity}) in {one_line(finding.file)}, at: {one_line(finding.quote)}"]
        lines.append(prompts.anonymous(finding.claim, finding.sources))
        if finding.disposition:
            lines.append(f"The author's answer: {finding.disposition}. {finding.reason}")
        entries.append(fenced("\n".join(lines)))
    return prompts.render("parts/earlier", findings="\n\n".join(entries)) if entries else "It found nothing."


def carried(earlier: Earlier, review: Review, since: list[Change], run: Run, copy: Path) -> list[Finding]:
    """Its findings, at their places in this copy. They are open until something shows otherwise."""
    locator, by_old_path = Locator(run, review, copy), {change.old_path: change for change in since}
    has_changed, found = _has_changed(earlier, review, run), []
    for finding in earlier.records.findings:
        moved = _moved(finding, by_old_path.get(finding.file), locator)
        held = [seen.wording for seen in finding.evidence if seen.result == CONFIRMED and seen.wording is not None]
        moved.proved, moved.confirmed, moved.evidence = held or finding.proved, False, []
        moved.was_confirmed |= finding.confirmed
        moved.work_changed |= has_changed
        moved.state = "open"
        moved.settle()
        found.append(moved)
    return found


def _has_changed(earlier: Earlier, review: Review, run: Run) -> bool:
    """If only named files were reviewed, only those count. Their copies are named by their hashes."""
    before = earlier.records.review
    trees_then, trees_now = ([layer.tree for layer in one.snapshot.layers.values()] for one in (earlier.run, run))
    is_whole_tree = bool(before.bases) or not before.artifacts
    is_file_edited = any(review.artifacts.get(name) != kept for name, kept in before.artifacts.items())
    return is_file_edited or (is_whole_tree and trees_then != trees_now)


def _moved(finding: Finding, change: Change | None, locator: Locator) -> Finding:
    path, line = change.path if change else finding.file, finding.line
    if change and line and finding.side == "head":
        line += next((row.new - row.old for row in reversed(list(changes.rows(change.patch))) if row.old <= line), 0)
    place = locator.locate(path, line, finding.quote)
    is_edited = finding.edited or (finding.located and finding.side != place.side)
    return replace(finding, **asdict(place), edited=is_edited)
