"""One attempt at one model: reserve, stream, and book what it cost however it ends."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from deile._contracts.errors import LimitReached
from deile._contracts.events import Listener
from deile._contracts.failures import ProviderError
from deile._contracts.messages import AssistantMessage, Message, Usage
from deile._contracts.money import format_usd
from deile._contracts.provider import Billed, Reply, Request
from deile._models.meter import Meter, Reservation
from deile._models.models import Model
from deile._models.pool import Pool
from deile._models.tokens import BYTES_PER_TOKEN, Gauge, Prompt, weight
from deile._settings import declared


@dataclass
class _Seen:
    billed: Billed | None = None
    reply: Reply | None = None
    streamed: int = 0


@dataclass(frozen=True)
class Caller:
    pool: Pool
    meter: Meter
    gauge: Gauge
    session: str

    async def call(self, model: Model, prompt: Prompt, effort: str | None, listener: Listener) -> Reply:
        name, settings = str(model), self.pool.app.settings
        self.pool.provider(model.provider)  # A provider that cannot load must fail before money is set aside.
        likely = self.gauge.likely(name, prompt)
        wanted = min(settings[declared.MAX_OUTPUT], model.max_output or settings[declared.MAX_OUTPUT])
        if model.window:  # Some servers refuse a request whose longest reply would not fit.
            wanted = min(wanted, max(model.window // 8, model.window - likely * 3 // 2))
        reservation = await self.meter.reserve(model, self.gauge.bound(name, prompt), wanted, effort)
        request = Request(
            model.id,
            _for_model(name, prompt),
            system=prompt.system,
            tools=prompt.tools,
            max_output=reservation.max_output,
            effort=effort,
            session=self.session,
        )
        seen, refused = _Seen(), False
        try:
            await self._stream(model, request, seen, listener)
        except ProviderError:
            refused = not (seen.billed or seen.streamed)
            raise
        except TimeoutError:
            silence = settings[declared.SILENCE]
            raise ProviderError("unavailable", f"no answer for {silence:g} s ({declared.SILENCE.key})") from None
        finally:
            await _despite_cancellation(
                self.meter.release(reservation) if refused else self._book(reservation, seen, likely)
            )
        if seen.reply is None:
            raise ProviderError("unavailable", "the reply was cut off")
        if seen.billed and seen.billed.usage.input_tokens:
            self.gauge.measured(name, prompt, seen.billed.usage)
        if seen.reply.stop == "length" and (cap := reservation.tight):
            raise LimitReached(
                f"Stopped at the cap of {format_usd(cap.micros or 0)} ({cap.name}): the reply needed more than was"
                " left. Raise the cap to go on.",
                account=cap.account,
            )
        return replace(seen.reply, message=replace(seen.reply.message, model=name))

    async def _stream(self, model: Model, request: Request, seen: _Seen, listener: Listener) -> None:
        silence, clock = self.pool.app.settings[declared.SILENCE], asyncio.get_running_loop().time
        stream = self.pool.provider(model.provider).stream(request)
        async with asyncio.timeout(silence) as deadline, aclosing(stream) as chunks:
            async for chunk in chunks:
                deadline.reschedule(clock() + silence)
                if isinstance(chunk, Billed):
                    seen.billed = chunk
                elif isinstance(chunk, Reply):
                    seen.reply = chunk
                else:
                    seen.streamed += len(chunk.text)
                    listener(chunk)

    async def _book(self, reservation: Reservation, seen: _Seen, likely_input: int) -> None:
        billed = seen.billed
        if billed and billed.final and (billed.usage != Usage() or billed.micros is not None):
            await self.meter.settle(reservation, billed.usage, billed.micros, estimated=False)
            return
        usage = billed.usage if billed and billed.usage.input_tokens else Usage(likely_input)
        written = max(seen.streamed, weight(seen.reply.message) if seen.reply else 0) // BYTES_PER_TOKEN
        usage = replace(usage, output_tokens=min(reservation.max_output, max(usage.output_tokens, written)))
        await self.meter.settle(reservation, usage, None, estimated=True)


async def _despite_cancellation(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise


def _for_model(name: str, prompt: Prompt) -> list[Message]:
    """The conversation without empty replies, which services refuse, and without other models' reasoning state."""
    messages: list[Message] = []
    for message in prompt.messages:
        if not isinstance(message, AssistantMessage):
            messages.append(message)
        elif message.calls or message.text.strip():
            messages.append(replace(message, native=None) if message.native and message.model != name else message)
    return messages
