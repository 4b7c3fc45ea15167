"""The metrics in Prometheus's text format, where names have underscores and durations are in seconds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from deile_plugin_otel.metrics import BUCKETS_MS, METRICS, Series

_BUCKET_BOUNDS = [*(str(ms / 1000) for ms in BUCKETS_MS), "+Inf"]


def render(series_by_metric: Mapping[str, Sequence[Series]], gauges: Mapping[str, float], role: str) -> str:
    registry = CollectorRegistry()
    registry.register(_ProcessCollector(series_by_metric, gauges, role))
    return generate_latest(registry).decode()


@dataclass(eq=False)
class _ProcessCollector(Collector):
    series_by_metric: Mapping[str, Sequence[Series]]
    gauges: Mapping[str, float]
    role: str

    def collect(self) -> Iterator[Metric]:
        for metric, all_series in self.series_by_metric.items():
            name = metric.replace(".", "_").replace("_ms", "_seconds")
            # Every series of a metric has the same label names.
            label_names = [*all_series[0].labels, "role"] if all_series else []
            if metric.endswith("_ms"):
                histogram = HistogramMetricFamily(name, METRICS[metric], labels=label_names)
                for series in all_series:
                    buckets = list(zip(_BUCKET_BOUNDS, accumulate(series.bucket_counts), strict=True))
                    histogram.add_metric([*series.labels.values(), self.role], buckets, series.total / 1000)
                yield histogram
            else:
                counter = CounterMetricFamily(name, METRICS[metric], labels=label_names)
                for series in all_series:
                    counter.add_metric([*series.labels.values(), self.role], series.total)
                yield counter
        for name, value in self.gauges.items():
            gauge = GaugeMetricFamily(name, name.removeprefix("deile_").replace("_", " "), labels=["role"])
            gauge.add_metric([self.role], value)
            yield gauge
