"""Telling a session's observers what is happening."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from deile._contracts.messages import UserMessage
from deile._contracts.observer import Observer
from deile._contracts.tool import Execute, Need, Read, ToolContext, Write
from deile.hookspecs import ToolSpec


class Observers:
    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._made: dict[str, Observer] = {}

    @asynccontextmanager
    async def turn(self, message: UserMessage) -> AsyncIterator[None]:
        await self._tell(lambda observer: observer.turn_started(message))
        try:
            yield
        finally:
            await self._tell(lambda observer: observer.turn_ended())

    async def before_call(self, tool: ToolSpec, needs: Sequence[Need]) -> None:
        reads = [isinstance(need, Read) or (isinstance(need, Execute) and need.harmless) for need in needs]
        if tool.risk in ("write", "execute") and not (reads and all(reads)):
            paths = [need.path for need in needs if isinstance(need, Write)]
            await self._tell(lambda observer: observer.before_change(paths))

    async def _tell(self, news: Callable[[Observer], Awaitable[None]]) -> None:
        app = self._context.app
        for name, spec in app.catalog.observers.items():
            try:
                if name not in self._made:
                    self._made[name] = app.catalog.load(spec.target)(self._context)
                await news(self._made[name])
            except Exception as error:  # noqa: BLE001
                app.out.warn(f"Going on without {name}: {error}")
