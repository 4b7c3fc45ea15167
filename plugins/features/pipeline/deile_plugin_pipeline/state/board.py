"""The items that the pipeline has in hand, and when to look at each again.

It is a durable work queue, and no source of truth: a look at an item starts from the forge and the ledger.
"""

from __future__ import annotations

import hashlib
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

from deile.api import App, Forge, UsageError
from deile_plugin_pipeline import config, labels
from deile_plugin_pipeline.state.place import Item, Place

_LOOK_BACK = timedelta(hours=24)


@dataclass(frozen=True)
class Card:
    place: Place
    title: str
    waits_on: str
    """As in `Wait.on`, or `look`, `turn`, `work`, `outage` or `error`."""
    reason: str
    due: float | None
    wakes: int
    repeats: int
    """How many looks in a row have ended in the same kind of wait. A wait for a slot keeps a count of failures."""
    priority: int = 4

    def streak(self, waits_on: str) -> int:
        """What `repeats` becomes if this look ends so."""
        if waits_on == "slot":
            return self.repeats * (self.waits_on in ("slot", "error", "outage"))
        return self.repeats * (self.waits_on in (waits_on, "slot")) + 1

    @property
    def data(self) -> dict[str, object]:
        fields = {"item": str(self.place), "number": self.place.number, "title": self.title}
        return {**fields, "waits_on": self.waits_on, "text": self.reason}


