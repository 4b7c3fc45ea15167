"""What DEILE's own plugins do for each other. See `App.capabilities`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Literal

from deile._app.output import Output
from deile._contracts.capabilities import Capability
from deile_support.operations import Watcher


class Shortcuts(Capability, ABC):
    @abstractmethod
    def shortcuts(self) -> Mapping[str, str]:
        """Names, each with a summary, for which `/NAME ...` is a message to the agent. A command of that name wins."""


class Snapshots(Capability, ABC):
    """Snapshots of the project's files. A file that git ignores is included only once a tool has named it."""

    usual_plugin = "undo"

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


@dataclass(frozen=True)
class PipelineRun:
    status: Literal["done", "failed", "limit"]
    text: str
    """A summary, followed by each error."""


class PipelineRunner(Capability, ABC):
    usual_plugin = "pipeline"

    @abstractmethod
    async def run_forever(self) -> None:
        """Run the daemon until it is cancelled."""

    @abstractmethod
    async def run_once(self, *, only: str | None, item: str | None, name: str | None) -> PipelineRun:
        """Poll the forge once, without printing progress. Raises `LeaseHeld` if the pipeline is running already.

        The arguments are those of `deile pipeline run`: `--only`, `--item` and `--identity`.
        """


class Dashboard(Capability, ABC):
    usual_plugin = "panel"

    @abstractmethod
    async def open_remote(self, url: str, token: str) -> None:
        """Show the panel of the pipeline at `url`, until the user closes it."""


class ModelChooser(Capability, ABC):
    usual_plugin = "controls"

    @abstractmethod
    async def show_current(self) -> None:
        """Show the model that is asked first, as `deile model current` does."""

    @abstractmethod
    async def use(self, name: str) -> None:
        """Save `PROVIDER:MODEL` or `auto` as the user's choice and confirm it, as `deile model use` does."""


class ReportingWatcher(Watcher):
    """A watcher that also supplies facts, from which the monitor answers an operator's questions."""

    command: ClassVar[str]
    """The command with which a user sees the same facts. It is only their heading, and is never run."""

    @abstractmethod
    async def facts(self) -> Mapping[str, object]:
        """The current state of what is watched, as JSON data."""
