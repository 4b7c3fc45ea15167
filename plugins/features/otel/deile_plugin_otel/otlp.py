"""Sending traces and metrics with the OpenTelemetry SDK. It uses background threads, so a turn never waits for it."""

import logging
import pkgutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricsData, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.re import parse_env_headers

from deile.api import Settings, UsageError
from deile.internal import Attributes
from deile_plugin_otel import ENDPOINT, FLUSH_TIMEOUT, INSECURE, PROTOCOL, SAMPLE_RATIO, SEMCONV, SERVICE_NAME
from deile_plugin_otel.metrics import BUCKETS_MS, METRICS, Labels, error_type

_PROPAGATOR = TraceContextTextMapPropagator()
_EXPORTER_CLASSES = {"traces": "trace_exporter:OTLPSpanExporter", "metrics": "metric_exporter:OTLPMetricExporter"}
_GRPC_PORT = 4317
_POLL_S = 0.01
_TIME_TO_SEND_S = 0.05


class _Failures(logging.Handler):
    """The SDK reports a failed export only in its log, which it would otherwise print into the conversation."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.latest = dict.fromkeys(_EXPORTER_CLASSES, 0.0)
        """When an export of each signal last failed. A collector may take one signal and refuse the other."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("opentelemetry.exporter"):
            text = f"{record.name} {record.getMessage()}"
            self.latest["metrics" if "metric" in text else "traces"] = time.monotonic()


class Exporter:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._failures = _Failures()
        logging.getLogger("opentelemetry").addHandler(self._failures)
        resource = Resource.create({"service.name": settings[SERVICE_NAME], "service.version": version("deile")})
        span_exporter = _make_sdk_exporter(settings, "traces")
        metric_exporter = _make_sdk_exporter(settings, "metrics")

        # An empty export shows, while the command works, whether the collector answers at all.
        self._started = time.monotonic()
        if span_exporter:
            self._probe = _in_background(lambda: span_exporter.export([]))
        else:
            self._probe = _in_background(lambda: metric_exporter and metric_exporter.export(MetricsData([])))

        sampler = None  # The SDK then follows OTEL_TRACES_SAMPLER.
        if settings.source(SAMPLE_RATIO.key):
            sampler = sampling.ParentBasedTraceIdRatio(min(1, settings[SAMPLE_RATIO]))
        self._tracer_provider = TracerProvider(sampler, resource, shutdown_on_exit=False)
        if span_exporter:
            self._tracer_provider.add_span_processor(BatchSpanProcessor(span_exporter))
        self._tracer = self._tracer_provider.get_tracer("deile")

        readers = [PeriodicExportingMetricReader(metric_exporter)] if metric_exporter else []
        self._meter_provider = MeterProvider(readers, resource, shutdown_on_exit=False)
        meter = self._meter_provider.get_meter("deile")
        self._recorders: dict[str, Callable[[float, Labels], None]] = {}
        for name, description in METRICS.items():
            if name.endswith("_ms"):
                histogram = meter.create_histogram(
                    name, "ms", description, explicit_bucket_boundaries_advisory=BUCKETS_MS
                )
                self._recorders[name] = histogram.record
            else:
                self._recorders[name] = meter.create_counter(name, description=description).add

    @contextmanager
    def span(self, name: str, attributes: Attributes, parent: str | None) -> Iterator[None]:
        """Export a span for the block. `attributes` is read at the end, so the caller can still add to it."""
        context = _PROPAGATOR.extract({"traceparent": parent}) if parent else None
        # Exceptions are not recorded, because their text can quote a prompt.
        with self._tracer.start_as_current_span(
            name, context, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield
            finally:
                omitted = () if self._settings[SEMCONV] else ("vcs.", "gen_ai.")
                span.set_attributes({key: value for key, value in attributes.items() if not key.startswith(omitted)})
                if error_type(attributes) is not None:
                    span.set_status(trace.StatusCode.ERROR)

    def traceparent(self) -> str | None:
        carrier: dict[str, str] = {}
        _PROPAGATOR.inject(carrier)
        return carrier.get("traceparent")

    def record(self, metric: str, value: float, labels: Labels) -> None:
        self._recorders[metric](value, labels)

    def close(self) -> None:
        """Flush what is pending. Wait until an export fails, or the collector has been silent for too long."""
        now = time.monotonic()
        failed_at = self._failures.latest
        is_down = self._probe.is_alive() and any(failed_at.values())
        flushes = {
            "traces": _in_background(self._tracer_provider.shutdown),
            "metrics": _in_background(self._meter_provider.shutdown),
        }
        if is_down:
            return
        for signal, thread in flushes.items():
            while thread.is_alive() and time.monotonic() < self._deadline(now) and failed_at[signal] <= now:
                thread.join(_POLL_S)

    def _deadline(self, closed_at: float) -> float:
        """A collector that has answered gets all of `otlp.flush_s`. Its first answer must come in half of that."""
        timeout = self._settings[FLUSH_TIMEOUT]
        if not self._probe.is_alive():
            return closed_at + timeout
        # A collector that is only slow to answer still receives what was written to its connection.
        return max(self._started + timeout / 2, closed_at + min(timeout, _TIME_TO_SEND_S))


def _in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _make_sdk_exporter(settings: Settings, signal: str) -> Any:
    """The SDK's exporter for the signal `traces` or `metrics`. None if that signal is not to be sent."""
    standard_variables = settings.variables("OTEL_EXPORTER_OTLP_")
    prefix = signal.upper()
    signal_endpoint = standard_variables.get(f"{prefix}_ENDPOINT", "").strip()
    url = signal_endpoint or settings[ENDPOINT]
    if not url or settings.variables("OTEL_").get(f"{prefix}_EXPORTER") == "none":
        return None
    if "://" not in url:
        scheme = "http" if settings[INSECURE] else "https"
        url = f"{scheme}://{url}"

    protocol = standard_variables.get(f"{prefix}_PROTOCOL", settings[PROTOCOL])
    uses_grpc = protocol == "grpc" or (protocol == "auto" and urlsplit(url).port == _GRPC_PORT)
    if not uses_grpc and not signal_endpoint and not url.endswith(f"/v1/{signal}"):
        url = f"{url.rstrip('/').removesuffix('/v1/traces')}/v1/{signal}"

    standard_headers = standard_variables.get(f"{prefix}_HEADERS", standard_variables.get("HEADERS", ""))
    headers = settings.variables("DEILE_OTLP_").get("HEADERS") or standard_headers
    package = "grpc" if uses_grpc else "http"
    try:
        exporter_class = pkgutil.resolve_name(
            f"opentelemetry.exporter.otlp.proto.{package}.{_EXPORTER_CLASSES[signal]}"
        )
    except ImportError:
        raise UsageError(
            "To use gRPC, install opentelemetry-exporter-otlp-proto-grpc in DEILE's environment."
            " Or use the collector's HTTP port, which is usually 4318."
        ) from None
    return exporter_class(endpoint=url, headers=dict(parse_env_headers(headers, liberal=True)))
