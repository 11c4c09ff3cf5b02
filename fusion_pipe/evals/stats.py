"""Statistics for right-or-wrong results on the same items."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

ALPHA = 0.05
_Z, _Z_POWER = 1.96, 0.84  # two-sided 5%; 80% power


def wilson(correct: int, total: int) -> tuple[float, float]:
    centre = (correct + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(correct * (total - correct) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0, centre - half), min(1, centre + half)


def mcnemar(wins: int, losses: int) -> float:
    """The exact two-sided p: how often a fair coin splits the decided items at least this unevenly."""
    return min(1.0, 2 * sum(_binomial(count, wins + losses, 0.5) for count in range(min(wins, losses) + 1)))


def holm(values: list[float]) -> list[float]:
    """The p-values, corrected for making that many comparisons."""
    ranked = sorted(values)
    adjusted = accumulate((min(1.0, p * (len(ranked) - rank)) for rank, p in enumerate(ranked)), max)
    return [*map(dict(zip(ranked, adjusted, strict=True)).__getitem__, values)]


def bootstrap(wins: int, losses: int, total: int) -> tuple[float, float]:
    """The paired 95% percentile interval of the gain. All resamples are weighed, so it needs no seed."""
    chances: dict[int, float] = defaultdict(float)
    for decided, chance in _likely(total, (wins + losses) / total):
        for won, given in _likely(decided, wins / (wins + losses) if wins else 0):
            chances[2 * won - decided] += chance * given
    gains = sorted(chances)
    below = [*zip(gains, accumulate(chances[gain] for gain in gains), strict=True)]
    low, high = (next(gain for gain, mass in below if mass >= edge) for edge in (ALPHA / 2, 1 - ALPHA / 2))
    return low / total, high / total


def items_needed(gain: float, differing: float) -> int:
    """To find a true gain four times in five, where the systems differ on that share of the items."""
    return math.ceil((_Z * math.sqrt(differing) + _Z_POWER * math.sqrt(differing - gain**2)) ** 2 / gain**2 + 1 / gain)


def _likely(trials: int, chance: float) -> Iterator[tuple[int, float]]:
    reach = 5 * math.sqrt(trials * chance * (1 - chance)) + 5
    for count in range(max(0, int(trials * chance - reach)), min(trials, int(trials * chance + reach)) + 1):
        yield count, _binomial(count, trials, chance)


def _binomial(count: int, trials: int, chance: float) -> float:
    if chance in (0, 1):
        return float(count == trials * chance)
    ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
    return math.exp(ways + count * math.log(chance) + (trials - count) * math.log1p(-chance))
