"""The work queue: the items that the pipeline is following, and when to look at each one again.

The queue is stored, but it is not the source of truth. Each look at an item starts from the forge and the ledger.
"""

from __future__ import annotations

import hashlib
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from sqlite3 import Row
from typing import NamedTuple
from uuid import uuid4

from deile.api import Settings, UsageError
from deile.internal import Pause, Runtime
from deile_plugin_pipeline import config, labels
from deile_plugin_pipeline.state.item import Item, ItemRef
from deile_plugin_pipeline.state.waits import Wait, WaitReason, WaitsOn

_MENTION_LOOK_BACK = timedelta(hours=24)


class Shard(NamedTuple):
    """One pipeline's share of a repository: the items whose number, divided by `total`, leaves `remainder`."""

    remainder: int
    total: int

    @property
    def key(self) -> str:
        """Its name in the table `pipeline_feeds`."""
        return f"({self.remainder}, {self.total})"


@dataclass(frozen=True)
class QueueEntry:
    ref: ItemRef
    title: str
    waits_on: WaitsOn
    text: str
    """The text of the last wait. While a step is running, the value of its `Action`."""
    due: float | None
    """When to look at the item: 0 is now, and None is only when something wakes it."""
    wakes: int = 0
    """How often it has been woken. `WorkQueue.park` compares it, to notice a wake-up that came during a step."""
    repeats: int = 0
    """How many looks in a row have ended in the same kind of wait. Retry delays grow with it."""
    priority: int = labels.NO_PRIORITY
    wait_reason: WaitReason | None = None
    wait_commit: str = ""
    """The commit that needs an approval. It may be abbreviated."""

    def repeats_after(self, waits_on: WaitsOn) -> int:
        """The next value of `repeats`, if the current look ends in this kind of wait.

        Waiting for a slot between two failures neither resets nor raises their count.
        """
        if waits_on is WaitsOn.SLOT:
            is_between_failures = self.waits_on in (WaitsOn.SLOT, WaitsOn.ERROR, WaitsOn.OUTAGE)
            return self.repeats if is_between_failures else 0
        return self.repeats + 1 if self.waits_on in (waits_on, WaitsOn.SLOT) else 1

    def as_json(self) -> dict[str, object]:
        return {
            "item": str(self.ref),
            "number": self.ref.number,
            "title": self.title,
            "waits_on": self.waits_on.value,
            "text": self.text,
        }


