"""An adapter builds the command line of a coding CLI and reads its output. Whoever runs it does all the rest."""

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
    """An empty folder, for files that the command line names."""
    session: str
    """The one to go on with, as `Began` named it; or else a new UUID, for a CLI that takes one."""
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
    """The last one is the final message."""

    text: str


class Adapter(ABC):
    """One instance for each run.

    Its signs are `Began`, `Answered`, `ToolStarted`, `Billed` and `ProviderError`. The last two are believed only on
    a login, for the proxy sees better. An error ends the run at once.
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
        """The signs in a line of output that holds a JSON object."""
        return ()

    def overhear(self, line: str) -> ProviderError | None:
        """On a login, the failure in a line of stderr: for a CLI whose output is silent while it retries."""
        return None

    async def converse(self, output: StreamReader, input: StreamWriter) -> AsyncGenerator[object, None]:
        """Give the brief, and yield signs until the CLI has finished."""
        input.write(self.launch.brief.encode(errors="replace"))
        input.close()
        async for line in output:
            try:
                event = json.loads(line)
            except ValueError:
                continue
            for sign in self.read(event) if isinstance(event, dict) else ():
                yield sign
