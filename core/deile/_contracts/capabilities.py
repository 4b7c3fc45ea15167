"""What one plugin can do for another. Declare one with `deile_capabilities`, and ask for it with `App.capabilities`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deile._app.app import App


class Capability:
    """Base class of capabilities. An instance is made on first use, and again when the settings change."""

    def __init__(self, app: App) -> None:
        self.app = app


@dataclass(frozen=True)
class Persona:
    name: str
    summary: str
    text: str
    read_only: bool = False
    implied: bool = False
    """The system prompt already describes this role, so a session that starts with it needs no note."""


class Personas(Capability, ABC):
    @abstractmethod
    def personas(self) -> Mapping[str, Persona]:
        """The current personas, by their names in lower case."""


class Scaffolder(Capability, ABC):
    @abstractmethod
    def create(self, kind: str, name: str) -> tuple[Path, str]:
        """Write a new plugin. Returns its directory, and a command that tries it once it is installed."""
