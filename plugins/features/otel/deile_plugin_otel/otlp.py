"""The OpenTelemetry SDK's side. It sends from threads of its own, so a dead collector holds up no turn."""

import logging
import pkgutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.re import parse_env_headers

from deile.api import App, Attributes, Settings, UsageError
from deile_plugin_otel import ENDPOINT, FLUSH, INSECURE, PROTOCOL, SAMPLE, SEMCONV, SERVICE
from deile_plugin_otel.metrics import BUCKETS_MS, METRICS, STOPPED, Labels

_W3C = TraceContextTextMapPropagator()
_CLASSES = {"traces": "trace_exporter:OTLPSpanExporter", "metrics": "metric_exporter:OTLPMetricExporter"}

logging.getLogger("opentelemetry").addHandler(logging.NullHandler())  # Or each retry would land in the conversation.


class Exporter:
    def __init__(self, app: App) -> None:
        settings = self._settings = app.settings
        resource = Resource.create({"service.name": settings[SERVICE], "service.version": version("deile")})
        sampler = sampling.ParentBasedTraceIdRatio(min(1, settings[SAMPLE])) if settings.source(SAMPLE.key) else None
        spans, metrics = (_sender(settings, signal) for signal in _CLASSES)
        self._traces = TracerProvider(sampler, resource, shutdown_on_exit=False)
        if spans:
            self._traces.add_span_processor(BatchSpanProcessor(spans))
        readers = [PeriodicExportingMetricReader(metrics)] if metrics else []
        self._metrics = MeterProvider(readers, resource, shutdown_on_exit=False)
        self._tracer, meter = self._traces.get_tracer("deile"), self._metrics.get_meter("deile")
        self._instruments = {
            name: meter.create_histogram(name, "ms", about, explicit_bucket_boundaries_advisory=BUCKETS_MS).record
            if name.endswith("_ms")
            else meter.create_counter(name, description=about).add
            for name, about in METRICS.items()
        }

    @contextmanager
    def span(self, name: str, attributes: Attributes, parent: str | None) -> Iterator[None]:
        """The attributes are read when it ends."""
        context = _W3C.extract({"traceparent": parent}) if parent else None
        silent: dict[str, Any] = {"record_exception": False, "set_status_on_exception": False}
        with self._tracer.start_as_current_span(name, context, **silent) as span:
            try:
                yield
            finally:
                left_out = () if self._settings[SEMCONV] else ("vcs.", "gen_ai.")
                span.set_attributes({key: value for key, value in attributes.items() if not key.startswith(left_out)})
                if attributes.get("error.type", STOPPED[0]) not in STOPPED:
                    span.set_status(trace.StatusCode.ERROR)

    def traceparent(self) -> str | None:
        _W3C.inject(carrier := dict[str, str]())
        return carrier.get("traceparent")

    def record(self, metric: str, value: float, labels: Labels) -> None:
        self._instruments[metric](value, labels)

    def close(self) -> None:
        deadline = time.monotonic() + self._settings[FLUSH]
        threads = [threading.Thread(target=one.shutdown, daemon=True) for one in (self._traces, self._metrics)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


def _sender(settings: Settings, signal: str) -> Any:
    standard, name = settings.variables("OTEL_EXPORTER_OTLP_"), signal.upper()
    own = standard.get(f"{name}_ENDPOINT", "").strip()
    if not (url := own or settings[ENDPOINT]) or settings.variables("OTEL_").get(f"{name}_EXPORTER") == "none":
        return None
    url = url if "://" in url else f"{'http' if settings[INSECURE] else 'https'}://{url}"
    protocol = standard.get(f"{name}_PROTOCOL", settings[PROTOCOL])
    kind = "grpc" if protocol == "grpc" or (protocol == "auto" and urlsplit(url).port == 4317) else "http"
    if kind == "http" and not (own or url.endswith(f"/v1/{signal}")):
        url = f"{url.rstrip('/').removesuffix('/v1/traces')}/v1/{signal}"
    given = settings.variables("DEILE_OTLP_").get("HEADERS") or standard.get(f"{name}_HEADERS", standard.get("HEADERS"))
    try:
        make = pkgutil.resolve_name(f"opentelemetry.exporter.otlp.proto.{kind}.{_CLASSES[signal]}")
    except ImportError:
        raise UsageError(
            "For gRPC, install opentelemetry-exporter-otlp-proto-grpc beside DEILE. Or name the collector's HTTP port,"
            " which is usually 4318."
        ) from None
    return make(endpoint=url, headers=dict(parse_env_headers(given or "", liberal=True)))
