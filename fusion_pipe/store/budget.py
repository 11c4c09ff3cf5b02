"""What a run has spent, the caps on that, and whose quota is gone."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress

from fusion_pipe.base import files
from fusion_pipe.base.errors import FusionError
from fusion_pipe.base.files import Json
from fusion_pipe.calling.failures import REMEDIES

REMEDY = REMEDIES["budget"]


def totals(status: Json) -> Json:
    """`cost` and `tokens` add up what is known. The calls that they leave out are counted beside them."""
    calls = [call for round_ in status["rounds"].values() for call in round_["calls"] if call["participant"] != "self"]
    made = [call for call in calls if call.get("called", True)]
    costs, tokens = ([call[key] for call in calls if call[key] is not None] for key in ("cost", "tokens"))
    return {
        "calls": len(made),
        "seconds": round(_covered(status.get("spans", {}).values()), 1),
        "cost": round(sum(costs), 6) if costs else None,
        "cost_unknown": sum(call["cost"] is None for call in made),
        "tokens": {side: sum(count[side] for count in tokens) for side in ("input", "output")} if tokens else None,
        "tokens_unknown": sum(call["tokens"] is None for call in made),
    }


def _covered(spans: Iterable[list[float]]) -> float:
    """The time in which at least one command was running."""
    total = reached = 0.0
    for start, end in sorted((span[0], span[1] if len(span) > 1 else time.time()) for span in spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def seconds_left(status: Json, caps: Json) -> float:
    return float(caps.get("seconds", "inf")) - _covered(status.get("spans", {}).values())


def shortfall(status: Json, caps: Json, names: list[str]) -> str | None:
    """Why calling these participants would pass a cap."""
    spent = totals(status)
    if not names:
        return None
    if spent["calls"] + len(names) > caps["calls"]:
        return f"this run has made {spent['calls']} calls, and {len(names)} more would pass its cap of {caps['calls']}"
    if seconds_left(status, caps) < 0.1:
        return f"this run has used its {caps['seconds']:g} seconds"
    calls = (call for round_ in status["rounds"].values() for call in round_["calls"] if call["cost"] is not None)
    last = {call.get("stand_in") or call["participant"]: call["cost"] for call in calls}
    known, expected = spent["cost"] or 0, sum(last.get(name, 0) for name in names)
    if "dollars" in caps and (known >= caps["dollars"] or known + expected > caps["dollars"]):
        cap = money(caps["dollars"])
        return f"this run has cost {money(known)}, these calls about {money(expected)} more, and its cap is {cap}"
    return None


def require(status: Json, caps: Json, names: list[str]) -> None:
    if problem := shortfall(status, caps, names):
        raise FusionError(f"{problem}. {REMEDY}", reason="budget")


def remember(costs: dict[str, float | None]) -> None:
    """For `panels`. Losing this must not lose an answer."""
    known = last_seen()
    if any(known.get(name) != cost for name, cost in costs.items()):
        with suppress(OSError):
            files.write_json(files.state_dir() / "costs.json", known | costs)


def last_seen() -> dict[str, float | None]:
    try:
        return dict(json.loads((files.state_dir() / "costs.json").read_text()))
    except (OSError, ValueError, TypeError):
        return {}


def money(dollars: float) -> str:
    return (
        f"${dollars:.2f}"
        if dollars >= 0.1 or dollars == 0
        else f"${dollars:.2g}"
        if dollars >= 1e-4
        else "under $0.0001"
    )


def cost_text(known: float | None, unknown: int) -> str:
    if known is None:
        return "cost unknown"
    return money(known) + (f" and {unknown} of unknown cost" if unknown else "")
