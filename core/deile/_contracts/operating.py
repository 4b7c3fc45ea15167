"""Capabilities for those who operate DEILE: telemetry, alarms, and reaching a person."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from deile._contracts.capabilities import Capability
from deile._contracts.messages import Usage

if TYPE_CHECKING:
    from starlette.routing import BaseRoute

Attributes = dict[str, str | int | float | bool]
Role = Literal["cli", "pipeline", "worker", "other"]


class Telemetry(Capability):
    """`App.telemetry`, of which a process has one. This one does nothing, and a plugin's subclass takes its place."""

    def span(
        self, name: str, attributes: Attributes | None = None, *, parent: str | None = None
    ) -> AbstractContextManager[Attributes]:
        """Time a piece of work. Add to the attributes as it goes, but never words from a user or a model.

        `parent` is another process's `traceparent`. The attribute `error.type` marks a failure.
        """
        return nullcontext({})

    def traceparent(self) -> str | None:
        """The current span in W3C's form, if traces are being sent."""
        return None

    def charged(self, provider: str, model: str, usage: Usage, micros: int | None) -> None:
        """A cost has been booked."""

    async def announce(self, role: Role) -> None:
        """Be among the running processes from now on. The first role holds."""

    def metrics(self, gauges: Mapping[str, float] | None = None) -> str:
        """This process's, and these gauges, in Prometheus's text form."""
        return ""

    async def close(self) -> None:
        """The process is ending."""


class Companion(Capability):
    """It lives in the pipeline's daemon."""

    def routes(self) -> Sequence[BaseRoute]:
        """More routes behind its tokens."""
        return ()

    async def tick(self) -> None:
        """Called every few seconds. A failure is reported, and it is called again."""


@dataclass(frozen=True)
class Alarm:
    fingerprint: str
    """The same for as long as the trouble is."""
    priority: Literal[0, 1, 2]
    """0 is the most urgent."""
    text: str
    """What is wrong, and what to do."""
    quiet_s: float | None = None
    """The time between two notices of it, if not that of its priority."""


class Watcher(Capability, ABC):
    @abstractmethod
    async def look(self) -> Sequence[Alarm]:
        """What is wrong now. The monitor calls it at each tick, so it must cost nothing while all is well."""


@dataclass(frozen=True)
class Ask:
    """Something that only a person can decide."""

    id: str
    """One word. It changes whenever the same answer would mean something else."""
    kind: str
    title: str
    text: str
    _: KW_ONLY
    since: datetime
    options: tuple[str, ...] = ()
    recommended: str = ""
    urgent: bool = False


@dataclass(frozen=True)
class Decision:
    """Something that was done unasked."""

    at: datetime
    text: str
    remedy: str
    """How to change it."""


class Asker(Capability, ABC):
    """A source of the inbox."""

    @abstractmethod
    async def asks(self) -> Sequence[Ask]: ...

    @abstractmethod
    async def answer(self, ask: Ask, text: str) -> str:
        """Act on a person's answer, which is one of the options or their own words. Returns what comes of it."""

    async def decisions(self, since: datetime) -> Sequence[Decision]:
        return ()


class Notifier(Capability, ABC):
    @property
    @abstractmethod
    def ready(self) -> bool:
        """Whether it is set up."""

    @abstractmethod
    async def send(self, text: str) -> None:
        """Plain text, which must mention nobody."""
