"""Timed backups. The daemon makes them, and so does a session while its model works."""

import asyncio
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

from deile.api import App, Companion, DeileError, Observer, UserMessage
from deile.internal import LeaseHeld
from deile_plugin_backup import INTERVAL_HOURS, KEEP

_PREFIX = "timed"
_RETRY_S = 3600
_ABANDONED_DRAFT_S = 86_400
_FREE_SPACE_FACTOR = 3
"""A backup needs room for a copy of the store and for the archive, and must leave some for the store itself."""


class DaemonBackups(Companion):
    async def tick(self) -> None:
        await _Schedule.of(self.app).start_if_due(self.app)


class SessionBackups(Observer):
    async def turn_started(self, message: UserMessage) -> None:
        if not self.context.unattended and not self.context.delegated:
            await _Schedule.of(self.context.app).start_if_due(self.context.app)


class _Schedule:
    """Runs one backup at a time, in the background. The process waits for it before it exits."""

    def __init__(self) -> None:
        self._task: asyncio.Task[None] | None = None
        self._not_before = 0.0

    @classmethod
    def of(cls, app: App) -> "_Schedule":
        singletons = app.runtime.singletons
        if cls not in singletons:
            singletons[cls] = cls()
            app.runtime.cleanup.push_async_callback(singletons[cls].finish)
        schedule: _Schedule = singletons[cls]
        return schedule

    async def start_if_due(self, app: App) -> None:
        is_running = self._task and not self._task.done()
        if not is_running and time.time() >= self._not_before and await _is_due(app):
            self._task = asyncio.create_task(self._back_up(app))

    async def finish(self) -> None:
        if self._task:
            await self._task

    async def _back_up(self, app: App) -> None:
        try:
            with suppress(LeaseHeld), app.lease("timed backup", held="Another process is making the backup."):
                if await _is_due(app):
                    await asyncio.to_thread(_save_and_rotate, app.home, app.store.path, app.settings[KEEP])
        except (DeileError, OSError, sqlite3.Error) as error:
            self._not_before = time.time() + _RETRY_S
            app.out.warn(f"The timed backup failed: {error}. Run `deile doctor`.")


def _timed_backups(home: Path) -> list[Path]:
    """Oldest first."""
    return sorted(home.glob(f"backups/{_PREFIX}-*.tar.gz"))


async def _is_due(app: App) -> bool:
    """Whether an interval has passed since the last timed backup or, if there is none, since the first record."""
    interval_s = app.settings[INTERVAL_HOURS] * 3600
    if not interval_s:
        return False
    if backups := _timed_backups(app.home):
        last = backups[-1].stat().st_mtime
    elif rows := await app.store.query("SELECT at FROM ledger ORDER BY id LIMIT 1"):
        last = datetime.fromisoformat(rows[0]["at"]).timestamp()
    else:
        return False
    return time.time() - last >= interval_s


def _save_and_rotate(home: Path, store_file: Path, keep: int) -> None:
    from deile_plugin_backup import archive  # Imported on use: every session loads this module.

    for draft in home.glob(f"backups/{archive.DRAFT_PREFIX}*"):  # Left by a process that was killed.
        if time.time() - draft.stat().st_mtime > _ABANDONED_DRAFT_S:
            shutil.rmtree(draft)
    if shutil.disk_usage(home).free < _FREE_SPACE_FACTOR * store_file.stat().st_size:
        raise DeileError(f"the disk of {home} is nearly full")
    with closing(sqlite3.connect(store_file, timeout=30)) as store:
        # Copies of a damaged store must never push out the sound ones.
        if store.execute("PRAGMA quick_check").fetchone()[0] != "ok":
            raise DeileError(f"the store {store_file} is damaged")
        archive.save(home, store, archive.new_file(home, _PREFIX))
    for old in _timed_backups(home)[:-keep]:
        old.unlink()
