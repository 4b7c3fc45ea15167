"""What the loop needs of a terminal."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from deile.api import App
from deile_plugin_repl.panel import Panel


@dataclass(frozen=True)
class Line:
    typed: str
    """As it was shown, with a short mark for each long paste."""
    text: str


class Terminal:
    """As it is, it reads plain lines, which serves where the cursor cannot be moved."""

    def __init__(self, app: App) -> None:
        self._app = app
        self.stop: Callable[[], object] | None = None
        """Set while there is work that the user may stop."""
        self.pending: Callable[[], str] = lambda: ""
        """The end of a reply that is being written."""
        self.panel = Panel()
        self.status: Callable[[bool], str] = lambda working: ""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: self.stop and self.stop())
        yield

    async def read(self) -> Line | None:
        """The next thing that the user sends. None when they leave."""
        text = await self._app.out.keyboard("\n> ", False)
        return Line(text.strip(), text.strip()) if text else None

    def hand_back(self, line: Line | None) -> None:
        """Put a line that was not sent, and any that are queued, where the user can edit them."""

    def redraw(self) -> None:
        """The status or the pending text may have changed."""
