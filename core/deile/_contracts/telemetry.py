"""Traces and metrics, as the core reports them."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

from deile._contracts.capabilities import Capability
from deile._contracts.messages import Usage

Attributes = dict[str, str | int | float | bool]
Role = Literal["cli", "pipeline", "worker", "other"]


class Telemetry(Capability):
    """`App.telemetry`, of which a process has one. This base class does nothing; a plugin provides a subclass."""

    def span(
        self, name: str, attributes: Attributes | None = None, *, parent: str | None = None
    ) -> AbstractContextManager[Attributes]:
        """Time a piece of work. The block may add attributes, but never text from a user or a model.

        `parent` is another process's `traceparent`. The attribute `error.type` marks a failure.
        """
        return nullcontext({})

    def traceparent(self) -> str | None:
        """The current span in W3C's form, if traces are being sent."""
        return None

    def charged(self, provider: str, model: str, usage: Usage, micros: int | None) -> None:
        """Called when a cost is recorded."""

    async def announce(self, role: Role) -> None:
        """List this process in `deile ps` from now on. Only the first call sets the role."""

    def metrics(self, gauges: Mapping[str, float] | None = None) -> str:
        """This process's metrics and the given gauges, in the Prometheus text format."""
        return ""

    async def close(self) -> None:
        """Called when the process ends."""
