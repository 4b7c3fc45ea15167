"""Lets the metering proxy read a coding CLI's call to a provider: its model, its output limit and its cost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from deile._contracts.provider import Billed
    from deile.hookspecs import ProviderSpec


class Tap(ABC):
    """One instance for each call. It imports no SDK. A body of the wrong shape may raise anything."""

    route: ClassVar[str]
    """A pattern for the end of the paths that it serves. What it matches is added to the provider's address."""

    def __init__(self, spec: ProviderSpec, path: str, body: dict[str, Any]) -> None:
        self.spec, self.path, self.body = spec, path, body

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    @abstractmethod
    def max_output(self) -> int | None:
        """What the request asks for."""

    def authorization(self, key: str) -> Mapping[str, str]:
        return {"authorization": f"Bearer {key}"}

    @abstractmethod
    def bounded(self, max_output: int) -> dict[str, Any]:
        """The body to send: with this bound, with usage asked for, and without options that would raise the price."""

    @abstractmethod
    def read(self, event: dict[str, Any]) -> Billed | None:
        """From an event of the stream, or from a whole reply. An error inside it is raised as `ProviderError`."""
