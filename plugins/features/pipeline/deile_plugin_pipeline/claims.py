"""Which pipeline has an item, among those that share no store.

A label cannot say, for two can add it at once. A git ref can: a push names the value that it replaces. A claim is a
commit under `refs/deile/claims/` that names its owner, and is renewed while the item is worked on.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from deile.api import DeileError
from deile_plugin_pipeline import config
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.place import Item, Place


class Taken(Exception):
    """Another pipeline has the item."""

    def __init__(self, name: str, silent_in_s: float) -> None:
        super().__init__(
            f"The pipeline '{name}' has it. It is taken over if that stays silent (pipeline.reap_after_s)."
        )
        self.silent_in_s = silent_in_s


@dataclass(frozen=True)
class Claims:
    board: Board
    mirror: Mirror

    @property
    def _life_s(self) -> float:
        return self.board.app.settings[config.REAP]

    @property
    def renew_s(self) -> float:
        """The age from which `take` renews a claim."""
        return self._life_s / 3

    async def take(self, item: Item) -> bool:
        """Claim or renew, or raise `Taken`. True if it was taken from a pipeline that has gone silent."""
        ref, git = _ref(Place.of(item)), self.mirror.git
        ours = await git.resolve(ref)
        if ours and time.time() - (await self._read(ours))[0] < self.renew_s:
            return False
        name = self.board.app.settings[config.IDENTITY]
        claim, reaped = await self.mirror.note(f"{self.board.owner} {name}"), False
        if not await self.mirror.push(claim, ref, replacing=ours):
            if theirs := await self.mirror.remote_tip(ref):
                await self.mirror.fetch(ref, theirs)
                renewed, owner, other = await self._read(theirs)
                # Its owner may have been waiting for a person, and so must have time to see what the person did.
                left = max(renewed, item.updated.timestamp()) + self._life_s - time.time()
                if (reaped := owner != self.board.owner) and (left > 0 or ours):
                    await git("update-ref", "-d", ref)
                    raise Taken(other, max(left, 1))
            elif ours:  # Another pipeline took it over, and has finished.
                await git("update-ref", "-d", ref)
                raise Taken("?", 1)
            if not await self.mirror.push(claim, ref, replacing=theirs):
                raise Taken("?", 1)
        await git("update-ref", ref, claim)
        return reaped

    @asynccontextmanager
    async def renewed(self, item: Item) -> AsyncIterator[None]:
        """For as long as a step takes. A claim that is lost meanwhile stops the next step."""

        async def heartbeat() -> None:
            with suppress(Taken):
                while True:
                    await asyncio.sleep(self._life_s / 6)
                    with suppress(DeileError):
                        await self.take(item)

        beating = asyncio.create_task(heartbeat())
        try:
            yield
        finally:
            beating.cancel()
            await asyncio.wait([beating])

    async def release(self, place: Place) -> None:
        ref = _ref(place)
        if ours := await self.mirror.git.resolve(ref):
            await self.mirror.git("update-ref", "-d", ref)
            await self.mirror.push(None, ref, replacing=ours)
            await self.mirror.forget(place.slug, ref)

    async def _read(self, claim: str) -> tuple[float, str, str]:
        moment, owner, name, *_ = [*(await self.mirror.git("log", "-1", "--format=%ct %s", claim)).split(), "", ""]
        return float(moment), owner, name


def _ref(place: Place) -> str:
    return f"refs/deile/claims/{place.slug}"
