"""One conversation with an editor."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, Literal

import acp
from acp import schema

from deile.api import (
    Agent,
    App,
    Assignment,
    Event,
    LimitReached,
    ProviderError,
    ReasoningDelta,
    TextDelta,
    ToolStarted,
    UserMessage,
)
from deile.internal import Question
from deile_plugin_serve.acp_content import as_code_block, to_update

_Choice = Literal["once", "session", "always", "no"]
_OPTIONS: dict[_Choice, tuple[str, Any]] = {
    "once": ("Allow", "allow_once"),
    "session": ("Allow in this session", "allow_always"),
    "no": ("Refuse", "reject_once"),
}


class Session:
    """Runs an agent's turns, and sends their events and permission questions to the editor."""

    agent: Agent

    def __init__(self, app: App, editor: acp.Client) -> None:
        self.app = app
        self.turn: asyncio.Task[str] | None = None
        self._editor = editor
        self._updates: asyncio.Queue[Any] = asyncio.Queue()
        self._held_back: TextDelta | ReasoningDelta | None = None
        """The end of the streamed text, kept until it is clear that it is not the start of a secret."""
        self._cleanup = AsyncExitStack()

    async def open(self, resume: str | None = None, persona: str | None = None) -> None:
        await self._cleanup.aclose()
        assignment = Assignment(persona=persona, ask=self._ask_permission)
        agent = Agent(self.app, self._on_event, resume=resume, terms=assignment)
        self.agent = await self._cleanup.enter_async_context(agent)

    async def close(self) -> None:
        if self.turn:
            self.turn.cancel()
            await asyncio.wait([self.turn])
        await self._cleanup.aclose()

    async def prompt(self, message: UserMessage) -> Any:
        """Run a turn, and return ACP's stop reason after all of the turn's updates have been sent."""
        self.app.reload()
        self.turn = asyncio.create_task(self.agent.turn(message))
        sender = asyncio.create_task(self._send_updates())
        try:
            await asyncio.wait([self.turn])
            self._flush()
            await self._updates.join()
            if self.turn.cancelled():
                return "cancelled"
            self.turn.result()
        except LimitReached as error:
            await self._editor.session_update(self.agent.session, to_update(TextDelta(f"\n\n{error}")))
            return "max_turn_requests"
        except ProviderError as error:
            if error.failure != "refusal":
                raise
            return "refusal"
        finally:
            sender.cancel()
        return "end_turn"

    def _on_event(self, event: Event) -> None:
        if not isinstance(event, TextDelta | ReasoningDelta):
            self._flush()
            self._enqueue(event)
            return
        if type(event) is not type(self._held_back):
            self._flush()
        held_text = self._held_back.text if self._held_back else ""
        safe_text, rest = self.app.redact.split(held_text + event.text)
        self._held_back = replace(event, text=rest)
        self._enqueue(replace(event, text=safe_text))

    def _flush(self) -> None:
        if self._held_back:
            self._enqueue(self._held_back)
        self._held_back = None

    def _enqueue(self, event: Event) -> None:
        if isinstance(event, TextDelta | ReasoningDelta) and not event.text:
            return
        tool = self.app.catalog.tools.get(event.name) if isinstance(event, ToolStarted) else None
        redacted_fields: dict[str, Any] = {
            name: self.app.redact(value) for name, value in vars(event).items() if isinstance(value, str)
        }
        update = to_update(replace(event, **redacted_fields), tool.risk if tool else "")
        if update:
            self._updates.put_nowait(update)

    async def _send_updates(self) -> None:
        while True:
            update = await self._updates.get()
            with suppress(ConnectionError):  # The editor has disconnected, and the turn is about to be cancelled.
                await self._editor.session_update(self.agent.session, update)
            self._updates.task_done()

    async def _ask_permission(self, question: Question) -> _Choice:
        await self._updates.join()
        offered = [choice for choice in _OPTIONS if choice != "session" or question.lasting]
        options = []
        for choice in offered:
            label, kind = _OPTIONS[choice]
            options.append(schema.PermissionOption(option_id=choice, name=label, kind=kind))
        title = self.app.redact(f"{question.tool}: {question.reason}")
        call = schema.ToolCallUpdate(
            tool_call_id=question.call_id, title=title, content=as_code_block(question.preview)
        )
        response = await self._editor.request_permission(self.agent.session, call, options)
        if isinstance(response.outcome, schema.AllowedOutcome):
            for choice in offered:
                if choice == response.outcome.option_id:
                    return choice
        return "no"
