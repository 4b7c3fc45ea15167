"""Keeping every issue of a repository moving."""

import asyncio
from dataclasses import dataclass, field

from deile.api import DeileError
from deile_plugin_pipeline import config, labels
from deile_plugin_pipeline.decide import Wait
from deile_plugin_pipeline.reconciler import Reconciler


@dataclass
class Daemon:
    reconciler: Reconciler
    standing: dict[int, Wait | DeileError] = field(default_factory=dict)
    """Where each issue was left."""
    _running: dict[int, asyncio.Task[None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._settings = self.reconciler.app.settings
        self._slots = asyncio.Semaphore(self._settings[config.PARALLEL])

    async def once(self) -> None:
        """Take each issue that is there now as far as it can go."""
        async with asyncio.TaskGroup() as group:
            await self._tick(group)

    async def until_idle(self) -> None:
        """Go on until nothing can move without a person."""
        while True:
            await self.once()
            if any(isinstance(state, Wait) and state.on == "forge" for state in self.standing.values()):
                await asyncio.sleep(self._settings[config.POLL])
            elif all(number in self.standing for number in await self._wanted()):
                return

    async def forever(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await self._tick(group)
                await asyncio.sleep(self._settings[config.POLL])

    async def _wanted(self) -> list[int]:
        issues = filter(labels.wanted, await self.reconciler.forge.issues())
        return [issue.number for issue in sorted(issues, key=labels.priority)]

    async def _tick(self, group: asyncio.TaskGroup) -> None:
        """It only starts work, and never waits for a worker."""
        for number in await self._wanted():
            if number not in self._running:
                self._running[number] = group.create_task(self._drive(number))

    async def _drive(self, number: int) -> None:
        state: Wait | DeileError
        try:
            async with self._slots:
                seen, state = await self.reconciler.drive(number)
            if seen.progress.merged and seen.progress.merged.broken:
                state = DeileError(seen.progress.merged.broken)
        except Exception as error:  # noqa: BLE001  One issue's trouble must not stop the others.
            state = error if isinstance(error, DeileError) else DeileError(f"{type(error).__name__}: {error}")
        finally:
            del self._running[number]
        if str(state) != str(self.standing.get(number)):
            if isinstance(state, DeileError):
                self.reconciler.narrator.say(number, "error", str(state), "failed")
            elif state.on != "nothing":
                self.reconciler.narrator.say(number, "waiting", state.reason, "person")
        self.standing[number] = state
