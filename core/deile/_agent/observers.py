"""Calling a session's observers. One that fails draws a warning, and the session continues."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

from deile._contracts.messages import ToolResult, UserMessage
from deile._contracts.observer import Observer
from deile._contracts.tool import Execute, Need, Read, ToolContext, Write
from deile.hookspecs import ToolSpec


class Observers:
    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._made: dict[str, Observer] = {}

    async def notes(self, message: UserMessage | None, visible_notes: Mapping[str, str]) -> dict[str, str]:
        """Notes to send with the user's message or, if `message` is None, with a tool's result."""
        notes: dict[str, str] = {}

        async def gather(observer: Observer) -> None:
            notes.update(
                await (observer.notes(message, visible_notes) if message else observer.later_notes(visible_notes))
            )

        await self._call_each(gather)
        safe: dict[str, str] = self._context.app.redact.within(notes)
        return safe

    @asynccontextmanager
    async def turn(self, message: UserMessage) -> AsyncIterator[None]:
        await self._call_each(lambda observer: observer.turn_started(message))
        try:
            yield
        finally:
            await self._call_each(lambda observer: observer.turn_ended())

    async def before_call(self, tool: ToolSpec, needs: Sequence[Need]) -> None:
        reads = [isinstance(need, Read) or (isinstance(need, Execute) and need.harmless) for need in needs]
        if tool.risk in ("write", "execute") and not (reads and all(reads)):
            paths = [need.path for need in needs if isinstance(need, Write)]
            await self._call_each(lambda observer: observer.before_change(paths))

    async def after_call(self, needs: Sequence[Need], result: ToolResult) -> None:
        await self._call_each(lambda observer: observer.call_ended(needs, result))

    async def close(self) -> None:
        if self._made:
            await self._call_each(lambda observer: observer.session_closed())

    async def _call_each(self, news: Callable[[Observer], Awaitable[None]]) -> None:
        app = self._context.app
        for name, spec in app.catalog.observers.items():
            try:
                if name not in self._made:
                    self._made[name] = app.catalog.load(spec.target)(self._context)
                await news(self._made[name])
            except Exception as error:  # noqa: BLE001
                app.out.warn(f"Continuing without {name}: {error}")
