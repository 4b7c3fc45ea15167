"""Each route's score, cost and time, with 95% intervals."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean, quantiles
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from deile.internal import format_usd, to_micros
from deile_plugin_eval.attempt import AttemptResult

_Z_95 = 1.96
_BOOTSTRAP_SAMPLES = 2000

Estimate = dict[str, float]
"""A `mean`, with the `low` and `high` ends of its interval if it has one."""


def summary(route: str, results: Sequence[AttemptResult]) -> dict[str, Any]:
    outcomes = Counter(result.outcome for result in results)
    known_costs = [result.micros / 1e6 for result in results if result.micros is not None]
    return {
        "route": route,
        "tasks": len(results),
        "solved": outcomes["solved"],
        "outcomes": dict(outcomes),
        "share": _wilson_interval(outcomes["solved"], len(results)),
        "cost_usd": _bootstrap_interval(known_costs) if len(known_costs) == len(results) else None,
        "seconds": _bootstrap_interval([result.seconds for result in results]),
    }


def table(summaries: Sequence[dict[str, Any]]) -> Table:
    result = Table(
        Column("Route", no_wrap=True), "Solved", "Share", "Cost per task", "Time", "Unsolved", box=None, pad_edge=False
    )
    for row in summaries:
        result.add_row(
            Text(row["route"]),
            f"{row['solved']} of {row['tasks']}",
            _format(row["share"], "{:.0%}".format),
            _format(row["cost_usd"], lambda usd: format_usd(to_micros(usd))) if row["cost_usd"] else "unknown",
            _format(row["seconds"], "{:.0f} s".format),
            ", ".join(f"{count} {outcome}" for outcome, count in row["outcomes"].items() if outcome != "solved"),
        )
    return result


def _wilson_interval(successes: int, count: int) -> Estimate:
    centre = successes + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(successes * (count - successes) / count + _Z_95**2 / 4)
    denominator = count + _Z_95**2
    return {
        "mean": successes / count,
        "low": max(0, (centre - spread) / denominator),
        "high": min(1, (centre + spread) / denominator),
    }


def _bootstrap_interval(values: Sequence[float]) -> Estimate:
    if len(values) == 1:
        return {"mean": fmean(values)}
    generator = random.Random(0)  # Seeded, so the same results always give the same report.
    means = [fmean(generator.choices(values, k=len(values))) for _ in range(_BOOTSTRAP_SAMPLES)]
    low, *_, high = quantiles(means, n=40)  # The 2.5th and 97.5th percentiles.
    return {"mean": fmean(values), "low": low, "high": high}


def _format(estimate: Estimate, format_number: Callable[[float], str]) -> str:
    mean = format_number(estimate["mean"])
    if "low" not in estimate:
        return mean
    return f"{mean} ({format_number(estimate['low'])} to {format_number(estimate['high'])})"
