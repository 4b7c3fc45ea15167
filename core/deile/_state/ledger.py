"""The ledger: an append-only log of records. Sessions, costs, the audit trail and the pipeline's state are in it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from deile._state.secrets import Redactor
from deile._state.store import Store


class Record(BaseModel):
    """The base class of everything in the ledger. Give every new field a default, so that old records still load."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: ClassVar[str]
    """The record type's name. It must be unique, so start it with your plugin's name: `pipeline.merged`."""
    version: ClassVar[int] = 1
    body: ClassVar[frozenset[str]] = frozenset()
    """The fields that are stored separately, so that pruning can delete them. They then have their defaults."""


_R = TypeVar("_R", bound=Record)
_R_co = TypeVar("_R_co", bound=Record, covariant=True)


@dataclass(frozen=True)
class Entry(Generic[_R_co]):
    id: int
    at: datetime
    session: str | None
    subject: str | None
    record: _R_co


def _stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds")


class Ledger:
    def __init__(self, store: Store, redact: Redactor) -> None:
        self._store, self._redact = store, redact

    async def append(
        self, record: Record, *, session: str | None = None, subject: str | None = None, at: datetime | None = None
    ) -> None:
        """Store a record, with its secrets redacted."""
        row = self._row(record, session, subject, at)
        await self._store.query("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", *row)

    def _row(
        self, record: Record, session: str | None, subject: str | None, at: datetime | None = None
    ) -> tuple[object, ...]:
        data = self._redact.within(record.model_dump())
        body = _json({name: data.pop(name) for name in record.body}) if record.body else None
        return _stamp(at or datetime.now(UTC)), record.kind, record.version, session, subject or None, _json(data), body

    async def read(
        self,
        *kinds: type[_R],
        session: str | None = None,
        subject: str | None = None,
        since: datetime | None = None,
        last: int | None = None,
    ) -> list[Entry[_R]]:
        """The records of these kinds, oldest first. With `last`, only that many of the newest."""
        types = {kind.kind: kind for kind in kinds}
        filters = {"session = ?": session, "subject = ?": subject, "at >= ?": since and _stamp(since)}
        conditions = {test: value for test, value in filters.items() if value is not None}
        where = " AND ".join([f"kind IN ({', '.join('?' * len(types))})", *conditions])
        rows = await self._store.query(
            "SELECT * FROM entries"
            f" WHERE id IN (SELECT id FROM ledger WHERE {where} ORDER BY id DESC LIMIT ?) ORDER BY id",
            *types,
            *conditions.values(),
            -1 if last is None else last,
        )
        return [
            Entry(
                row["id"],
                datetime.fromisoformat(row["at"]),
                row["session"],
                row["subject"],
                types[row["kind"]].model_validate(json.loads(row["data"]) | json.loads(row["body"] or "{}")),
            )
            for row in rows
        ]


def _json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=str)
