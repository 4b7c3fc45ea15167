"""Lets the metering proxy read a coding CLI's call to a provider: its model, its output limit and its cost."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from deile._contracts.provider import Billed
    from deile.hookspecs import ProviderSpec


class Tap(ABC):
    """Reads one model call as it passes through the metering proxy. Each call gets its own instance.

    A subclass must not import an SDK. Its methods may raise any exception for a body of the wrong shape.
    """

    route: ClassVar[str]
    """A pattern for the end of the URL paths that this tap reads. The match is appended to the provider's address."""

    def __init__(self, spec: ProviderSpec, path: str, body: dict[str, Any]) -> None:
        self.spec, self.path, self.body = spec, path, body

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    @abstractmethod
    def max_output(self) -> int | None:
        """The limit on output tokens that the request sets, if any."""

    def authorization(self, key: str) -> Mapping[str, str]:
        return {"authorization": f"Bearer {key}"}

    @abstractmethod
    def bounded(self, max_output: int) -> dict[str, Any]:
        """The body to send: it limits the output tokens, asks for usage, and has no option that raises the price."""

    @abstractmethod
    def read(self, event: dict[str, Any]) -> Billed | None:
        """The usage in one event of the stream, or in a whole reply. Raises `ProviderError` if it reports an error."""
