"""Having one participant say which findings describe the known bug. It is never told whose they are."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp

import msgspec
from msgspec import Struct

from benchmarks.regressions import pipe
from benchmarks.regressions.reviewing import Bench, Claim, Reviewer
from benchmarks.regressions.upstream import Upstream
from fusion_pipe.errors import FusionError
from fusion_pipe.review import blocks
from fusion_pipe.util import files
from fusion_pipe.util.text import fenced

_BATCH = 50_000  # characters
_SHOWN_FIX = 12_000


class Part(Struct):
    bench: Bench
    fix: str
    claims: list[Claim]


def labels(bench: Bench) -> dict[str, bool]:
    """By a claim's key, whether it describes the known bug."""
    file = bench.folder / "labels.json"
    return msgspec.json.decode(file.read_bytes(), type=dict[str, bool]) if file.exists() else {}


def unlabelled(bench: Bench, reviewers: list[Reviewer]) -> list[Claim]:
    """In the order of their hashes, which shuffles the arms."""
    readings = filter(None, map(bench.reading, reviewers)) if bench.case.fix else ()
    claims, known = {claim.key: claim for reading in readings for claim in reading.claims}, labels(bench)
    return [claims[key] for key in sorted(claims) if key not in known]


def batches(benches: list[Bench], reviewers: list[Reviewer], upstreams: dict[str, Upstream]) -> Iterator[list[Part]]:
    batch, size = list[Part](), 0
    for bench in benches:
        if bench.case.fix and (claims := unlabelled(bench, reviewers)):
            upstream, fix = upstreams[bench.case.repo], bench.case.fix
            message = upstream.git("show", "--no-patch", "--format=%B", fix.commit)
            test = upstream.git("diff", f"{fix.commit}^", fix.commit, "--", fix.test_file)
            shown = f"{message}\n{upstream.source_patch(fix.commit)}\n{test}"[:_SHOWN_FIX]
            batch.append(Part(bench, f"Tests that show the bug: {', '.join(fix.tests[:5])}\n\n{shown}", claims))
            size += len(shown) + sum(len(claim.text) for claim in claims)
        if size > _BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def label(batch: list[Part], labeller: str, work: Path, timeout: float) -> None:
    sections, count = [], 0
    for part in batch:
        sections += ["## A known bug", fenced(part.fix, "diff")]
        for claim in part.claims:
            count += 1
            sections.append(f"Finding {count}:\n" + fenced(f"{claim.file}: {claim.text}"))
    folder = Path(mkdtemp(dir=files.private_dir(work / "labelling")))
    text, run = pipe.prompt("label", parts="\n\n".join(sections), count=count), folder / "run"
    status = pipe.ask(labeller, text, "label", files.private_dir(folder / "empty"), run, timeout)
    answers = [(run / call.file).read_text() for round_ in status.rounds.values() for call in round_.answers()]
    verdicts = _verdicts("".join(answers))
    if set(verdicts) != set(range(1, count + 1)):
        raise FusionError(f"{labeller} did not label each of {count} findings; see {run}")
    in_order = (verdicts[number] for number in sorted(verdicts))
    for part in batch:
        new = {claim.key: next(in_order) for claim in part.claims}
        files.write_json(part.bench.folder / "labels.json", labels(part.bench) | new)


def _verdicts(answer: str) -> dict[int, bool]:
    code = blocks.code_blocks(answer)
    try:
        return msgspec.json.decode(code[-1].text if code else answer, type=dict[int, bool])
    except msgspec.DecodeError:
        return {}
