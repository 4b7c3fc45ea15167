"""Stores a conversation in the ledger. Messages are only appended, and each is stored before the next step."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from pydantic import Field

from deile._agent.system_prompt import system_prompt
from deile._agent.tool_list import Substitute, initial_substitutes, initial_tool_list, tools_for_model
from deile._app.app import App
from deile._app.runtime import Runtime
from deile._contracts.errors import UsageError
from deile._contracts.messages import AssistantMessage, Message, ToolCall, ToolResult
from deile._contracts.provider import ToolSchema
from deile._models.tokens import Prompt
from deile._state.ledger import Record

_INTERRUPTED = "The session was interrupted before this call finished. It may have had part of its effect."


class SessionOpened(Record):
    """The first record of a session. It fixes the system prompt and tool list, so that prompt caches stay valid."""

    kind = "session.opened"
    body = frozenset({"system", "tools", "substitutes"})

    folder: str
    parent: str | None = None
    system: str = ""
    tools: tuple[ToolSchema, ...] = ()
    substitutes: tuple[Substitute, ...] = ()


class MessageAdded(Record):
    kind = "session.message"
    body = frozenset({"message", "notes"})

    message: Message | None = Field(default=None, discriminator="role")
    notes: dict[str, str] = Field(default_factory=dict)
    """Extra text that was sent with the message, by key: instructions, skills, memories or a persona."""


class Compacted(Record):
    """Records a compaction: these messages replace all earlier ones."""

    kind = "session.compacted"
    body = frozenset({"messages"})

    messages: tuple[Message, ...] = ()


class SessionChoices(Record):
    """The model, effort and persona that the user chose for this session. They hold until the user chooses again."""

    kind = "session.steered"

    model: str | None = None
    effort: str | None = None
    persona: str | None = None


class Erased(Record):
    """Records that the session's messages were deleted, as by `deile sessions prune`."""

    kind = "session.erased"


def new_id() -> str:
    return uuid4().hex[:12]


def write_lease(runtime: Runtime, session: str) -> AbstractContextManager[None]:
    message = f"Session {session} is open in another DEILE process. Close it there."
    return runtime.lease(f"session {session}", held=message)


class Session:
    def __init__(self, app: App, session_id: str, subject: str | None) -> None:
        self.id = session_id
        self.messages: list[Message] = []
        self.visible_notes: dict[str, str] = {}
        """The latest note of each key, while the model can still see it."""
        self.note_keys: set[str] = set()
        """The keys of all notes that were ever sent."""
        self._app = app
        self._subject = subject
        self._call_ids: set[str] = set()
        self._opened = SessionOpened(folder="")

    def prompt(self, model_id: str) -> Prompt:
        tools = tools_for_model(self._opened.tools, self._opened.substitutes, model_id)
        return Prompt(self._opened.system, tuple(tools), self.messages)

    async def freeze(self, folder: Path, *, for_worker: bool = False) -> bool:
        """Fix the system prompt and the tool list for this session. Return False if they were already fixed."""
        if self._opened.system:
            return False
        tools = tuple(initial_tool_list(self._app.active_project, self._app.out, for_worker=for_worker))
        substitutes = tuple(initial_substitutes(self._app.active_project, self._app.out, for_worker=for_worker))
        system = await system_prompt(self._app, folder, for_worker=for_worker)
        self._opened = SessionOpened(folder=str(folder), system=system, tools=tools, substitutes=substitutes)
        return True

    async def begin(self, folder: Path, *, for_worker: bool) -> None:
        if await self.freeze(folder, for_worker=for_worker):
            await self._store(self._opened)
        elif self._opened.folder != self._app.redact(str(folder)) and not self._subject:
            self._app.out.warn(f"This session began in {self._opened.folder}. Its tools now work in {folder}.")

    async def load(self) -> None:
        entries = await self._app.ledger.read(SessionOpened, MessageAdded, Compacted, Erased, session=self.id)
        if not entries:
            raise UsageError(
                f"There is no session '{self.id}'. `deile sessions` lists them, and `deile resume` takes names."
            )
        self.messages = []
        self.visible_notes = {}
        for entry in entries:
            match entry.record:
                case Erased():
                    raise UsageError(
                        f"The messages of session {self.id} were deleted by retention. Start a new session."
                    )
                case SessionOpened() as opened:
                    self._opened = opened
                case MessageAdded(message=message, notes=notes) if message:
                    self._append(message, notes)
                case Compacted(messages=messages):
                    self._restart(messages)
        self._call_ids = {call.id for m in self.messages if isinstance(m, AssistantMessage) for call in m.calls}

    async def choices(self) -> SessionChoices:
        entries = await self._app.ledger.read(SessionChoices, session=self.id, last=1)
        return entries[0].record if entries else SessionChoices()

    async def save_choices(self, choices: SessionChoices) -> None:
        await self._store(choices)

    async def add(self, message: Message, notes: Mapping[str, str] | None = None) -> None:
        self._append(message, notes or {})
        await self._store(MessageAdded(message=message, notes=dict(notes or {})))

    async def add_reply(self, reply: AssistantMessage) -> AssistantMessage:
        """Store a reply in a form that every provider accepts. Returns it with valid call ids and its raw arguments."""
        reply = replace(reply, calls=tuple(map(self._with_valid_id, reply.calls)))
        await self.add(replace(reply, calls=tuple(map(_replayable, reply.calls))))
        return reply

    async def restart_from(self, messages: Sequence[Message]) -> None:
        await self._store(Compacted(messages=tuple(messages)))
        self._restart(messages)

    async def answer_open_calls(self, outputs: Mapping[str, str]) -> None:
        """Give a result to each call that an interrupt or a crash left without one. `outputs` is what some printed."""
        answered = set()
        for message in reversed(self.messages):
            if not isinstance(message, ToolResult):
                calls = message.calls if isinstance(message, AssistantMessage) else ()
                for call in [call for call in calls if call.id not in answered]:
                    so_far = f" Its output so far:\n{outputs[call.id]}" if call.id in outputs else ""
                    await self.add(ToolResult(call.id, call.name, _INTERRUPTED + so_far, ok=False))
                return
            answered.add(message.call_id)

    def _append(self, message: Message, notes: Mapping[str, str]) -> None:
        self.messages.append(replace(message, text="\n\n".join([message.text, *notes.values()])) if notes else message)
        self.visible_notes |= notes
        self.note_keys |= notes.keys()

    def _restart(self, messages: Sequence[Message]) -> None:
        """Replace the conversation. A note that is no longer in it stops being visible, so it can be sent again."""
        self.messages = list(messages)
        kept = [message.text for message in messages if not isinstance(message, AssistantMessage)]
        self.visible_notes = {
            key: note for key, note in self.visible_notes.items() if any(note in text for text in kept)
        }

    def _with_valid_id(self, call: ToolCall) -> ToolCall:
        if call.id in self._call_ids or not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call.id):
            call = replace(call, id=f"call_{uuid4().hex[:24]}")
        self._call_ids.add(call.id)
        return call

    async def _store(self, record: Record) -> None:
        await self._app.ledger.append(record, session=self.id, subject=self._subject)


def _replayable(call: ToolCall) -> ToolCall:
    """The call with a valid name and JSON arguments. Providers reject a history that has a malformed call."""
    try:
        is_object = isinstance(json.loads(call.arguments), dict)
    except (ValueError, RecursionError):
        is_object = False
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    return ToolCall(call.id, name, call.arguments if is_object else "{}")