@dataclass(frozen=True)
class Board:
    app: App
    repo: str
    owner: str
    """Tells this store from that of any other pipeline."""
    horizon: datetime
    """Older mentions are history, from before this store knew the repository."""
    shard: tuple[int, int]

    @classmethod
    async def open(cls, app: App, forge: Forge) -> Board:
        index, count = app.settings[config.SHARD], app.settings[config.SHARDS]
        if index >= count:
            raise UsageError(f"{config.SHARD.key} counts from 0, so it must be below {config.SHARDS.key}.")
        first = forge.key, uuid4().hex, (datetime.now(UTC) - _LOOK_BACK).isoformat()
        await app.store.query("INSERT OR IGNORE INTO pipeline_repos VALUES (?, ?, ?)", *first)
        ((owner, horizon),) = await app.store.query(
            "SELECT owner, horizon FROM pipeline_repos WHERE repo = ?", forge.key
        )
        return cls(app, forge.key, owner, datetime.fromisoformat(horizon), (index, count))

    @property
    def name(self) -> str:
        """The repository, with the shard if there are several."""
        return self.repo if self.shard[1] == 1 else f"{self.repo} (shard {self.shard[0]} of {self.shard[1]})"

    @property
    def folder(self) -> Path:
        """For this shard's mirror, clones and daemon."""
        return self.app.home / "pipeline" / hashlib.sha256(self.name.encode()).hexdigest()[:16]

    def owns(self, place: Place) -> bool:
        return place.number % self.shard[1] == self.shard[0]

    async def feed(self) -> tuple[str | None, str]:
        """The forge's cursor, and a digest of the policy under which the items were last looked at."""
        sql = "SELECT cursor, policy FROM pipeline_feeds WHERE repo = ? AND shard = ?"
        return next((tuple(row) for row in await self.app.store.query(sql, self.repo, str(self.shard))), (None, ""))

    async def save_feed(self, cursor: str, policy: str) -> None:
        sql = "INSERT OR REPLACE INTO pipeline_feeds VALUES (?, ?, ?, ?)"
        await self.app.store.query(sql, self.repo, str(self.shard), cursor, policy)

    async def add(self, item: Item, waits_on: str = "look") -> None:
        """Have it looked at, whether it was here or not."""
        await self.app.store.query(
            "INSERT INTO pipeline_items (repo, place, number, title, priority, waits_on, due)"
            " VALUES (?, ?, ?, ?, ?, ?, 0) ON CONFLICT DO UPDATE"
            " SET title = excluded.title, priority = excluded.priority, due = 0, wakes = wakes + 1",
            *(self.repo, str(Place.of(item)), item.number, self.app.redact.within(item.title)),
            *(labels.priority(item.labels), waits_on),
        )

    async def wake(
        self, *places: Place, waiting_on: tuple[str, ...] = (), timed: bool = False, unless: str = ""
    ) -> None:
        """Have these looked at, if they are here; and all that wait on such things; and all that have a timer."""
        names = [*map(str, places), *waiting_on]
        listed = ", ".join("?" * len(names))
        await self.app.store.query(
            "UPDATE pipeline_items SET due = 0, wakes = wakes + 1"
            f" WHERE repo = ? AND waits_on != ? AND (place IN ({listed}) OR waits_on IN ({listed}) OR (? AND due > 0))",
            *(self.repo, unless, *names, *names, timed),
        )

    async def answered(self, place: Place) -> None:
        """A person has done their part, so it leaves the inbox even before it is looked at."""
        sql = "UPDATE pipeline_items SET waits_on = 'turn' WHERE repo = ? AND place = ? AND waits_on = 'person'"
        await self.app.store.query(sql, self.repo, str(place))
        await self.wake(place)

    async def working(self, place: Place, what: str) -> None:
        sql = "UPDATE pipeline_items SET waits_on = 'work', reason = ? WHERE repo = ? AND place = ?"
        await self.app.store.query(sql, what, self.repo, str(place))

    async def park(self, card: Card, waits_on: str, reason: str, again_s: float | None) -> None:
        """Note how a look ended. If the item was woken meanwhile, it stays due."""
        where, key = "WHERE repo = ? AND place = ?", (self.repo, str(card.place))
        due = None if again_s is None else time.time() + again_s if again_s else 0
        async with self.app.store.transaction():
            await self.app.store.query(
                f"UPDATE pipeline_items SET waits_on = ?, reason = ?, repeats = ?, due = iif(wakes = ?, ?, 0) {where}",
                *(waits_on, self.app.redact.within(reason), card.streak(waits_on)),
                *(card.wakes, due, *key),
            )
            await self.app.store.query(
                f"DELETE FROM pipeline_items {where} AND waits_on = 'nothing' AND due IS NULL", *key
            )

    async def card(self, place: Place) -> Card | None:
        return next(iter(await self._cards("place = ?", str(place))), None)

    async def places(self) -> set[Place]:
        rows = await self.app.store.query("SELECT number, place FROM pipeline_items WHERE repo = ?", self.repo)
        return {Place(number, place.startswith("!")) for number, place in rows}

    async def cards(self) -> list[Card]:
        """Those of every shard."""
        return await self._cards("true")

    async def due(self, limit: int, *, for_slot: bool) -> list[Card]:
        """This shard's, most urgent first. Those that wait for a slot come only if there is one."""
        test = "due <= ? AND number % ? = ? AND (? OR waits_on != 'slot')"
        return await self._cards(test, time.time(), *reversed(self.shard), for_slot, limit=limit)

    async def timers(self) -> dict[str, float]:
        """By what they wait on, when the first of this shard's items is due."""
        sql = "SELECT waits_on, min(due) FROM pipeline_items WHERE repo = ? AND due > 0 AND number % ? = ? GROUP BY 1"
        return {row[0]: row[1] for row in await self.app.store.query(sql, self.repo, *reversed(self.shard))}

    async def _cards(self, test: str, *values: object, limit: int = -1) -> list[Card]:
        rows = await self.app.store.query(
            "SELECT number, place, title, waits_on, reason, due, wakes, repeats, priority FROM pipeline_items"
            f" WHERE repo = ? AND {test} ORDER BY priority, number LIMIT ?",
            *(self.repo, *values, limit),
        )
        return [Card(Place(row[0], row[1].startswith("!")), *row[2:]) for row in rows]
