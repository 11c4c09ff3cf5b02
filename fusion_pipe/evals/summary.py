"""From every item's scores to the report: as JSON, as a table and as a chart."""

from collections import Counter

from fusion_pipe import html
from fusion_pipe.evals import stats
from fusion_pipe.evals.datasets import Item
from fusion_pipe.evals.journal import FINAL
from fusion_pipe.evals.systems import Score
from fusion_pipe.run import budget
from fusion_pipe.util.files import Json
from fusion_pipe.util.text import columns, listed, one_line

_WORTHWHILE = 0.05  # a gain smaller than this, either way, is called no difference
_OUTAGES = 0.1  # with a larger share of items lost to failed calls, there is no verdict
_FEW = 100  # items; below this a bootstrap interval is too narrow to rule anything out


def summarise(items: list[Item], scores: dict[str, dict[str, Score]], fusion: str) -> Json:
    by_system = {name: [scores[item.id][name] for item in items] for name in scores[items[0].id]}
    pairs = {name: _pair(by_system[fusion], column) for name, column in by_system.items() if name != fusion}
    for pair, adjusted in zip(pairs.values(), stats.holm([pair["p"] for pair in pairs.values()]), strict=True):
        close = len(items) >= _FEW and max(map(abs, pair["interval"])) < _WORTHWHILE
        undecided = "no difference" if close else "too few to tell"
        verdict = undecided if adjusted >= stats.ALPHA else "better" if pair["gain"] > 0 else "worse"
        pair |= {"p_holm": adjusted, "verdict": verdict}
    systems = {name: _system(items, column) for name, column in by_system.items()}
    verdict = _spoiled(systems) or _verdict(pairs, len(items))
    return {"items": len(items), "systems": systems, "comparisons": pairs, "verdict": verdict}


def _system(items: list[Item], column: list[Score]) -> Json:
    correct, costs = sum(score.correct for score in column), [score.cost for score in column]
    right = Counter(item.category for item, score in zip(items, column, strict=True) if score.correct)
    asked = Counter(item.category for item in items if item.category)
    return {
        "correct": correct,
        "total": len(column),
        "accuracy": correct / len(column),
        "interval": stats.wilson(correct, len(column)),
        "failed": dict(Counter(score.failure for score in column if score.failure)),
        "fallback": sum(score.fallback for score in column),
        "cost": None if None in costs else round(sum(filter(None, costs)), 6),
        "seconds_per_item": round(sum(score.seconds for score in column) / len(column), 3),
        "categories": {name: {"correct": right[name], "total": total} for name, total in sorted(asked.items())},
    }


def _pair(fusion: list[Score], other: list[Score]) -> Json:
    margins = Counter(ours.correct - theirs.correct for ours, theirs in zip(fusion, other, strict=True))
    wins, losses = margins[1], margins[-1]
    return {
        "wins": wins,
        "ties": margins[0],
        "losses": losses,
        "gain": (wins - losses) / len(fusion),
        "interval": stats.bootstrap(wins, losses, len(fusion)),
        "p": stats.mcnemar(wins, losses),
    }


def _spoiled(systems: Json) -> str | None:
    """A spent quota or a bad key says nothing about a model."""
    for name, system in systems.items():
        if (outages := sum(n for why, n in system["failed"].items() if why not in FINAL)) > system["total"] * _OUTAGES:
            return f"No verdict: {name} lost {outages} items to failed calls. Fix that, and repeat the command."
    return None


def _verdict(pairs: Json, total: int) -> str:
    alone = {name: pair for name, pair in pairs.items() if name.startswith(("single:", "judge_alone:"))}
    for verdict, words in (("worse", "Fusion is worse than"), ("no difference", "Fusion is within 5 points of")):
        if names := [name for name, pair in alone.items() if pair["verdict"] == verdict]:
            return f"No. {words} {listed(names)}."
    if not (unclear := [name for name, pair in alone.items() if pair["verdict"] != "better"]):
        return "Yes. Fusion beats every one of these models alone."
    differing = max(0.1, *(1 - alone[name]["ties"] / total for name in unclear))
    gain = next((gain for gain in (0.1, 0.05) if stats.items_needed(gain, differing) > total), 0.02)
    return (
        f"The sample is too small to tell whether fusion beats {listed(unclear)}. "
        f"A true gain of {gain * 100:.0f} points would need about {stats.items_needed(gain, differing):,} items."
    )


def lines(report: Json) -> list[str]:
    systems = [["system", "correct", "accuracy (95%)", "failed", "cost", "s/item"]]
    for name, system in report["systems"].items():
        accuracy = "{:.0%} ({:.0%} to {:.0%})".format(system["accuracy"], *system["interval"])
        cost = "unknown" if system["cost"] is None else budget.money(system["cost"])
        failed, seconds = str(sum(system["failed"].values())), f"{system['seconds_per_item']:.1f}"
        systems.append([name, f"{system['correct']}/{system['total']}", accuracy, failed, cost, seconds])
    pairs = [["fusion against", "wins-ties-losses", "points (95%)", "p", "Holm", "verdict"]]
    for name, pair in report["comparisons"].items():
        gain = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * share for share in (pair["gain"], *pair["interval"])))
        tally = "{wins}-{ties}-{losses}".format_map(pair)
        pairs.append([name, tally, gain, f"{pair['p']:.3f}", f"{pair['p_holm']:.3f}", pair["verdict"]])
    failures = [
        f"Counted as wrong for {name}: {listed(f'{count} {why}' for why, count in system['failed'].items())}."
        for name, system in report["systems"].items()
        if system["failed"]
    ]
    counts = [f"{system['fallback']} of {name}" for name, system in report["systems"].items() if system["fallback"]]
    fallbacks = [f"Replies with no ANSWER: line, read from their prose: {listed(counts)}."] if counts else []
    return [*columns(systems), "", *columns(pairs), "", *failures, *fallbacks, report["verdict"]]


def chart(report: Json) -> str:
    """Against dollars where every system's are known; else against time, which is what a local model costs."""
    systems = report["systems"]
    costs = [system["cost"] for system in systems.values()]
    priced = None not in costs and any(costs)
    spent = [system["cost" if priced else "seconds_per_item"] for system in systems.values()]
    most = max(spent) * 1.1 or 1
    points, drawn = [], Counter[tuple[float, float]]()
    for (name, system), x in zip(systems.items(), spent, strict=True):
        # A judge that is a member scores as that member does. Such points stand side by side.
        points.append({"name": one_line(name, 60), "x": x / most + 0.03 * drawn[x, system["accuracy"]], **system})
        drawn[x, system["accuracy"]] += 1
    axis = f"Dollars for {report['items']} items" if priced else "Seconds an item (costs are unknown, or zero)"
    return html.render("chart.svg", points=points, axis=axis, most=most)
