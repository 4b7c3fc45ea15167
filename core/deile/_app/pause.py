"""The switch that stops all spending in a DEILE home. It is a file, so it works even while the store is busy."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from deile._contracts.errors import Paused

_POLL_S = 0.5


class Pause:
    def __init__(self, home: Path) -> None:
        self._file = home / "paused"

    @property
    def on(self) -> bool:
        return self._file.exists()

    def check(self) -> None:
        if self.on:
            raise Paused

    @asynccontextmanager
    async def interrupting(self) -> AsyncIterator[None]:
        """Cancel the block when a pause begins, and raise `Paused`."""

        async def watch() -> None:
            while not self.on:
                await asyncio.sleep(_POLL_S)
            deadline.reschedule(0)  # Expires the timeout now, which cancels the block.

        self.check()
        deadline = asyncio.timeout(None)
        watching = asyncio.create_task(watch())
        try:
            async with deadline:
                yield
        except TimeoutError:
            if deadline.expired():
                raise Paused from None
            raise
        finally:
            watching.cancel()
