"""The terminal as the REPL's loop sees it."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from deile.internal import Output
from deile_plugin_repl.subagents import SubagentList


@dataclass(frozen=True)
class Line:
    typed: str
    """What the editor showed, with a placeholder for each long paste."""
    text: str
    """The same, with the pastes expanded."""


class Terminal:
    """Reads plain lines, for terminals that cannot move the cursor. `Editor` extends it for all others."""

    def __init__(self, out: Output) -> None:
        self._out = out
        self.stop: Callable[[], object] | None = None
        """Stops the current work. None while there is nothing that the user may stop."""
        self.pending: Callable[[], str] = lambda: ""
        """Returns the end of the reply that is streaming."""
        self.status: Callable[[bool], str] = lambda show_activity: ""
        """Returns the status line."""
        self.subagents = SubagentList()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        def on_interrupt() -> None:
            if self.stop:
                self.stop()

        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, on_interrupt)
        yield

    async def read(self) -> Line | None:
        """The next line that the user sends. None when they exit."""
        text = await self._out.keyboard("\n> ", False)  # False: do not hide what is typed.
        return Line(text.strip(), text.strip()) if text else None

    def return_to_editor(self, line: Line | None) -> None:
        """Put an unsent line, and any queued lines, back where the user can edit them."""

    def redraw(self) -> None:
        """Called when the status or the pending text may have changed."""
