"""The database: opening, migrating and transactions."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import aiosqlite

from deile._contracts.errors import DeileError
from deile._state.schema import CORE, pending
from deile._system.lease import LeaseHeld, lease
from deile.hookspecs import Tables

_BUSY_S = 30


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

    def check_readable(self, versions: Mapping[str, int], name: str) -> None:
        """Raise `UsageError` if a store with these table versions comes from a newer release."""
        pending([CORE, *self._tables()], versions, name)

    async def _close(self) -> None:
        if self._connection:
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


@asynccontextmanager
async def _atomic(connection: aiosqlite.Connection) -> AsyncIterator[None]:
    try:
        await connection.execute_fetchall("BEGIN IMMEDIATE")
        yield
        await connection.commit()
    except BaseException:
        await connection.rollback()
        raise
