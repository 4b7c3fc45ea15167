"""A tool is a pydantic model: its docstring and fields are what the model sees, and an instance is one call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ConfigDict

from deile._contracts.errors import DeileError
from deile._contracts.provider import ToolSchema
from deile._contracts.schema import simplify_schema

if TYPE_CHECKING:
    from deile._app.app import App
    from deile._contracts.events import Listener
    from deile._contracts.messages import UserMessage
    from deile._system.process import Process

_T = TypeVar("_T")


class ToolError(DeileError):
    """A call failed. The model is given the text, and the turn continues."""


@dataclass(frozen=True)
class Read:
    path: Path


@dataclass(frozen=True)
class Write:
    path: Path


@dataclass(frozen=True)
class Execute:
    """One simple command. A compound command is several of these."""

    command: str
    """As it would be typed. An allow rule must match this."""
    _: KW_ONLY
    variants: tuple[str, ...] = ()
    """The same command without its variables, wrappers or directory. A deny or ask rule may match any of them."""
    harmless: bool = False
    """It only reads, and what it reads is listed in `Read` needs."""
    opaque: bool = False
    """What it will run cannot be told from its text, so no pattern can allow it."""


@dataclass(frozen=True)
class Connect:
    host: str


Need = Read | Write | Execute | Connect


class ToolContext(ABC):
    """The session in which a tool runs. The core implements it."""

    app: App
    session: str
    folder: Path
    """Where relative paths start."""
    root: Path
    """The project, or a worker's clone. Paths outside it need approval."""
    scratch: Path
    """A private temporary directory that lasts as long as the session, and is `$TMPDIR` to commands."""
    unattended: bool
    """Whether this is a pipeline worker in its clone."""
    delegated: bool = False
    """Whether this is a sub-agent of another session."""
    listener: Listener
    """Receives the session's events."""

    @property
    def read_only(self) -> bool:
        """Whether changes are forbidden. A tool checks it before a change that no `Need` describes."""
        return False

    @abstractmethod
    def path(self, text: str) -> Path:
        """The absolute path that the model means. Links are not followed."""

    @abstractmethod
    def allows(self, need: Need) -> bool:
        """Whether the running call may do this without asking. It is for needs that only arise during the call."""

    @abstractmethod
    def state(self, kind: type[_T]) -> _T:
        """The session's one instance of `kind`, made with no arguments on first use."""

    @abstractmethod
    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | None = None,
        variables: Mapping[str, str] | None = None,
        log: Path | None = None,
    ) -> Process:
        """Start a program in the sandbox, with no secrets and stderr joined to stdout. It ends with the session."""

    @abstractmethod
    async def consult(self, message: UserMessage, model: str | None = None) -> str:
        """Ask a model one question outside the conversation, on this session's budget."""


class Tool(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @classmethod
    def schema_for(cls, name: str) -> ToolSchema:
        """The name, description and parameters that the model sees."""
        return _schema(cls, name)

    @classmethod
    async def member(cls, name: str, context: ToolContext) -> type[Tool]:
        """For the target of a family such as `mcp__*`: its tool of this name. Raise `ToolError` if there is none."""
        return cls

    def needs(self, context: ToolContext) -> Sequence[Need]:
        """All that this call will touch. With no needs, the call is judged by the tool's declared risk alone."""
        return ()

    def caption(self) -> str:
        """What the call is about, in a line."""
        return next((value for _, value in self if isinstance(value, str)), "")

    def preview(self, context: ToolContext) -> str:
        """What the user is shown when asked about this call: a command, or a unified diff."""
        return self.model_dump_json(exclude_defaults=True, indent=2)

    @abstractmethod
    async def run(self, context: ToolContext) -> str:
        """Carry out the call, once its needs are granted. Raise `ToolError` to fail."""


@lru_cache(256)
def _schema(tool: type[Tool], name: str) -> ToolSchema:
    schema = tool.model_json_schema()
    return ToolSchema(
        name, " ".join(schema.pop("description", "").split()), simplify_schema(schema, schema.get("$defs", {}))
    )
