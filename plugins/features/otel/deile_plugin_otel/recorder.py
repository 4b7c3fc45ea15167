"""Each span and each charge goes to the sums, the process's state, the log and, if it is set up, the collector."""

import asyncio
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from deile.api import App, Attributes, DeileError, Role, Telemetry, Usage, append_line
from deile_plugin_otel import ENDPOINT, LEVEL, LOG, LOG_MB, LOGS_KEPT, OFF
from deile_plugin_otel.instance import Instance
from deile_plugin_otel.metrics import STOPPED, Sample, Tally, samples

if TYPE_CHECKING:
    from deile_plugin_otel.otlp import Exporter

_current: ContextVar[Attributes | None] = ContextVar("span", default=None)


class Recorder(Telemetry):
    def __init__(self, app: App) -> None:
        super().__init__(app)
        self._tally, self._log = Tally(), app.home / "logs" / "deile.jsonl"
        self._instance = Instance(app, self._tally)
        self._exporter: Exporter | None = None
        own = app.settings.variables("OTEL_EXPORTER_OTLP_").keys() & {"TRACES_ENDPOINT", "METRICS_ENDPOINT"}
        if (app.settings[ENDPOINT] or own) and not app.settings[OFF]:
            from deile_plugin_otel import otlp

            try:
                self._exporter = otlp.Exporter(app)
            except (DeileError, ValueError) as error:
                app.out.warn(f"No telemetry is sent. {error}")

    @contextmanager
    def span(
        self, name: str, attributes: Attributes | None = None, *, parent: str | None = None
    ) -> Iterator[Attributes]:
        span, began = dict(attributes or {}), time.monotonic()
        token = _current.set(span)
        with (
            self._exporter.span(name, span, parent) if self._exporter else nullcontext(),
            self._instance.doing(name, span),
        ):
            try:
                yield span
            except BaseException as error:  # Only its kind is told, for its text can quote a prompt.
                kind = "interrupted" if isinstance(error, asyncio.CancelledError) else type(error).__name__
                span["error.type"] = str(getattr(error, "failure", kind))
                raise
            finally:
                _current.reset(token)
                span |= self.app.redact.within(span)
                self._count(*samples(name, span, ms := (time.monotonic() - began) * 1000))
                self._write(name, span, ms)

    def traceparent(self) -> str | None:
        return self._exporter.traceparent() if self._exporter else None

    def charged(self, provider: str, model: str, usage: Usage, micros: int | None) -> None:
        who, usd = self.app.redact.within({"provider": provider, "model": model}), (micros or 0) / 1_000_000
        self._count(
            ("deile.tokens.total", usage.input_tokens, who | {"direction": "in"}),
            ("deile.tokens.total", usage.output_tokens, who | {"direction": "out"}),
            ("deile.cost.usd.total", usd, who),
        )
        if (span := _current.get()) is not None:
            used = {"gen_ai.usage.input_tokens": usage.input_tokens, "gen_ai.usage.output_tokens": usage.output_tokens}
            for key, value in (*used.items(), ("deile.cost_usd", usd)):
                span[key] = value + (known if isinstance(known := span.get(key), int | float) else 0)

    async def announce(self, role: Role) -> None:
        try:
            await self._instance.start(role)
        except OSError as error:
            self.app.out.warn(f"`deile ps` will not show this process: {error}.")

    def metrics(self, gauges: Mapping[str, float] | None = None) -> str:
        return self._tally.text(self._instance.role, gauges or {})

    async def close(self) -> None:
        await self._instance.stop()
        if self._exporter:
            self._exporter.close()

    def _count(self, *found: Sample) -> None:
        for metric, value, labels in found:
            bounded = self._tally.add(metric, value, labels)
            if self._exporter:
                self._exporter.record(metric, float(value), bounded | {"role": self._instance.role})

    def _write(self, name: str, span: Attributes, ms: float) -> None:
        settings, failed = self.app.settings, span.get("error.type", STOPPED[0]) not in STOPPED
        if not (settings[LOG] and (failed or settings[LEVEL] in ("debug", "info"))):
            return
        _, trace, own, _ = (self.traceparent() or "---").split("-")
        line = {"at": datetime.now(UTC).isoformat(timespec="milliseconds"), "level": "error" if failed else "info"}
        more = {"ms": round(ms, 1), "pid": os.getpid(), "trace_id": trace or None, "span_id": own or None}
        try:
            self._log.parent.mkdir(exist_ok=True)
            text = json.dumps({**line, "span": name, **more, **span})
            append_line(self._log, text, largest=int(settings[LOG_MB] * 1_000_000), keep=settings[LOGS_KEPT])
        except OSError as error:
            self.app.out.warn(f"The log cannot be written: {error}.")
