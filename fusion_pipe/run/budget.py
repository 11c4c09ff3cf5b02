"""What has been spent, and the caps on that."""

import json
import math
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from fusion_pipe.errors import OverBudget
from fusion_pipe.model import Budget, Outcome, Tokens
from fusion_pipe.util import files


class Totals(Struct):
    """`cost` and `tokens` add up what is known. The calls that they leave out are counted beside them."""

    calls: int = 0
    seconds: float = 0
    cost: float | None = None
    cost_unknown: int = 0
    tokens: Tokens | None = None
    tokens_unknown: int = 0


class Spending(Struct):
    caps: Budget
    calls: list[tuple[str, Outcome]]  # each with the name of who was called
    spans: Iterable[list[float]]  # when each command began to call and, unless it is still running, when it ended

    def totals(self) -> Totals:
        made = [call for _, call in self.calls if call.called]
        costs = [call.cost for _, call in self.calls if call.cost is not None]
        tokens = [call.tokens for _, call in self.calls if call.tokens]
        return Totals(
            calls=len(made),
            seconds=round(self._seconds(), 1),
            cost=round(sum(costs), 6) if costs else None,
            cost_unknown=sum(call.cost is None for call in made),
            tokens=Tokens(sum(t.input for t in tokens), sum(t.output for t in tokens)) if tokens else None,
            tokens_unknown=sum(call.tokens is None for call in made),
        )

    def _seconds(self) -> float:
        """The time in which at least one command was calling."""
        total = reached = 0.0
        for start, *ended in sorted(self.spans):
            end = ended[0] if ended else time.time()
            total += max(0, end - max(start, reached))
            reached = max(reached, end)
        return total

    def seconds_left(self) -> float:
        return (self.caps.seconds or math.inf) - self._seconds()

    def shortfall(self, names: list[str]) -> str | None:
        """Why calling these participants would pass a cap."""
        caps, spent = self.caps, self.totals()
        if not names:
            return None
        if caps.calls and spent.calls + len(names) > caps.calls:
            return f"this run has made {spent.calls} calls, and {len(names)} more would pass its cap of {caps.calls}"
        if self.seconds_left() < 0.1:
            return f"this run has used its {caps.seconds:g} seconds"
        last_costs = {name: call.cost for name, call in self.calls if call.cost is not None}
        known, expected = spent.cost or 0, sum(last_costs.get(name, 0) for name in names)
        if caps.dollars and (known >= caps.dollars or known + expected > caps.dollars):
            cap = money(caps.dollars)
            return f"this run has cost {money(known)}, these calls about {money(expected)} more, and its cap is {cap}"
        return None

    def require(self, names: list[str]) -> None:
        if cause := self.shortfall(names):
            raise OverBudget(cause)


def remember_costs(costs: dict[str, float | None]) -> None:
    """For `panels`. Losing this must not lose an answer."""
    known = last_costs()
    if any(known.get(name) != cost for name, cost in costs.items()):
        with suppress(OSError):
            files.write_json(files.state_dir() / "costs.json", known | costs)


def last_costs() -> dict[str, float | None]:
    try:
        return dict(json.loads((files.state_dir() / "costs.json").read_text()))
    except OSError, ValueError, TypeError:
        return {}


def money(dollars: float) -> str:
    if dollars >= 0.1 or dollars == 0:
        return f"${dollars:.2f}"
    return f"${dollars:.2g}" if dollars >= 1e-4 else "under $0.0001"


def cost_text(known: float | None, unknown: int) -> str:
    if known is None:
        return "cost unknown"
    return money(known) + (f" and {unknown} of unknown cost" if unknown else "")
