"""What DEILE's own plugins do for each other. See `App.capabilities`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from datetime import datetime

from deile._app.output import Output
from deile._contracts.capabilities import Capability


class Shortcuts(Capability, ABC):
    @abstractmethod
    def shortcuts(self) -> Mapping[str, str]:
        """Names, each with a summary, for which `/NAME ...` is a message to the agent. A command of that name wins."""


class Snapshots(Capability, ABC):
    """Snapshots of the project's files. A file that git ignores is included only once a tool has named it."""

    @abstractmethod
    async def take(self) -> str:
        """Returns the snapshot's id, which can be stored and used by a later process."""

    @abstractmethod
    async def changed(self, mark: str) -> list[str]:
        """The paths, from the project's root, that differ from the snapshot."""

    @abstractmethod
    async def restore(self, mark: str, paths: Collection[str], label: str) -> None:
        """Restore these paths from the snapshot, in a way that the user can undo."""

    @abstractmethod
    async def undo_since(self, moment: datetime, out: Output, *, force: bool) -> None:
        """Undo every turn since `moment`, as `deile undo --since` does, and show the result on `out`."""
