"""Passes each span and charge to the metric totals, the process's state file, the log, and the OTLP exporter."""

import asyncio
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from deile.api import App, DeileError, Usage
from deile.internal import Attributes, Role, Telemetry
from deile_plugin_otel import DISABLED, ENDPOINT, LOG_BACKUPS, LOG_LEVEL, LOG_MAX_MB, LOG_TO_FILE
from deile_plugin_otel.metrics import MetricTotals, Sample, error_type, samples_of
from deile_plugin_otel.processes import ThisProcess
from deile_support.logs import append_line

if TYPE_CHECKING:
    from deile_plugin_otel.otlp import Exporter

_current_span: ContextVar[Attributes | None] = ContextVar("span", default=None)


class Recorder(Telemetry):
    def __init__(self, app: App) -> None:
        super().__init__(app)
        self._totals = MetricTotals()
        self._log_file = app.home / "logs" / "deile.jsonl"
        self._process = ThisProcess(app.active_project, self._totals)
        self._exporter: Exporter | None = None
        variables = app.settings.variables("OTEL_EXPORTER_OTLP_")
        has_endpoint = app.settings[ENDPOINT] or "TRACES_ENDPOINT" in variables or "METRICS_ENDPOINT" in variables
        if has_endpoint and not app.settings[DISABLED]:
            from deile_plugin_otel import otlp

            try:
                self._exporter = otlp.Exporter(app.settings)
            except (DeileError, ValueError) as error:
                app.out.warn(f"Telemetry will not be sent. {error}")

    @contextmanager
    def span(
        self, name: str, attributes: Attributes | None = None, *, parent: str | None = None
    ) -> Iterator[Attributes]:
        span = dict(attributes or {})
        started = time.monotonic()
        token = _current_span.set(span)
        exported_span = self._exporter.span(name, span, parent) if self._exporter else nullcontext()
        with exported_span, self._process.track_action(name, span):
            try:
                yield span
            except BaseException as error:  # Only the error's type is recorded, because its text can quote a prompt.
                kind = "interrupted" if isinstance(error, asyncio.CancelledError) else type(error).__name__
                span["error.type"] = str(getattr(error, "failure", kind))
                raise
            finally:
                _current_span.reset(token)
                span.update(self.app.redact.within(span))
                duration_ms = (time.monotonic() - started) * 1000
                self._record_samples(*samples_of(name, span, duration_ms))
                self._log_span(name, span, duration_ms)

    def traceparent(self) -> str | None:
        return self._exporter.traceparent() if self._exporter else None

    def charged(self, provider: str, model: str, usage: Usage, micros: int | None) -> None:
        labels = self.app.redact.within({"provider": provider, "model": model})
        usd = (micros or 0) / 1_000_000
        self._record_samples(
            ("deile.tokens.total", usage.input_tokens, labels | {"direction": "in"}),
            ("deile.tokens.total", usage.output_tokens, labels | {"direction": "out"}),
            ("deile.cost.usd.total", usd, labels),
        )
        span = _current_span.get()
        if span is not None:
            _add_to_attribute(span, "gen_ai.usage.input_tokens", usage.input_tokens)
            _add_to_attribute(span, "gen_ai.usage.output_tokens", usage.output_tokens)
            _add_to_attribute(span, "deile.cost_usd", usd)

    async def announce(self, role: Role) -> None:
        try:
            await self._process.start(role)
        except OSError as error:
            self.app.out.warn(f"`deile ps` will not show this process: {error}.")

    def metrics(self, gauges: Mapping[str, float] | None = None) -> str:
        return self._totals.prometheus_text(self._process.role, gauges or {})

    async def close(self) -> None:
        await self._process.stop()
        if self._exporter:
            self._exporter.close()

    def _record_samples(self, *samples: Sample) -> None:
        for metric, value, labels in samples:
            counted_labels = self._totals.add(metric, value, labels)
            if self._exporter:
                self._exporter.record(metric, float(value), counted_labels | {"role": self._process.role})

    def _log_span(self, name: str, span: Attributes, duration_ms: float) -> None:
        settings = self.app.settings
        failed = error_type(span) is not None
        logs_successes = settings[LOG_LEVEL] in ("debug", "info")
        if not settings[LOG_TO_FILE] or not (failed or logs_successes):
            return
        trace_id = span_id = None
        if traceparent := self.traceparent():
            _, trace_id, span_id, _ = traceparent.split("-")
        entry = {
            "at": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "level": "error" if failed else "info",
            "span": name,
            "ms": round(duration_ms, 1),
            "pid": os.getpid(),
            "trace_id": trace_id,
            "span_id": span_id,
            **span,
        }
        max_bytes = int(settings[LOG_MAX_MB] * 1_000_000)
        try:
            self._log_file.parent.mkdir(exist_ok=True)
            append_line(self._log_file, json.dumps(entry), largest=max_bytes, keep=settings[LOG_BACKUPS])
        except OSError as error:
            self.app.out.warn(f"The log cannot be written: {error}.")


def _add_to_attribute(span: Attributes, key: str, amount: float) -> None:
    current = span.get(key)
    span[key] = current + amount if isinstance(current, int | float) else amount
