"""Listing, reading, copying and erasing stored sessions. None of this needs a model."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from deile._agent.compaction import NOTE
from deile._agent.session import Compacted, Erased, MessageAdded, SessionChoices, SessionOpened, new_id, write_lease
from deile._app.app import App
from deile._contracts.messages import Message, UserMessage

_SUMMARIES = """
    SELECT session, max(at) AS last, sum(kind = ?2) AS messages,
        max(iif(kind = ?1, json_extract(data, '$.folder'), '')) AS folder,
        max(json_extract(data, '$.parent')) AS parent,
        (SELECT substr(json_extract(bodies.data, '$.message.text'), 1, 400) FROM ledger AS said JOIN bodies USING (id)
            WHERE said.session = ledger.session AND said.kind = ?2 ORDER BY id LIMIT 1) AS opening
    FROM ledger WHERE kind IN (?1, ?2, ?3) AND (subject IS NULL OR ?4)
    GROUP BY session HAVING sum(kind = ?3) = 0 ORDER BY last DESC, max(id) DESC
"""


@dataclass(frozen=True)
class SessionSummary:
    id: str
    folder: Path | None
    last: datetime
    messages: int
    opening: str
    """The start of its first message."""
    parent: str | None


@dataclass(frozen=True)
class StoredMessage:
    id: int
    at: datetime
    message: Message

    @property
    def is_from_user(self) -> bool:
        """False for a message that DEILE itself sent in the user's role."""
        return isinstance(self.message, UserMessage) and not self.message.text.startswith(NOTE)


class Sessions:
    def __init__(self, app: App) -> None:
        self._app = app

    async def summaries(self, *, workers: bool = False) -> list[SessionSummary]:
        """The user's sessions, latest first, and with `workers` the pipeline's too."""
        return [
            SessionSummary(
                row["session"],
                Path(row["folder"]) if row["folder"] else None,
                datetime.fromisoformat(row["last"]),
                row["messages"],
                row["opening"] or "",
                row["parent"],
            )
            for row in await self._app.store.query(
                _SUMMARIES, SessionOpened.kind, MessageAdded.kind, Erased.kind, workers
            )
        ]

    async def transcript(self, session: str, *, last: int | None = None) -> list[StoredMessage]:
        """Every message, including those that have been compacted since."""
        entries = await self._app.ledger.read(MessageAdded, session=session, last=last)
        return [StoredMessage(entry.id, entry.at, entry.record.message) for entry in entries if entry.record.message]

    async def create(self, directory: Path) -> str:
        """A new session with no messages."""
        session = new_id()
        await self._app.ledger.append(SessionOpened(folder=str(directory)), session=session)
        return session

    async def fork(self, parent: str, *, before: StoredMessage | None = None) -> str:
        """A new session that starts as a copy of this one, up to a message. The parent is not changed."""
        session, ledger = new_id(), self._app.ledger
        async with self._app.store.transaction():
            for entry in await ledger.read(SessionOpened, MessageAdded, Compacted, SessionChoices, session=parent):
                if isinstance(entry.record, SessionOpened):
                    await ledger.append(entry.record.model_copy(update={"parent": parent}), session=session)
                elif not before or entry.id < before.id or isinstance(entry.record, SessionChoices):
                    await ledger.append(entry.record, session=session, at=entry.at)
        return session

    async def erase(self, session: str) -> None:
        """Delete its messages for good, keeping its costs and audit trail. Raises `LeaseHeld` if it is open."""
        store = self._app.store
        with write_lease(self._app, session):
            await store.query("PRAGMA secure_delete = ON")
            async with store.transaction():
                await store.query("DELETE FROM bodies WHERE id IN (SELECT id FROM ledger WHERE session = ?)", session)
                await self._app.ledger.append(Erased(), session=session)
