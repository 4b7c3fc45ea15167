"""Listing, reading, copying and erasing stored sessions. None of this needs a model."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from deile._agent.compaction import NOTE
from deile._agent.session import Compacted, Erased, MessageAdded, SessionChoices, SessionOpened, new_id, write_lease
from deile._agent.session_list import SessionSummary, list_sessions
from deile._app.runtime import Runtime
from deile._contracts.messages import Message, UserMessage


@dataclass(frozen=True)
class StoredMessage:
    id: int
    at: datetime
    message: Message

    @property
    def is_from_user(self) -> bool:
        """Whether the user wrote this message. False for a message that DEILE itself sent in the user's role."""
        return isinstance(self.message, UserMessage) and not self.message.text.startswith(NOTE)


class Sessions:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def summaries(self, *, workers: bool = False) -> list[SessionSummary]:
        """The user's sessions, latest first, and with `workers` the pipeline's too."""
        return await list_sessions(self._runtime.store, workers=workers)

    async def transcript(self, session: str, *, last: int | None = None) -> list[StoredMessage]:
        """Every message, including those that have been compacted since."""
        entries = await self._runtime.ledger.read(MessageAdded, session=session, last=last)
        return [StoredMessage(entry.id, entry.at, entry.record.message) for entry in entries if entry.record.message]

    async def create(self, directory: Path) -> str:
        """Create a session with no messages, and return its id."""
        session = new_id()
        await self._runtime.ledger.append(SessionOpened(folder=str(directory)), session=session)
        return session

    async def fork(self, parent: str, *, before: StoredMessage | None = None) -> str:
        """Copy a session, leaving out the message `before` and all later ones. Returns the copy's id."""
        session = new_id()
        ledger = self._runtime.ledger
        async with self._runtime.store.transaction():
            for entry in await ledger.read(SessionOpened, MessageAdded, Compacted, SessionChoices, session=parent):
                if isinstance(entry.record, SessionOpened):
                    await ledger.append(entry.record.model_copy(update={"parent": parent}), session=session)
                elif not before or entry.id < before.id or isinstance(entry.record, SessionChoices):
                    await ledger.append(entry.record, session=session, at=entry.at)
        return session

    async def erase(self, session: str) -> None:
        """Permanently delete a session's messages, keeping its costs and audit trail.

        Raises `LeaseHeld` if the session is open.
        """
        store = self._runtime.store
        with write_lease(self._runtime, session):
            await store.query("PRAGMA secure_delete = ON")
            async with store.transaction():
                await store.query("DELETE FROM bodies WHERE id IN (SELECT id FROM ledger WHERE session = ?)", session)
                await self._runtime.ledger.append(Erased(), session=session)
