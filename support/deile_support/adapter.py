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
    """The address and key of the metering proxy, to which the CLI sends its model calls."""

    api: str
    """The first of the program's `apis` that the provider has."""
    url: str
    """The proxy's URL, without a path."""
    key: str


@dataclass(frozen=True)
class Launch:
    """Everything that an adapter needs to know about one run of its CLI."""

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
    """None if the CLI uses its own login. If there is an endpoint, `model` is set too."""
    budget_usd: float | None
    """The most that this run may cost before it reaches a cap."""
    settings: Settings


@dataclass(frozen=True)
class Invocation:
    """The arguments and environment variables with which to start the CLI."""

    arguments: Sequence[str]
    """The command line, without the program's name."""
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Began:
    """An event that reports the id of the CLI's session, so that a later run can resume it."""

    session: str


@dataclass(frozen=True)
class Answered:
    """A message from the CLI. The last message of a run is its final answer."""

    text: str


class Adapter(ABC):
    """Builds the command line of a coding CLI and reads its output. Each run gets its own instance.

    It turns the CLI's output into events: `Began`, `Answered`, `ToolStarted`, `Billed` and `ProviderError`. The last
    two count only when the CLI uses its own login; otherwise the metering proxy sees the calls. An error ends the run.
    """

    efforts: ClassVar[Sequence[str]] = ()
    """The reasoning efforts that the CLI accepts, in the same form as `Provider.efforts`."""
    cumulative: ClassVar[bool] = False
    """Whether each `Billed` is the total of its session, earlier runs included. If not, they are added up."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch

    @classmethod
    def program(cls, declared: Program, settings: Settings) -> Program:
        """The program to run. Override this if the user's settings choose the program."""
        return declared

    @abstractmethod
    def command(self) -> Invocation:
        """Build the command line for `self.launch`."""

    def read(self, event: dict[str, Any]) -> Iterable[object]:
        """Translate one JSON object from the CLI's output into DEILE's events."""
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
