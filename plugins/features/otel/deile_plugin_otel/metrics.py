"""The metrics: their names, which spans feed them, and their totals in this process."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from deile.internal import Attributes

METRICS = {
    "deile.tokens.total": "Tokens sent to models and received from them",
    "deile.cost.usd.total": "The cost of model calls, in US dollars",
    "deile.errors.total": "Spans that failed",
    "deile.turn.duration_ms": "The duration of a turn",
    "deile.tool.duration_ms": "The duration of a tool call",
    "deile.dispatch.total": "Tasks dispatched to workers",
    "deile.dispatch.failed.total": "Dispatches that ended without an answer",
    "deile.dispatch.duration_ms": "The duration of a dispatch",
    "deile.dispatch.tool_burst.total": "Goes up by one for every 25 tool calls in a single dispatch",
    "deile.forge.pr_review.total": "Reviews of pull requests",
    "deile.git.push.total": "Pushes of a worker's commits",
}
"""Each metric's description. A name that ends in `_ms` is a histogram, and the others are counters."""
BUCKETS_MS = (10, 50, 250, 1_000, 5_000, 15_000, 60_000, 300_000, 900_000, 1_800_000, 3_600_000)
_DELIBERATE_STOPS = ("interrupted", "Paused")
_TOOL_CALLS_PER_BURST = 25
_MAX_VALUES_PER_LABEL = 50

Labels = dict[str, str]
Sample = tuple[str, float, Labels]
"""A metric's name, a value to add, and its labels."""


def error_type(span: Attributes) -> str | None:
    """The kind of error that ended a span. An interruption or a pause is not an error."""
    error = span.get("error.type")
    return None if error is None or error in _DELIBERATE_STOPS else str(error)


def samples_of(span_name: str, span: Attributes, duration_ms: float) -> Iterator[Sample]:
    """The metric samples that a finished span adds."""
    error = error_type(span)
    outcome = {"outcome": "failed" if error else "ok"}
    source = "deile.tool" if span_name.startswith("deile.tool.") else span_name
    if error:
        yield "deile.errors.total", 1, {"source": source, "error": error}
    match source:
        case "deile.turn":
            yield "deile.turn.duration_ms", duration_ms, outcome
        case "deile.tool":
            yield "deile.tool.duration_ms", duration_ms, {"tool": span_name.removeprefix("deile.tool."), **outcome}
        case "deile.dispatch":
            labels = {"worker": str(span["deile.worker"]), "stage": str(span["deile.stage"])}
            bursts = int(span.get("deile.tool_calls", 0)) // _TOOL_CALLS_PER_BURST
            yield "deile.dispatch.total", 1, labels
            yield "deile.dispatch.duration_ms", duration_ms, labels
            yield "deile.dispatch.tool_burst.total", bursts, labels
            yield "deile.dispatch.failed.total", 1 if error else 0, labels
        case "forge.pr_review":
            yield "deile.forge.pr_review.total", 1, {"verdict": str(span.get("deile.verdict", "none"))}
        case "git.push":
            yield "deile.git.push.total", 1, outcome


@dataclass
class Series:
    """The values of one metric under one set of labels."""

    labels: Labels
    total: float = 0
    bucket_counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS_MS) + 1))


class MetricTotals:
    """The totals of this process's metrics.

    They are kept in plain Python, so that a process which nobody scrapes never imports prometheus_client.
    """

    def __init__(self) -> None:
        self._series: dict[str, dict[tuple[tuple[str, str], ...], Series]] = defaultdict(dict)
        self._label_values: dict[str, set[str]] = defaultdict(set)

    def add(self, metric: str, value: float, labels: Labels) -> Labels:
        """Add a value, and return its labels as counted: once a label has fifty values, new ones become `other`."""
        labels = {name: self._limit_values(name, label_value) for name, label_value in labels.items()}
        series = self._series[metric].setdefault(tuple(labels.items()), Series(labels))
        series.total += value
        series.bucket_counts[bisect_left(BUCKETS_MS, value)] += 1
        return labels

    def total(self, metric: str, **labels: str) -> float:
        """The sum of a metric's values that have these labels."""
        return sum(series.total for series in self._series[metric].values() if labels.items() <= series.labels.items())

    def count(self, metric: str) -> int:
        """How many values a metric has received."""
        return sum(sum(series.bucket_counts) for series in self._series[metric].values())

    def prometheus_text(self, role: str, gauges: Mapping[str, float]) -> str:
        from deile_plugin_otel.prometheus import render

        return render({metric: list(self._series[metric].values()) for metric in METRICS}, gauges, role)

    def _limit_values(self, label: str, value: str) -> str:
        known_values = self._label_values[label]
        if len(known_values) < _MAX_VALUES_PER_LABEL:
            known_values.add(value)
        return value if value in known_values else "other"
