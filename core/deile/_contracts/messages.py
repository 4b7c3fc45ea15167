"""A conversation, in the one form that every provider translates from and to."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text exactly as the model wrote it, which may be malformed."""


@dataclass(frozen=True)
class Native:
    """A reply's opaque reasoning state. It is sent back only to the model that produced it."""

    api: str
    data: Any
    """The state itself, as any value that can be stored as JSON."""


@dataclass(frozen=True)
class UserMessage:
    text: str
    images: tuple[Image, ...] = ()
    role: Literal["user"] = field(default="user", kw_only=True)


@dataclass(frozen=True)
class AssistantMessage:
    text: str
    calls: tuple[ToolCall, ...] = ()
    native: Native | None = None
    model: str = field(default="", kw_only=True)
    """`provider:model`, filled in by the core."""
    role: Literal["assistant"] = field(default="assistant", kw_only=True)


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    name: str
    text: str
    ok: bool = True
    role: Literal["tool"] = field(default="tool", kw_only=True)


Message = UserMessage | AssistantMessage | ToolResult


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    """All of the input, including what was read from the cache or written to it."""
    output_tokens: int = 0
    """All of the output, including reasoning."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )
