"""The metering proxy. It holds the real key, reaches one provider, pays for each call, and sees each error first."""

import asyncio
import functools
import itertools
import json
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from deile.api import (
    App,
    Billed,
    DeileError,
    Endpoint,
    Listener,
    Meter,
    Model,
    Models,
    Notice,
    ProviderError,
    Reservation,
    Tap,
    Usage,
    retry_wait,
    serving,
)

_BODY_BYTES = 32_000_000
_BYTES_PER_TOKEN = 4
_LINGER_S = 1
_KEYED = ("x-api-key", "x-goog-api-key")
_FORWARDED = re.compile(r"accept|user-agent|anthropic-(version|beta)|openai-beta|originator|session.id|x-app")
_ENDS_THE_RUN = ("auth", "credit", "rate_limit", "unavailable", "unreachable")
"""Left to themselves, CLIs retry these for minutes, or report them as success."""
_certificates = functools.cache(httpx.create_ssl_context)


@dataclass
class _Reply:
    billed: Billed | None = None
    error: ProviderError | None = None
    events: int = 0
    begun: bool = False
    whole: bool = False


@dataclass
class Proxy:
    app: App
    model: Model
    meter: Meter
    listener: Listener
    stop: asyncio.Future[DeileError] = field(default_factory=asyncio.Future)
    """Set when the run cannot go on."""
    error: ProviderError | None = None
    """Why the last call failed, if it did."""
    calls: int = 0

    def __post_init__(self) -> None:
        self._spec = Models(self.app).providers[self.model.provider]
        self._given = self.app.settings.credentials(self._spec.secrets, self._spec.url_variable)
        self._taps: list[type[Tap]] = [self.app.catalog.load(target) for target in self._spec.taps.values()]
        self._models, self._broken = {self.model.id: self.model}, 0
        self._last: dict[str, tuple[bytes, int]] = {}
        self._relays: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serve(self, apis: tuple[str, ...]) -> AsyncIterator[Endpoint]:
        token, routes = f"deile-{secrets.token_hex(20)}", [Route("/{path:path}", self, methods=["POST"])]
        timeout = httpx.Timeout(self._setting("model.timeout_s"), connect=10)
        async with (
            httpx.AsyncClient(timeout=timeout, verify=_certificates()) as self._client,
            serving(routes, "127.0.0.1", 0, token, keyed=_KEYED) as port,
        ):
            try:
                yield Endpoint(next(api for api in apis if api in self._spec.taps), f"http://127.0.0.1:{port}", token)
            finally:
                await self._hang_up()

    async def _hang_up(self) -> None:
        """A CLI can exit on a reply's last words, a moment before its count arrives."""
        self._halt(DeileError("The run is over."))
        if self._relays:
            await asyncio.wait(self._relays, timeout=_LINGER_S)
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._relays.add(relay := asyncio.create_task(self._answer(Request(scope, receive), send)))
        relay.add_done_callback(self._relays.discard)
        await asyncio.wait([relay])

    async def _answer(self, request: Request, send: Send) -> None:
        reply = _Reply()
        try:
            if self.stop.done():
                raise self.stop.result()
            await self._relay(request, send, reply)
            return
        except ClientDisconnect:
            return
        except Exception as error:  # noqa: BLE001  Whatever goes wrong with the metering, the run must not go on blind.
            failure = error if isinstance(error, DeileError) else DeileError(f"The proxy failed: {error!r}")
        if isinstance(failure, ProviderError) and failure.failure not in _ENDS_THE_RUN:
            status = 404 if failure.failure == "model" else 400
        else:
            status = 400
            self._halt(failure)
        if not reply.begun:
            body = {
                "type": "error",
                "error": {"type": "invalid_request_error", "message": self.app.redact(str(failure))},
            }
            await JSONResponse(body, status)(request.scope, request.receive, send)

    async def _relay(self, request: Request, send: Send, reply: _Reply) -> None:
        raw = await _body(request)
        with _understood():
            tap = self._tap(request.url.path, raw)
            model, wanted = self._model(tap.model), tap.max_output or self._setting("model.max_output_tokens")
        for tried in itertools.count(1):
            most = int(min(wanted, model.max_output or wanted))
            with self.app.telemetry.span("deile.llm.call", model.attributes) as span:
                reservation = await self.meter.reserve(model, self._bound(model, raw), max(1, most), None)
                try:
                    await self._forward(request, tap, reservation.max_output, send, reply)
                    break
                except ProviderError as error:
                    self.error, span["error.type"] = error, error.failure
                    if (wait := retry_wait(self.app.settings, error, tried)) is None:
                        raise
                    self.listener(Notice(f"{model}: {str(error).rstrip('.')}. Trying again in {wait:.1f} s."))
                finally:
                    await self._pay(reservation, reply, raw)
            await asyncio.sleep(wait)
        # A stream that broke is the CLI's to try again, but not for ever.
        self.error, self._broken = reply.error, (self._broken + 1 if reply.error else 0)
        if reply.error and retry_wait(self.app.settings, reply.error, self._broken) is None:
            raise reply.error
        if reply.billed and reply.billed.usage.output_tokens >= reservation.max_output:
            reservation.blame_cap()

    def _tap(self, path: str, raw: bytes) -> Tap:
        for kind in self._taps:
            if found := re.search(f"(?:{kind.route})$", path):
                return kind(self._spec, found[0], json.loads(raw))
        raise ProviderError("model", f"{path} is not a route that DEILE can meter")

    def _model(self, name: str) -> Model:
        """A CLI may use other models on the side, but none that would escape the caps."""
        if name not in self._models:
            self._models[name] = Models(self.app).find(f"{self.model.provider}:{name}")
        if name != self.model.id and not self._models[name].price:
            raise ProviderError("model", f"the price of {name} is unknown")
        return self._models[name]

    def _bound(self, model: Model, raw: bytes) -> int:
        """No token is shorter than a byte, and what the last request shares with this one has been counted."""
        last, tokens = self._last.get(model.id, (b"", 0))
        start = _shared(last, raw)
        return min(len(raw), tokens + len(raw) - start - _shared(last[start:][::-1], raw[start:][::-1]))

    async def _forward(self, request: Request, tap: Tap, max_output: int, send: Send, reply: _Reply) -> None:
        """Raises only before the CLI has been sent anything."""
        with _understood():
            content = json.dumps(tap.bounded(max_output), separators=(",", ":")).encode()
        if not (key := self._given.key or "none").isascii() or not key.isprintable():
            raise ProviderError("auth", "the key holds a character that no key has")
        base = httpx.URL(self._given.url or self._spec.url or "")
        query = {name: value for name, value in request.query_params.items() if name in ("alt", "beta")}
        url = base.copy_with(path=base.path.rstrip("/") + tap.path).copy_merge_params(query)
        headers = {name: value for name, value in request.headers.items() if _FORWARDED.fullmatch(name)}
        headers |= {"content-type": "application/json", **tap.authorization(key)}
        reply.whole = False
        try:
            async with self._client.stream("POST", url, content=content, headers=headers) as response:
                if response.status_code != 200:
                    reply.whole = True
                    raise _refusal(response.status_code, await response.aread(), dict(response.headers))
                await self._pass_on(response, tap, send, reply)
        except httpx.RequestError as error:
            reply.whole = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.UnsupportedProtocol)
            if not reply.begun:
                raise ProviderError("unreachable", f"cannot reach {url.netloc.decode()} ({error!r})") from None
            reply.error = ProviderError("unavailable", "the reply was cut off")
        await send({"type": "http.response.body"})

    async def _pass_on(self, response: httpx.Response, tap: Tap, send: Send, reply: _Reply) -> None:
        kind = response.headers.get("content-type", "application/json")
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind.encode())]})
        reply.begun, self.calls, rest = True, self.calls + 1, bytearray()
        async for chunk in response.aiter_bytes():
            rest += chunk
            if len(rest) > _BODY_BYTES:
                raise DeileError(f"{self.model.provider} sent an event of more than {_BODY_BYTES // 1_000_000} MB.")
            if kind.startswith("text/event-stream") and b"\n" in chunk:
                *lines, rest = rest.split(b"\n")
                for line in lines:
                    if line.startswith(b"data:"):
                        _read(tap, line[5:], reply)
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        _read(tap, rest.removeprefix(b"data:"), reply)
        reply.whole = True

    async def _pay(self, reservation: Reservation, reply: _Reply, raw: bytes) -> None:
        if reply.whole and not reply.begun:
            await self.meter.release(reservation)
            return
        if reply.billed and reply.billed.usage.input_tokens > 0:
            self._last[reservation.model.id] = raw, reply.billed.usage.input_tokens
        guess = Usage(len(raw) // _BYTES_PER_TOKEN, reply.events)
        await self.meter.settle(reservation, reply.billed, guess, cut=not reply.whole)

    def _halt(self, error: DeileError) -> None:
        if not self.stop.done():
            self.stop.set_result(error)

    def _setting(self, key: str) -> Any:
        return self.app.settings[self.app.catalog.settings[key]]


async def _body(request: Request) -> bytes:
    raw = bytearray()
    async for chunk in request.stream():
        raw += chunk
        if len(raw) > _BODY_BYTES:
            raise ProviderError("overflow", f"the request is larger than {_BODY_BYTES // 1_000_000} MB")
    return bytes(raw)


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ProviderError("invalid", f"the request cannot be metered ({error!r})") from None


def _read(tap: Tap, data: bytes | bytearray, reply: _Reply) -> None:
    """What cannot be read is left to the estimate."""
    reply.events += 1
    if b'"usage' in data or b'"error"' in data:
        try:
            events = json.loads(data)
            for event in events if isinstance(events, list) else [events]:
                reply.billed = tap.read(event) or reply.billed
        except ProviderError as error:
            reply.error = error
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            pass


def _refusal(status: int, content: bytes, headers: dict[str, str]) -> ProviderError:
    text = content[:10_000].decode(errors="replace")
    try:
        message = str(json.loads(text)["error"]["message"])
    except (LookupError, TypeError, ValueError):
        message = text
    return ProviderError.from_http(status, message, codes=text, headers=headers)


def _shared(one: bytes, other: bytes) -> int:
    """The length of their common start."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low
