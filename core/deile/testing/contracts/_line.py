"""Calls one provider directly. It is loaded as DEILE loads it, but with no retries, spending caps or agent."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from deile._app.app import App
from deile._app.catalog import Catalog
from deile._app.runtime import Runtime
from deile._contracts.events import ReasoningDelta, TextDelta
from deile._contracts.failures import ProviderError
from deile._contracts.messages import AssistantMessage, Message
from deile._contracts.provider import Billed, Chunk, Provider, Reply, Request, ToolSchema
from deile._models.pool import Pool
from deile.hookspecs import ProviderSpec

SYSTEM = "You are a careful assistant."
TOOLS = (
    ToolSchema(
        "look_up",
        "Find a word in the dictionary.",
        {
            "type": "object",
            "properties": {"word": {"type": "string"}, "limit": {"type": "integer", "minimum": 1}},
            "required": ["word"],
        },
    ),
    ToolSchema("clock", "Tell the time.", {"type": "object", "properties": {}}),
)


@dataclass
class CallOutcome:
    """The chunks that one call of the provider streamed, and its error if it failed."""

    chunks: list[Chunk] = field(default_factory=list)
    error: ProviderError | None = None

    @property
    def replies(self) -> list[Reply]:
        return [chunk for chunk in self.chunks if isinstance(chunk, Reply)]

    @property
    def reply(self) -> Reply:
        if self.error:
            raise self.error
        (reply,) = self.replies
        return reply

    @property
    def message(self) -> AssistantMessage:
        return self.reply.message

    @property
    def billed(self) -> Billed | None:
        return next((chunk for chunk in reversed(self.chunks) if isinstance(chunk, Billed)), None)

    def pieces(self, kind: type[TextDelta | ReasoningDelta]) -> list[str]:
        return [chunk.text for chunk in self.chunks if isinstance(chunk, kind)]


class Line:
    """A direct connection to the provider of a `provider:model`. Each call reads the environment variables again."""

    def __init__(self, model: str) -> None:
        self.provider, _, self.model = model.partition(":")
        self._catalog = Catalog((), ())

    def specs(self) -> dict[str, ProviderSpec]:
        return dict(App(Runtime(self._catalog), {}).active_project.providers)

    def efforts(self) -> Sequence[str]:
        return self._load(App(Runtime(self._catalog), {})).efforts(self.model)

    def ask(self, *messages: Message, **options: Any) -> CallOutcome:
        defaults: dict[str, Any] = {"system": SYSTEM, "tools": TOOLS, "session": "contract"}
        return asyncio.run(self._ask(Request(self.model, messages, **defaults | options)))

    async def _ask(self, request: Request) -> CallOutcome:
        app = App(Runtime(self._catalog), {})
        outcome = CallOutcome()
        async with app.runtime.cleanup, aclosing(self._load(app).stream(request)) as chunks:
            try:
                async for chunk in chunks:
                    outcome.chunks.append(chunk)
            except ProviderError as error:
                outcome.error = error
        return outcome

    def _load(self, app: App) -> Provider:
        return Pool(app).provider(self.provider)
