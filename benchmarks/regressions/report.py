"""The figures, as Markdown."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from benchmarks.regressions import labelling
from benchmarks.regressions.arms import Arms, Outcome, is_finished, outcome, reviewers_of
from benchmarks.regressions.reviewing import Bench
from fusion_pipe.evals import stats
from fusion_pipe.util.text import counted, listed, one_line

_PAIRS = (("pipe", "plain"), ("twice", "plain"), ("panel", "plain"), ("twice", "pipe"), ("panel", "twice"))
_WORTH_FINDING = 0.1  # the gain for which the report gives the sample size


def lines(benches: list[Bench], arms: Arms) -> Iterator[str]:
    finished = [bench for bench in benches if is_finished(bench, arms)]
    if unfinished := [bench.case.id for bench in benches if bench not in finished]:
        yield f"Left out, since a review or a label is missing: {listed(unfinished, 99)}. Repeat the command.\n"
    if "panel" in arms and arms["panel"][1].participant.startswith(f"{arms['panel'][0].participant}#"):
        yield "The roster has one model, so the panel is that model sampled twice. No mix of models was measured.\n"
    groups = {"All cases": finished}
    for half in sorted({bench.case.half for bench in finished}):
        groups[f"Half {half}"] = [bench for bench in finished if bench.case.half == half]
    for title, group in groups.items():
        if group:
            yield from (f"## {title}\n", *_totals(group, arms), "", *_comparisons(group, arms))
    if finished:
        yield from ("## Each case\n", *_each_case(finished, arms), "", *_to_read(finished, arms))


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]


def _share(count: int, total: int) -> str:
    return "{} of {} ({:.0%} to {:.0%})".format(count, total, *stats.wilson(count, total)) if total else "none to count"


def _totals(benches: list[Bench], arms: Arms) -> list[str]:
    columns = [_column(benches, [outcome(bench, members) for bench in benches]) for members in arms.values()]
    return _table(["", *arms], [[name, *(column[name] for column in columns)] for name in columns[0]])


def _column(benches: list[Bench], outcomes: list[Outcome]) -> dict[str, str]:
    regressions = [one for bench, one in zip(benches, outcomes, strict=True) if bench.case.fix]
    controls = [one for bench, one in zip(benches, outcomes, strict=True) if not bench.case.fix]
    found = [one.matches for one in regressions if one.matches]
    executed = sum(any(claim.is_mended_by_the_fix for claim in matches) for matches in found)
    proved = sum(any(claim.is_proved for claim in matches) for matches in found)
    labelled = sum(
        any(labelling.labels(bench).get(claim.key) for claim in one.matches)
        for bench, one in zip(benches, outcomes, strict=True)
    )
    serious = [claim for one in controls for claim in one.claims if claim.is_serious]
    tokens = [one.tokens for one in outcomes if one.tokens is not None]
    return {
        "Regressions found (95% interval)": _share(len(found), len(regressions)),
        "Of those, matched by execution": str(executed),
        "Of those, only model-labelled": str(len(found) - executed),
        "Of those, proved (95% interval)": _share(proved, len(found)),
        "Found by the labeller alone": str(labelled),
        "Other findings on regressions": str(sum(len(one.claims) - len(one.matches) for one in regressions)),
        f"Serious findings on {counted(len(controls), 'control')}": str(len(serious)),
        "Of those, proved": str(sum(claim.is_proved for claim in serious)),
        "Prompt bytes, median": f"{median(one.prompt_bytes for one in outcomes):,.0f}",
        "Tokens, median": f"{median(tokens):,.0f}" if len(tokens) == len(outcomes) else "unknown",
        "Seconds of calls, median": f"{median(one.seconds for one in outcomes):,.0f}",
    }


def _comparisons(benches: list[Bench], arms: Arms) -> Iterator[str]:
    found = {name: [bool(outcome(b, arms[name]).matches) for b in benches if b.case.fix] for name in arms}
    pairs = {}
    for ours, theirs in _PAIRS:
        if found.get(ours) and theirs in arms and arms[ours] != arms[theirs]:
            # With one model the panel repeats `twice`, and must not count as a further comparison.
            pairs.setdefault((*arms[ours], None, *arms[theirs]), (ours, theirs))
    if not pairs:
        return
    margins = [Counter(a - b for a, b in zip(found[x], found[y], strict=True)) for x, y in pairs.values()]
    adjusted = stats.holm([stats.mcnemar(margin[1], margin[-1]) for margin in margins])
    rows = [
        [" against ".join(pair), *_compared(margin, p)]
        for pair, margin, p in zip(pairs.values(), margins, adjusted, strict=True)
    ]
    yield from _table(["Regressions found", "Wins, ties, losses", "Points (95%)", "Holm's p", "Verdict"], rows)
    yield ""


def _compared(margin: Counter[int], p: float) -> list[str]:
    wins, losses, total = margin[1], margin[-1], margin.total()
    points = (100 * share for share in ((wins - losses) / total, *stats.bootstrap(wins, losses, total)))
    if p < stats.ALPHA:
        verdict = "better" if wins > losses else "worse"
    else:
        needed = stats.items_needed(_WORTH_FINDING, max(_WORTH_FINDING, (wins + losses) / total))
        too_small = f"the sample is too small to tell; a true gain of 10 points needs about {needed} regressions"
        verdict = too_small if total < needed else "no gain of 10 points is seen"
    return [f"{wins}, {margin[0]}, {losses}", "{:+.0f} ({:+.0f} to {:+.0f})".format(*points), f"{p:.3f}", verdict]


def _each_case(benches: list[Bench], arms: Arms) -> list[str]:
    rows = []
    for bench in sorted(benches, key=lambda bench: (not bench.case.fix, bench.case.repo)):
        case = bench.case
        lived = f"{case.fix.days_later} days" if case.fix else "control"
        results = [_result(outcome(bench, members), is_control=not case.fix) for members in arms.values()]
        rows.append([case.id, f"{case.repo} {case.commit[:8]}", case.half, str(case.lines), lived, *results])
    return _table(["Case", "Commit", "Half", "Lines", "Lived", *arms], rows)


def _result(one: Outcome, is_control: bool) -> str:
    if is_control:
        return f"{sum(claim.is_serious for claim in one.claims)} serious"
    if not one.matches:
        return "missed"
    how = "by execution" if any(claim.is_mended_by_the_fix for claim in one.matches) else "model-labelled"
    return f"{how}, proved" if any(claim.is_proved for claim in one.matches) else how


def _to_read(benches: list[Bench], arms: Arms) -> Iterator[str]:
    """What shows how far the figures can be trusted."""
    claims = [(bench, claim) for bench in benches for claim in outcome(bench, reviewers_of(arms)).claims]
    results = Counter(claim.proof for _, claim in claims if claim.proof)
    yield f"Proofs: {', '.join(f'{count} {result}' for result, count in results.most_common()) or 'none'}."
    if agreed := [labelling.labels(bench)[claim.key] for bench, claim in claims if claim.is_mended_by_the_fix]:
        yield f"Of {counted(len(agreed), 'finding')} that execution matched, the labeller also matched {sum(agreed)}."
    suspect = [(bench, claim) for bench, claim in claims if not bench.case.fix and claim.is_serious and claim.is_proved]
    if suspect:
        yield "\nProved serious findings on controls. Read each one, since it may be a real bug:\n"
    for bench, claim in suspect:
        yield f"- {bench.case.id}: {one_line(f'{claim.file}: {claim.text}', 300)}"
