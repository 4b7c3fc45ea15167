"""An adapter builds the command line of a coding CLI and reads its output. The fleet plugin runs the CLI."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from asyncio import StreamReader, StreamWriter
    from pathlib import Path

    from deile._contracts.failures import ProviderError
    from deile._settings.settings import Settings
    from deile.hookspecs import Program, Stage


@dataclass(frozen=True)
class Endpoint:
    """The metering proxy."""

    api: str
    """The first of the program's `apis` that the provider has."""
    url: str
    """With no path."""
    key: str


@dataclass(frozen=True)
class Launch:
    stage: Stage
    brief: str
    _: KW_ONLY
    folder: Path
    home: Path
    """Where the CLI is to keep its login and its sessions. Workers write there, so an adapter must never open it."""
    scratch: Path
    """An empty directory, for files that the command line names."""
    session: str
    """The session to resume, as `Began` reported it. For a new session, a UUID that the CLI may use."""
    resumed: bool
    model: str | None
    effort: str | None
    """One of `Adapter.efforts`."""
    endpoint: Endpoint | None
    """None on the CLI's own login. Otherwise `model` is set."""
    budget_usd: float | None
    """What the caps have left."""
    settings: Settings


@dataclass(frozen=True)
class Invocation:
    arguments: Sequence[str]
    """Without the program's name."""
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Began:
    session: str


@dataclass(frozen=True)
class Answered:
    """A message from the CLI. The last of a run is its final answer."""

    text: str


class Adapter(ABC):
    """One instance for each run.

    It turns the CLI's output into events: `Began`, `Answered`, `ToolStarted`, `Billed` and `ProviderError`. The last
    two count only when the CLI uses its own login; otherwise the metering proxy sees the calls. An error ends the run.
    """

    efforts: ClassVar[Sequence[str]] = ()
    """As `Provider.efforts`."""
    cumulative: ClassVar[bool] = False
    """Whether each `Billed` is the total of its session, earlier runs included. If not, they are added up."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch

    @classmethod
    def program(cls, declared: Program, settings: Settings) -> Program:
        """For an adapter whose program is the user's choice."""
        return declared

    @abstractmethod
    def command(self) -> Invocation: ...

    def read(self, event: dict[str, Any]) -> Iterable[object]:
        """The events in a line of output that holds a JSON object."""
        return ()

    def read_stderr(self, line: str) -> ProviderError | None:
        """The failure that a line of stderr reports, if any. Some CLIs print nothing on stdout while they retry."""
        return None

    async def converse(self, output: StreamReader, input: StreamWriter) -> AsyncGenerator[object, None]:
        """Send the brief, and yield events until the CLI has finished."""
        input.write(self.launch.brief.encode(errors="replace"))
        input.close()
        async for line in output:
            try:
                event = json.loads(line)
            except ValueError:
                continue
            if isinstance(event, dict):
                for translated in self.read(event):
                    yield translated
