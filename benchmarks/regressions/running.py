"""Doing every review and label that is still missing, many at once."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.regressions import labelling
from benchmarks.regressions.reviewing import Bench, Reviewer
from benchmarks.regressions.upstream import Upstream
from fusion_pipe.errors import FusionError
from fusion_pipe.util.text import note

Task = tuple[str, Callable[[], None]]


def reviews(bench: Bench, reviewers: list[Reviewer], upstream: Upstream, timeout: float) -> Iterator[Task]:
    def prepared(review: Callable[[Upstream, float], None]) -> None:
        bench.prepare(upstream)
        review(upstream, timeout)

    piped = [reviewer for reviewer in reviewers if not reviewer.is_plain]
    if not all(map(bench.reading, piped)):
        yield f"{bench.case.id} review", partial(prepared, partial(bench.review, piped))
    for reviewer in reviewers:
        if reviewer.is_plain and not bench.reading(reviewer):
            yield f"{bench.case.id} plain", partial(prepared, partial(bench.review_plainly, reviewer))


def labels(batches: Iterator[list[labelling.Part]], labeller: str, work: Path, timeout: float) -> Iterator[Task]:
    for number, batch in enumerate(batches, 1):
        yield f"labels {number}", partial(labelling.label, batch, labeller, work, timeout)


def do_all(tasks: list[Task], jobs: int) -> None:
    """One that fails is named, and the others go on."""

    def attempt(task: Task) -> None:
        name, do = task
        try:
            do()
        except (FusionError, OSError) as error:
            note(f"{name}: {error}")
        else:
            note(f"{name}: done")

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(attempt, tasks))
