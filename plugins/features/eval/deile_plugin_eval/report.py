"""Each route's score, cost and time, with 95% intervals."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean, quantiles
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from deile.api import format_usd, to_micros
from deile_plugin_eval.attempt import Result

_Z, _SAMPLES = 1.96, 2000


def summary(route: str, results: Sequence[Result]) -> dict[str, Any]:
    outcomes, costs = Counter(one.outcome for one in results), [one.micros for one in results]
    return {
        "route": route,
        "tasks": len(results),
        "solved": outcomes["solved"],
        "outcomes": dict(outcomes),
        "share": _wilson(outcomes["solved"], len(results)),
        "cost_usd": None if None in costs else _bootstrap([(micros or 0) / 1e6 for micros in costs]),
        "seconds": _bootstrap([one.seconds for one in results]),
    }


def table(rows: Sequence[dict[str, Any]]) -> Table:
    shown = Table(
        Column("Route", no_wrap=True), "Solved", "Share", "Cost of a task", "Time", "Others", box=None, pad_edge=False
    )
    for row in rows:
        shown.add_row(
            Text(row["route"]),
            f"{row['solved']} of {row['tasks']}",
            _worded(row["share"], "{:.0%}".format),
            _worded(row["cost_usd"], lambda usd: format_usd(to_micros(usd))) if row["cost_usd"] else "unknown",
            _worded(row["seconds"], "{:.0f} s".format),
            ", ".join(f"{count} {outcome}" for outcome, count in row["outcomes"].items() if outcome != "solved"),
        )
    return shown


def _wilson(hits: int, count: int) -> dict[str, float]:
    middle, spread = hits + _Z**2 / 2, _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
    low, high = ((middle + sign * spread) / (count + _Z**2) for sign in (-1, 1))
    return {"mean": hits / count, "low": max(0, low), "high": min(1, high)}


def _bootstrap(values: Sequence[float]) -> dict[str, float]:
    """Seeded, so the same results read the same. One value has no interval."""
    chance = random.Random(0)
    low, *_, high = quantiles((fmean(chance.choices(values, k=len(values))) for _ in range(_SAMPLES)), n=40)
    return {"mean": fmean(values)} | ({"low": low, "high": high} if len(values) > 1 else {})


def _worded(figure: dict[str, float], form: Callable[[float], str]) -> str:
    return form(figure["mean"]) + (f" ({form(figure['low'])} to {form(figure['high'])})" if "low" in figure else "")
