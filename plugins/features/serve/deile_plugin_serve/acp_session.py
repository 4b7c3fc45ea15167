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
    Question,
    ReasoningDelta,
    TextDelta,
    ToolStarted,
    UserMessage,
)
from deile_plugin_serve.acp_content import update_for, verbatim

_Choice = Literal["once", "session", "always", "no"]
_OPTIONS: dict[_Choice, tuple[str, Any]] = {
    "once": ("Allow", "allow_once"),
    "session": ("Allow in this session", "allow_always"),
    "no": ("Refuse", "reject_once"),
}


class Session:
    agent: Agent

    def __init__(self, app: App, editor: acp.Client) -> None:
        self.app, self._editor = app, editor
        self.turn: asyncio.Task[str] | None = None
        self._updates: asyncio.Queue[Any] = asyncio.Queue()
        self._word: TextDelta | ReasoningDelta | None = None
        self._exits = AsyncExitStack()

    async def open(self, resume: str | None = None, persona: str | None = None) -> None:
        await self._exits.aclose()
        agent = Agent(self.app, self._hear, resume=resume, terms=Assignment(persona=persona, ask=self._ask))
        self.agent = await self._exits.enter_async_context(agent)

    async def close(self) -> None:
        if self.turn:
            self.turn.cancel()
            await asyncio.wait([self.turn])
        await self._exits.aclose()

    async def prompt(self, message: UserMessage) -> Any:
        """Why it stopped. Every update is sent before that is known to the editor."""
        self.app.reload()
        self.turn, sender = asyncio.create_task(self.agent.turn(message)), asyncio.create_task(self._send())
        try:
            await asyncio.wait([self.turn])
            self._flush()
            await self._updates.join()
            if self.turn.cancelled():
                return "cancelled"
            self.turn.result()
        except LimitReached as error:
            await self._editor.session_update(self.agent.session, update_for(TextDelta(f"\n\n{error}")))
            return "max_turn_requests"
        except ProviderError as error:
            if error.failure != "refusal":
                raise
            return "refusal"
        finally:
            sender.cancel()
        return "end_turn"

    def _hear(self, event: Event) -> None:
        if isinstance(event, TextDelta | ReasoningDelta) and (not self._word or type(event) is type(self._word)):
            ready, rest = self.app.redact.split((self._word.text if self._word else "") + event.text)
            self._word = replace(event, text=rest)
            self._queue(replace(event, text=ready))
            return
        self._flush()
        if isinstance(event, TextDelta | ReasoningDelta):
            self._hear(event)
        else:
            self._queue(event)

    def _flush(self) -> None:
        word, self._word = self._word, None
        if word:
            self._queue(word)

    def _queue(self, event: Event) -> None:
        spec = self.app.catalog.tools.get(event.name) if isinstance(event, ToolStarted) else None
        safe = replace(
            event, **{key: self.app.redact(value) for key, value in vars(event).items() if isinstance(value, str)}
        )
        if not (isinstance(event, TextDelta | ReasoningDelta) and not event.text) and (
            update := update_for(safe, spec.risk if spec else "")
        ):
            self._updates.put_nowait(update)

    async def _send(self) -> None:
        while True:
            update = await self._updates.get()
            with suppress(ConnectionError):  # The editor has gone, and the turn is about to be ended.
                await self._editor.session_update(self.agent.session, update)
            self._updates.task_done()

    async def _ask(self, question: Question) -> _Choice:
        await self._updates.join()
        offered = {name: option for name, option in _OPTIONS.items() if name != "session" or question.lasting}
        options = [
            schema.PermissionOption(option_id=key, name=name, kind=kind) for key, (name, kind) in offered.items()
        ]
        title = self.app.redact(f"{question.tool}: {question.reason}")
        call = schema.ToolCallUpdate(tool_call_id=question.call_id, title=title, content=verbatim(question.preview))
        outcome = (await self._editor.request_permission(self.agent.session, call, options)).outcome
        chosen = outcome.option_id if isinstance(outcome, schema.AllowedOutcome) else None
        return next((name for name in offered if name == chosen), "no")
