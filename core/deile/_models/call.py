"""One attempt at one model: reserve its cost, stream the reply, and record the cost however it ends."""

from __future__ import annotations

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, replace

from deile._contracts.events import Listener
from deile._contracts.failures import ProviderError, output_limit
from deile._contracts.messages import AssistantMessage, Message, Usage, UserMessage
from deile._contracts.provider import Billed, Reply, Request
from deile._models.meter import Meter
from deile._models.models import Model
from deile._models.pool import Pool
from deile._models.tokens import BYTES_PER_TOKEN, Prompt, TokenCounter, message_size
from deile._settings import declared


@dataclass
class _StreamState:
    billed: Billed | None = None
    reply: Reply | None = None
    streamed: int = 0


class OutputLimitLowered(Exception):
    """The service has named a lower output limit, which the next call will respect."""


@dataclass(frozen=True)
class Caller:
    pool: Pool
    meter: Meter
    token_counter: TokenCounter
    session: str

    async def call(self, model: Model, prompt: Prompt, effort: str | None, listener: Listener) -> Reply:
        with self.pool.app.telemetry.span("deile.llm.call", model.attributes):
            return await self._call(model, prompt, effort, listener)

    async def _call(self, model: Model, prompt: Prompt, effort: str | None, listener: Listener) -> Reply:
        name = str(model)
        settings = self.pool.app.settings
        self.pool.provider(model.provider)  # A provider that cannot load must fail before money is set aside.
        likely = self.token_counter.likely(name, prompt)
        wanted = min(filter(None, [settings[declared.MAX_OUTPUT], model.max_output, self.pool.output_limits.get(name)]))
        if model.window:  # Some servers refuse a request whose longest reply would not fit.
            wanted = min(wanted, max(model.window // 8, model.window - likely * 3 // 2))
        reservation = await self.meter.reserve(model, self.token_counter.bound(name, prompt), wanted, effort)
        request = Request(
            model.id,
            _for_model(name, prompt),
            system=prompt.system,
            tools=prompt.tools,
            max_output=reservation.max_output,
            effort=effort,
            session=self.session,
        )
        seen = _StreamState()
        refused = False
        try:
            await self._stream(model, request, seen, listener)
        except ProviderError as error:
            refused = not (seen.billed or seen.streamed)
            limit = output_limit(str(error))
            if error.failure == "invalid" and limit and limit < request.max_output:
                self.pool.output_limits[name] = limit
                raise OutputLimitLowered from error
            raise
        except TimeoutError:
            silence = settings[declared.SILENCE]
            raise ProviderError("unavailable", f"no answer for {silence:g} s ({declared.SILENCE.key})") from None
        finally:
            if refused:
                await self.meter.release(reservation)
            else:
                written = max(seen.streamed, message_size(seen.reply.message) if seen.reply else 0) // BYTES_PER_TOKEN
                await self.meter.settle(reservation, seen.billed, Usage(likely, written), cut=seen.reply is None)
        if seen.reply is None:
            raise ProviderError("unavailable", "the reply was cut off")
        if seen.billed and seen.billed.usage.input_tokens > 0:
            self.token_counter.measured(name, prompt, seen.billed.usage)
        if seen.reply.stop == "length":
            reservation.raise_if_cut_by_cap()
        message = seen.reply.message
        # After tool results, an empty reply can mean that the work is done. After a user's message it is a failure.
        asked = isinstance(prompt.messages[-1], UserMessage)
        if asked and seen.reply.stop == "complete" and not (message.calls or message.text.strip()):
            raise ProviderError("unavailable", "the reply was empty")
        return replace(seen.reply, message=replace(message, model=name))

    async def _stream(self, model: Model, request: Request, seen: _StreamState, listener: Listener) -> None:
        silence = self.pool.app.settings[declared.SILENCE]
        clock = asyncio.get_running_loop().time
        stream = self.pool.provider(model.provider).stream(request)
        async with asyncio.timeout(silence) as deadline, aclosing(stream) as chunks:
            async for chunk in chunks:
                deadline.reschedule(clock() + silence)
                if isinstance(chunk, Billed):
                    seen.billed = chunk
                elif isinstance(chunk, Reply):
                    seen.reply = chunk
                elif chunk.text:  # An empty one only shows that the call is alive.
                    seen.streamed += len(chunk.text)
                    listener(chunk)


def _for_model(name: str, prompt: Prompt) -> list[Message]:
    """The conversation without empty replies, which services refuse, and without other models' reasoning state."""
    messages: list[Message] = []
    for message in prompt.messages:
        if not isinstance(message, AssistantMessage):
            messages.append(message)
        elif message.calls or message.text.strip():
            messages.append(replace(message, native=None) if message.native and message.model != name else message)
    return messages
