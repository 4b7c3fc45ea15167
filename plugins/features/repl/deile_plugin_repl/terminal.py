"""What the loop needs of a terminal, and the plain one that serves where the cursor cannot be moved."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from deile.api import App


@dataclass(frozen=True)
class Line:
    typed: str
    """As it was shown, with a short mark for each long paste."""
    text: str


class Terminal(Protocol):
    stop: Callable[[], object] | None
    """Set while there is work that the user may stop."""

    def running(self) -> AbstractAsyncContextManager[None]: ...

    async def read(self) -> Line | None:
        """The next thing that the user sends. None when they leave."""

    def hand_back(self, line: Line | None) -> None:
        """Put a line that was not sent, and any that are queued, where the user can edit them."""

    def redraw(self) -> None: ...


class Plain:
    def __init__(self, app: App) -> None:
        self.stop: Callable[[], object] | None = None
        self._app = app

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: self.stop and self.stop())
        yield

    async def read(self) -> Line | None:
        text = await self._app.out.keyboard("\n> ", False)
        return Line(text.strip(), text.strip()) if text else None

    def hand_back(self, line: Line | None) -> None:
        pass

    def redraw(self) -> None:
        pass
