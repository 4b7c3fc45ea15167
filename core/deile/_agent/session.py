"""A conversation in the ledger. It only grows, and each message is stored before the next step starts."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from pydantic import Field

from deile._agent.system import system_prompt
from deile._agent.toolbox import schemas
from deile._app.app import App
from deile._contracts.errors import UsageError
from deile._contracts.messages import AssistantMessage, Message, ToolCall, ToolResult
from deile._contracts.provider import ToolSchema
from deile._models.tokens import Prompt
from deile._state.ledger import Record

_INTERRUPTED = "The session was interrupted before this call finished. It may have had part of its effect."


class Opened(Record):
    """The system prompt and the tools are frozen here, which keeps caches warm and reasoning signatures valid."""

    kind = "session.opened"
    body = frozenset({"system", "tools"})

    folder: str
    parent: str | None = None
    system: str = ""
    tools: tuple[ToolSchema, ...] = ()


class Said(Record):
    kind = "session.message"
    body = frozenset({"message"})

    message: Message | None = Field(default=None, discriminator="role")


class Compacted(Record):
    """The conversation from here on starts with these messages."""

    kind = "session.compacted"
    body = frozenset({"messages"})

    messages: tuple[Message, ...] = ()


class Steered(Record):
    """The model and the effort that the user chose for this session. They hold until the user chooses again."""

    kind = "session.steered"

    model: str | None = None
    effort: str | None = None


class Erased(Record):
    """Retention has deleted the session's messages."""

    kind = "session.erased"


def new_id() -> str:
    return uuid4().hex[:12]


def write_lease(app: App, session: str) -> AbstractContextManager[None]:
    return app.lease(f"session {session}", held=f"Session {session} is open in another DEILE process. Close it there.")


class Session:
    def __init__(self, app: App, session_id: str, subject: str | None) -> None:
        self.id = session_id
        self.messages: list[Message] = []
        self._app, self._subject = app, subject
        self._call_ids: set[str] = set()
        self._opened = Opened(folder="")

    @property
    def prompt(self) -> Prompt:
        return Prompt(self._opened.system, self._opened.tools, self.messages)

    def freeze(self, folder: Path) -> bool:
        """Settle the system prompt and the tools. False if that was done before."""
        if self._opened.system:
            return False
        tools = tuple(schemas(self._app, unattended=self._subject is not None))
        self._opened = Opened(folder=str(folder), system=system_prompt(folder), tools=tools)
        return True

    async def begin(self, folder: Path) -> None:
        if self.freeze(folder):
            await self._store(self._opened)
        elif self._opened.folder != self._app.redact(str(folder)) and not self._subject:
            self._app.out.warn(f"This session began in {self._opened.folder}. Its tools now work in {folder}.")

    async def load(self) -> None:
        entries = await self._app.ledger.read(Opened, Said, Compacted, Erased, session=self.id)
        if not entries:
            raise UsageError(
                f"There is no session '{self.id}'. `deile sessions` lists them, and `deile resume` takes names."
            )
        self.messages = []
        for entry in entries:
            match entry.record:
                case Erased():
                    raise UsageError(f"The messages of session {self.id} were deleted by retention.")
                case Opened() as opened:
                    self._opened = opened
                case Said(message=message) if message:
                    self.messages.append(message)
                case Compacted(messages=messages):
                    self.messages = list(messages)
        self._call_ids = {call.id for m in self.messages if isinstance(m, AssistantMessage) for call in m.calls}

    async def steering(self) -> Steered:
        entries = await self._app.ledger.read(Steered, session=self.id, last=1)
        return entries[0].record if entries else Steered()

    async def steer(self, steered: Steered) -> None:
        await self._store(steered)

    async def add(self, message: Message) -> None:
        self.messages.append(message)
        await self._store(Said(message=message))

    async def add_reply(self, reply: AssistantMessage) -> AssistantMessage:
        """Store it in a form that any provider takes back. Returns it with the stored ids and its own arguments."""
        reply = replace(reply, calls=tuple(map(self._identified, reply.calls)))
        await self.add(replace(reply, calls=tuple(map(_replayable, reply.calls))))
        return reply

    async def restart_from(self, messages: Sequence[Message]) -> None:
        await self._store(Compacted(messages=tuple(messages)))
        self.messages = list(messages)

    async def answer_open_calls(self) -> None:
        """Give a result to each call that an interrupt or a crash left without one."""
        answered = set()
        for message in reversed(self.messages):
            if not isinstance(message, ToolResult):
                calls = message.calls if isinstance(message, AssistantMessage) else ()
                for call in [call for call in calls if call.id not in answered]:
                    await self.add(ToolResult(call.id, call.name, _INTERRUPTED, ok=False))
                return
            answered.add(message.call_id)

    def _identified(self, call: ToolCall) -> ToolCall:
        if call.id in self._call_ids or not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call.id):
            call = replace(call, id=f"call_{uuid4().hex[:24]}")
        self._call_ids.add(call.id)
        return call

    async def _store(self, record: Record) -> None:
        await self._app.ledger.append(record, session=self.id, subject=self._subject)


def _replayable(call: ToolCall) -> ToolCall:
    try:
        whole = isinstance(json.loads(call.arguments), dict)
    except (ValueError, RecursionError):
        whole = False
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return ToolCall(call.id, name, call.arguments if whole else "{}")
