"""A provider translates one request and streams one reply. It never retries, prices a call or runs a tool."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal

from deile._contracts.events import ReasoningDelta, TextDelta
from deile._contracts.messages import AssistantMessage, Message, Usage

if TYPE_CHECKING:
    from deile._settings.settings import Credentials, Settings
    from deile.hookspecs import ProviderSpec


@dataclass(frozen=True)
class ToolSchema:
    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    model: str
    """The provider's own id, without the `provider:` prefix."""
    messages: Sequence[Message]
    """Every call has one result and an id within `[A-Za-z0-9_-]{1,40}`. Only this model's replies carry `native`."""
    _: KW_ONLY
    system: str = ""
    tools: Sequence[ToolSchema] = ()
    max_output: int = 4096
    """Reasoning included. Cost caps rest on it, so it must reach the service."""
    effort: str | None = None
    """One of `Provider.efforts(model)`, or None for the model's default."""
    session: str = ""
    """Stable over a conversation, for services that take a cache key."""


@dataclass(frozen=True)
class Billed:
    """What the service has counted for this call so far. The last one wins."""

    usage: Usage
    micros: int | None = None
    """The cost in micro-dollars, where the service reports one. It wins over the catalog's price."""
    final: bool = True
    """False while the output is not yet counted."""


@dataclass(frozen=True)
class Reply:
    """The end of a stream. A stream that ends without one was cut, and nothing in it is used."""

    message: AssistantMessage
    """A call's id may be empty or repeated; the core gives it a proper one."""
    stop: Literal["complete", "length", "refusal"] = "complete"


Chunk = TextDelta | ReasoningDelta | Billed | Reply


class Provider(ABC):
    def __init__(self, spec: ProviderSpec, credentials: Credentials, settings: Settings) -> None:
        self.spec = spec
        self.credentials = credentials
        self.settings = settings

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Send the request once. Any failure of the service or the connection is raised as `ProviderError`.

        An empty `ReasoningDelta` is not shown. It says that a silent model is still at work.
        """

    def efforts(self, model: str) -> Sequence[str]:
        """The levels that this model takes, out of none, minimal, low, medium, high, xhigh and max."""
        return ()

    async def close(self) -> None:  # noqa: B027
        """Release connections."""
