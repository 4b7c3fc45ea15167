"""A worker edits a private clone and answers. It never talks to the forge."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from deile._app.app import App
    from deile._contracts.events import Listener
    from deile._contracts.money import Cap
    from deile.hookspecs import Route, Stage


@dataclass(frozen=True)
class Task:
    stage: Stage
    brief: str
    folder: Path
    route: Route
    _: KW_ONLY
    subject: str = ""
    """What its costs are filed under in the ledger."""
    caps: tuple[Cap, ...] = ()
    resume: str | None = None
    """An earlier session to go on with."""
    fresh_above: float | None = None
    """If given, the brief is whole: start afresh if the earlier session is gone or fills this share of the window."""
    started: Callable[[str], Awaitable[None]] | None = None
    """Call it with the session's id as soon as that is known, so that work which is cut short can be resumed."""


@dataclass(frozen=True)
class Outcome:
    text: str
    """The worker's final message."""
    session: str


class Worker(ABC):
    def __init__(self, app: App) -> None:
        self.app = app

    async def check(self, route: Route) -> None:  # noqa: B027
        """Raise `UsageError` if this route cannot work as things are set up. It must cost nothing."""

    @abstractmethod
    async def work(self, task: Task, listener: Listener) -> Outcome:
        """Carry out the brief. Raise `LimitReached` at a cap and `ProviderError` when the model fails."""
