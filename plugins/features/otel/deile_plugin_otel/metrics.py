"""The metrics, what feeds each, and their sums in this process."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from types import SimpleNamespace
from typing import Any, cast

from deile.api import Attributes

METRICS = {
    "deile.tokens.total": "Tokens sent to models and received from them",
    "deile.cost.usd.total": "What model calls have cost, in US dollars",
    "deile.errors.total": "Spans that failed",
    "deile.turn.duration_ms": "The time of a turn",
    "deile.tool.duration_ms": "The time of a tool call",
    "deile.dispatch.total": "Briefs handed to workers",
    "deile.dispatch.failed.total": "Those that ended without an answer",
    "deile.dispatch.duration_ms": "The time of a dispatch",
    "deile.dispatch.tool_burst.total": "Each full 25 tool calls of one dispatch",
    "deile.forge.pr_review.total": "Reviews of pull requests",
    "deile.git.push.total": "Pushes of a worker's commits",
}
BUCKETS_MS = (10, 50, 250, 1_000, 5_000, 15_000, 60_000, 300_000, 900_000, 1_800_000, 3_600_000)
STOPPED = ("interrupted", "Paused")
"""Ends that are nobody's error."""
_BURST, _VALUES = 25, 50

Labels = dict[str, str]
Sample = tuple[str, float, Labels]


def samples(name: str, span: Attributes, ms: float) -> Iterator[Sample]:
    error = "" if span.get("error.type") in STOPPED else str(span.get("error.type", ""))
    outcome, source = {"outcome": "failed" if error else "ok"}, "deile.tool" if name.startswith("deile.tool.") else name
    if error:
        yield "deile.errors.total", 1, {"source": source, "error": error}
    match source:
        case "deile.turn":
            yield "deile.turn.duration_ms", ms, outcome
        case "deile.tool":
            yield "deile.tool.duration_ms", ms, {"tool": name.removeprefix("deile.tool."), **outcome}
        case "deile.dispatch":
            who = {"worker": str(span["deile.worker"]), "stage": str(span["deile.stage"])}
            yield "deile.dispatch.total", 1, who
            yield "deile.dispatch.duration_ms", ms, who
            yield "deile.dispatch.tool_burst.total", int(span.get("deile.tool_calls", 0)) // _BURST, who
            yield "deile.dispatch.failed.total", bool(error), who
        case "forge.pr_review":
            yield "deile.forge.pr_review.total", 1, {"verdict": str(span.get("deile.verdict", "none"))}
        case "git.push":
            yield "deile.git.push.total", 1, outcome


@dataclass
class _Series:
    total: float = 0
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS_MS) + 1))


class Tally:
    def __init__(self) -> None:
        self._series: dict[str, dict[tuple[tuple[str, str], ...], _Series]] = defaultdict(lambda: defaultdict(_Series))
        self._seen: dict[str, set[str]] = defaultdict(set)

    def add(self, metric: str, value: float, labels: Labels) -> Labels:
        """Returns the labels as they were counted: past fifty values of one, the rest are `other`."""
        for label, word in labels.items():
            if len(self._seen[label]) < _VALUES:
                self._seen[label].add(word)
        labels = {label: word if word in self._seen[label] else "other" for label, word in labels.items()}
        series = self._series[metric][tuple(labels.items())]
        series.total += value
        series.buckets[bisect_left(BUCKETS_MS, value)] += 1
        return labels

    def total(self, metric: str, *, count: bool = False, **labels: str) -> float:
        wanted = (one for key, one in self._series[metric].items() if labels.items() <= set(key))
        return sum(sum(one.buckets) if count else one.total for one in wanted)

    def text(self, role: str, gauges: Mapping[str, float]) -> str:
        """Prometheus wants underscores, and times in seconds."""
        from prometheus_client import Metric, generate_latest

        families = []
        for metric, about in METRICS.items():
            name = metric.replace(".", "_").replace("_ms", "_seconds").removesuffix("_total")
            families.append(family := Metric(name, about, "histogram" if metric.endswith("_ms") else "counter"))
            for key, series in self._series[metric].items():
                labels = dict(key, role=role)
                if family.type == "counter":
                    family.add_sample(f"{name}_total", labels, series.total)
                    continue
                bounds = [*(str(ms / 1000) for ms in BUCKETS_MS), "+Inf"]
                for bound, count in zip(bounds, accumulate(series.buckets), strict=True):
                    family.add_sample(f"{name}_bucket", labels | {"le": bound}, count)
                family.add_sample(f"{name}_count", labels, sum(series.buckets))
                family.add_sample(f"{name}_sum", labels, series.total / 1000)
        for name, value in gauges.items():
            families.append(family := Metric(name, name.replace("_", " ").removeprefix("deile "), "gauge"))
            family.add_sample(name, {"role": role}, value)
        return generate_latest(cast(Any, SimpleNamespace(collect=lambda: families))).decode()