@dataclass(frozen=True)
class WorkQueue:
    runtime: Runtime
    repo: str
    """The forge's key."""
    store_id: str
    """A random id that tells this store's claims from those of other pipelines."""
    mentions_since: datetime
    """Older mentions are ignored: they were written before this store knew the repository."""
    shard: Shard

    @classmethod
    async def open(cls, runtime: Runtime, settings: Settings, repo: str) -> WorkQueue:
        shard = Shard(settings[config.SHARD_INDEX], settings[config.SHARD_COUNT])
        if shard.remainder >= shard.total:
            raise UsageError(f"{config.SHARD_INDEX.key} counts from 0, so it must be below {config.SHARD_COUNT.key}.")
        store = runtime.store
        since = (datetime.now(UTC) - _MENTION_LOOK_BACK).isoformat()
        select = "SELECT owner, horizon FROM pipeline_repos WHERE repo = ?"
        if not (rows := await store.query(select, repo)):
            insert = "INSERT OR IGNORE INTO pipeline_repos (repo, owner, horizon) VALUES (?, ?, ?)"
            await store.query(insert, repo, uuid4().hex, since)
            rows = await store.query(select, repo)
        [row] = rows
        return cls(runtime, repo, row["owner"], datetime.fromisoformat(row["horizon"]), shard)

    @property
    def name(self) -> str:
        """The repository, with the shard if there are several."""
        if self.shard.total == 1:
            return self.repo
        return f"{self.repo} (shard {self.shard.remainder} of {self.shard.total})"

    @property
    def first_seen(self) -> datetime:
        """When this store first knew the repository."""
        return self.mentions_since + _MENTION_LOOK_BACK

    @property
    def directory(self) -> Path:
        """Holds this shard's mirror, clones and daemon files."""
        return self.runtime.home / "pipeline" / hashlib.sha256(self.name.encode()).hexdigest()[:16]

    @property
    def spare_directory(self) -> Path:
        """Holds finished clones, whose files the next ones reuse."""
        return self.directory / "spare"

    @property
    def pause(self) -> Pause:
        return self.runtime.pause.of(self.repo)

    def in_shard(self, ref: ItemRef) -> bool:
        return ref.number % self.shard.total == self.shard.remainder

    async def feed_position(self) -> tuple[str | None, str]:
        """The cursor into the forge's changes, and a digest of the policy under which they were last read."""
        sql = "SELECT cursor, policy FROM pipeline_feeds WHERE repo = ? AND shard = ?"
        rows = await self._query(sql, self.repo, self.shard.key)
        return (rows[0]["cursor"], rows[0]["policy"]) if rows else (None, "")

    async def save_feed_position(self, cursor: str, policy_digest: str) -> None:
        sql = "INSERT OR REPLACE INTO pipeline_feeds VALUES (?, ?, ?, ?)"
        await self._query(sql, self.repo, self.shard.key, cursor, policy_digest)

    async def add(self, item: Item, waits_on: WaitsOn = WaitsOn.FIRST_CHECK) -> None:
        """Make the item due now. If it is already in the queue, it keeps its `waits_on`."""
        await self._query(
            "INSERT INTO pipeline_items (repo, place, number, title, priority, waits_on, due)"
            " VALUES (?, ?, ?, ?, ?, ?, 0) ON CONFLICT DO UPDATE"
            " SET title = excluded.title, priority = excluded.priority, due = 0, wakes = wakes + 1",
            self.repo,
            str(ItemRef.of(item)),
            item.number,
            self.runtime.redact.within(item.title),
            labels.priority(labels.of(item)),
            waits_on,
        )

    async def add_unseen(self, ref: ItemRef) -> None:
        """Queue an item that a listing of the forge may not show, such as a closed issue."""
        sql = "INSERT OR IGNORE INTO pipeline_items (repo, place, number, title, priority, waits_on, due)"
        values = self.repo, str(ref), ref.number, "", labels.NO_PRIORITY, WaitsOn.FIRST_CHECK
        await self._query(f"{sql} VALUES (?, ?, ?, ?, ?, ?, 0)", *values)

    async def wake(self, ref: ItemRef, *, unless: WaitsOn | None = None) -> None:
        """Make the item due now, if it is in the queue."""
        await self._wake("place = ? AND waits_on IS NOT ?", str(ref), unless)

    async def wake_waiting_on(self, *kinds: WaitsOn) -> None:
        placeholders = ", ".join("?" for _ in kinds)
        await self._wake(f"waits_on IN ({placeholders})", *kinds)

    async def wake_timed(self) -> None:
        """Make every item that has a timer due now."""
        await self._wake("due > 0")

    async def mark_answered(self, ref: ItemRef) -> None:
        """A person has answered, so the item leaves the inbox at once, before the pipeline looks at it."""
        sql = "UPDATE pipeline_items SET waits_on = ? WHERE repo = ? AND place = ? AND waits_on = ?"
        await self._query(sql, WaitsOn.RECHECK, self.repo, str(ref), WaitsOn.PERSON)
        await self.wake(ref)

    async def mark_running(self, ref: ItemRef, action: str) -> None:
        sql = "UPDATE pipeline_items SET waits_on = ?, reason = ?, wait_reason = NULL WHERE repo = ? AND place = ?"
        await self._query(sql, WaitsOn.RUNNING_STEP, action, self.repo, str(ref))

    async def park(self, entry: QueueEntry, wait: Wait) -> None:
        """Store how a look ended. `entry` is from before the look: if the item was woken since, it stays due."""
        async with self.runtime.store.transaction():
            await self._query(
                "UPDATE pipeline_items SET waits_on = ?, reason = ?, wait_reason = ?, wait_commit = ?, repeats = ?,"
                " due = iif(wakes = ?, ?, 0) WHERE repo = ? AND place = ?",
                wait.on,
                self.runtime.redact.within(wait.text),
                wait.reason,
                wait.commit,
                entry.repeats_after(wait.on),
                entry.wakes,
                _due_time(wait),
                self.repo,
                str(entry.ref),
            )
            sql = "DELETE FROM pipeline_items WHERE repo = ? AND place = ? AND waits_on = ? AND due IS NULL"
            await self._query(sql, self.repo, str(entry.ref), WaitsOn.NOTHING)

    async def entry(self, ref: ItemRef) -> QueueEntry | None:
        entries = await self._select("place = ?", str(ref))
        return entries[0] if entries else None

    async def entries(self) -> list[QueueEntry]:
        """The entries of all shards, most urgent first."""
        return await self._select("true")

    async def refs(self) -> set[ItemRef]:
        rows = await self._query("SELECT number, place FROM pipeline_items WHERE repo = ?", self.repo)
        return {_ref(row) for row in rows}

    async def due(self, limit: int, *, has_slot: bool) -> list[QueueEntry]:
        """This shard's due entries, most urgent first. Without a slot, those that wait for one are left out."""
        condition = "due <= ? AND number % ? = ? AND (? OR waits_on != ?)"
        values = time.time(), self.shard.total, self.shard.remainder, has_slot, WaitsOn.SLOT
        return await self._select(condition, *values, limit=limit)

    async def timers(self) -> dict[WaitsOn, float]:
        """For each kind of wait, the time at which the first of this shard's items is due."""
        sql = "SELECT waits_on, min(due) FROM pipeline_items WHERE repo = ? AND due > 0 AND number % ? = ? GROUP BY 1"
        rows = await self._query(sql, self.repo, self.shard.total, self.shard.remainder)
        return {WaitsOn(waits_on): due for waits_on, due in rows}

    async def _wake(self, condition: str, *values: object) -> None:
        sql = f"UPDATE pipeline_items SET due = 0, wakes = wakes + 1 WHERE repo = ? AND {condition}"
        await self._query(sql, self.repo, *values)

    async def _select(self, condition: str, *values: object, limit: int = -1) -> list[QueueEntry]:
        sql = f"SELECT * FROM pipeline_items WHERE repo = ? AND {condition} ORDER BY priority, number LIMIT ?"
        return [_entry(row) for row in await self._query(sql, self.repo, *values, limit)]

    async def _query(self, sql: str, *values: object) -> list[Row]:
        return await self.runtime.store.query(sql, *values)


def _due_time(wait: Wait) -> float | None:
    if wait.recheck_s is None:
        return None
    return time.time() + wait.recheck_s if wait.recheck_s else 0


def _ref(row: Row) -> ItemRef:
    return ItemRef(row["number"], is_pull_request=row["place"].startswith("!"))


def _entry(row: Row) -> QueueEntry:
    return QueueEntry(
        ref=_ref(row),
        title=row["title"],
        waits_on=WaitsOn(row["waits_on"]),
        text=row["reason"],
        due=row["due"],
        wakes=row["wakes"],
        repeats=row["repeats"],
        priority=row["priority"],
        wait_reason=WaitReason(row["wait_reason"]) if row["wait_reason"] else None,
        wait_commit=row["wait_commit"],
    )
