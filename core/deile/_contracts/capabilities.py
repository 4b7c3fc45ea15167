"""What one plugin can do for another. Declare one with `deile_capabilities`, and ask for it with `App.capabilities`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deile._app.app import App


class Capability:
    """One is made on first use, and again when the settings change."""

    def __init__(self, app: App) -> None:
        self.app = app


@dataclass(frozen=True)
class Persona:
    name: str
    summary: str
    text: str
    read_only: bool = False
    implied: bool = False
    """The system prompt says as much, so a session that starts with it is told nothing."""


class Personas(Capability, ABC):
    @abstractmethod
    def personas(self) -> Mapping[str, Persona]:
        """As they are now, by their names in lower case."""


class Shortcuts(Capability, ABC):
    @abstractmethod
    def shortcuts(self) -> Mapping[str, str]:
        """Names, each with a summary, such that `/NAME ...` is a message for the agent. A command's name wins."""


class Snapshots(Capability, ABC):
    """Of the project's files. One that git ignores counts only if it was there, and a tool has named it since."""

    @abstractmethod
    async def take(self) -> str:
        """A mark that can be stored, and used by a later process."""

    @abstractmethod
    async def changed(self, mark: str) -> list[str]:
        """The paths, from the project's top, that differ from then."""

    @abstractmethod
    async def restore(self, mark: str, paths: Collection[str], label: str) -> None:
        """Make these paths what they were then, in a way that the user can undo."""
