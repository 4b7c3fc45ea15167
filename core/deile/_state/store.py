"""The database: opening, migrating and transactions."""

from __future__ import annotations

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import aiosqlite

from deile._contracts.errors import DeileError
from deile._state.schema import CORE, pending
from deile._system.lease import LeaseHeld, lease
from deile.hookspecs import Tables

_BUSY_S = 30
_FULL_FSYNC = getattr(fcntl, "F_FULLFSYNC", None)  # On macOS, fsync leaves the data in the drive's cache.


class Store:
    """One SQLite database, opened on first use and shared safely between tasks and processes."""

    def __init__(self, home: Path, tables: Callable[[], Sequence[Tables]]) -> None:
        self.path = home / "deile.db"
        self._tables = tables
        self._connection: aiosqlite.Connection | None = None
        self._lock = asyncio.Lock()
        self._writer: asyncio.Task[Any] | None = None

    async def query(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        """Run one statement and return its rows. Outside a transaction it commits at once."""
        async with self._exclusive_connection() as connection:
            return list(await connection.execute_fetchall(sql, parameters))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Run this task's statements atomically, with no other writer between them. Transactions may be nested."""
        if self._writer is asyncio.current_task():
            yield
            return
        async with self._exclusive_connection() as connection, _atomic(connection):
            self._writer = asyncio.current_task()
            try:
                yield
            finally:
                self._writer = None

    async def sync(self) -> None:
        """Make all commits so far, of every process, survive a power cut. A commit alone survives only a crash.

        Call it before an effect that cannot be taken back. Forge writes, pushes and paid calls already do.
        """
        try:
            await asyncio.to_thread(_sync_file, Path(f"{self.path}-wal"))
        except OSError as error:
            raise DeileError(
                f"Cannot write the store {self.path} to disk: {error.strerror}. Check the disk."
            ) from error

    def check_readable(self, versions: Mapping[str, int], name: str) -> None:
        """Raise `UsageError` if a store with these table versions comes from a newer release."""
        pending([CORE, *self._tables()], versions, name)

    async def _close(self) -> None:
        if self._connection:
            if self._connection.total_changes:
                with suppress(DeileError):
                    await self.sync()  # SQLite does so only when the last process closes the store.
            await self._connection.close()
            self._connection = None

    @asynccontextmanager
    async def _exclusive_connection(self) -> AsyncIterator[aiosqlite.Connection]:
        with self._reporting_database_errors():
            if self._connection and self._writer is asyncio.current_task():
                yield self._connection
                return
            async with self._lock:
                self._connection = self._connection or await self._open()
                yield self._connection

    @contextmanager
    def _reporting_database_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise DeileError(
                f"Cannot use the store {self.path}: {error}. Check the disk and the file, or point DEILE_HOME at"
                " another directory."
            ) from error

    async def _open(self) -> aiosqlite.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not self.path.exists():
            self.path.touch(mode=0o600)
        connection = await aiosqlite.connect(self.path, timeout=_BUSY_S, isolation_level=None)
        try:
            connection.row_factory = sqlite3.Row
            while not await self._try_to_migrate(connection):
                await asyncio.sleep(0.05)
            await connection.execute_fetchall("PRAGMA synchronous = NORMAL")
            if _FULL_FSYNC:
                await connection.execute_fetchall("PRAGMA checkpoint_fullfsync = ON")
        except BaseException:
            await connection.close()
            raise
        return connection

    async def _try_to_migrate(self, connection: aiosqlite.Connection) -> bool:
        """Apply any pending migrations. Return False if another process is migrating, so that the caller retries.

        A lease is needed because SQLite's busy timeout does not cover the switch to WAL.
        """
        if not await self._pending(connection):
            return True
        try:
            with lease(self.path.parent, "migration"):
                await connection.execute_fetchall("PRAGMA journal_mode = WAL")
                async with _atomic(connection):
                    for statement in await self._pending(connection):
                        await connection.execute_fetchall(statement)
        except LeaseHeld:
            return False
        return True

    async def _pending(self, connection: aiosqlite.Connection) -> list[str]:
        has_versions = await connection.execute_fetchall("SELECT 1 FROM sqlite_master WHERE name = 'versions'")
        rows = await connection.execute_fetchall("SELECT name, version FROM versions") if has_versions else []
        return pending([CORE, *self._tables()], {row[0]: row[1] for row in rows}, str(self.path))


def _sync_file(write_ahead_log: Path) -> None:
    """Each commit is in the log, or else in the database, which SQLite syncs before it reuses or deletes the log.

    Closing a file drops the process's locks on it. That is safe here, because SQLite never locks the log.
    """
    with suppress(FileNotFoundError), write_ahead_log.open("rb") as file:
        if _FULL_FSYNC:
            with suppress(OSError):  # Some file systems lack it.
                fcntl.fcntl(file, _FULL_FSYNC)
        os.fsync(file.fileno())


@asynccontextmanager
async def _atomic(connection: aiosqlite.Connection) -> AsyncIterator[None]:
    try:
        await connection.execute_fetchall("BEGIN IMMEDIATE")
        yield
        await connection.commit()
    except BaseException:
        await connection.rollback()
        raise
