"""What the server needs of a wire protocol."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from deile._contracts.messages import Usage
from deile.testing._script import Fail, Say

Json = dict[str, Any]


class Rejected(Exception):
    """The real service would answer 400."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Rejected(complaint)


@dataclass(frozen=True)
class Asked:
    model: str
    prompt: str
    """The user's latest message."""
    results: tuple[str, ...]
    """The text of every tool result in the conversation."""
    max_output: int | None
    images: int = 0
    effort: str | None = None


class Wire(ABC):
    """One instance serves one server, so it can remember the state that it handed out."""

    content_type = "text/event-stream"

    @abstractmethod
    def serves(self, path: str) -> bool: ...

    @abstractmethod
    def read(self, path: str, body: Json) -> Asked:
        """Raise `Rejected` for a request that the real service would refuse."""

    @abstractmethod
    def stream(self, say: Say, body: Json, usage: Usage, number: int) -> tuple[list[bytes], list[bytes]]:
        """A reply's events in two halves. The first stops inside the last call's arguments, or inside the text."""

    @abstractmethod
    def error(self, fail: Fail) -> Json: ...

    @abstractmethod
    def error_event(self) -> bytes:
        """An overloaded service, inside a 200."""


def sse(data: Json, event: str | None = None) -> bytes:
    return ((f"event: {event}\n" if event else "") + f"data: {json.dumps(data)}\n\n").encode()


def pieces(text: str) -> Iterator[str]:
    """The text in two fragments, as a stream would bring it."""
    middle = len(text) // 2
    yield from filter(None, (text[:middle], text[middle:]))
