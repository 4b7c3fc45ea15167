"""The metering proxy between a coding CLI and its provider.

The CLI gets a temporary token, and the proxy adds the real key. The proxy reserves money before each call, records the
cost afterwards, and sees provider errors before the CLI does.
"""

import asyncio
import functools
import itertools
import json
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import httpx
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from deile.api import App, Billed, DeileError, Endpoint, Listener, Models, Notice, ProviderError, Tap
from deile.internal import Meter, Model, Reservation, core_settings, retry_wait
from deile_support.provider_transport import provider_transport
from deile_support.server import serve_http

_BODY_BYTES = 32_000_000
_SHUTDOWN_WAIT_S = 1
_KEY_HEADERS = ("x-api-key", "x-goog-api-key")
_FORWARDED_HEADERS = re.compile(r"accept|user-agent|anthropic-(version|beta)|openai-beta|originator|session.id|x-app")
_OUTPUT_EVENT = re.compile(rb'delta"|"parts"')
_FATAL_FAILURES = ("auth", "credit", "rate_limit", "unavailable", "unreachable")
"""The provider errors that end the run. A CLI would retry them for minutes, or report them as success."""
_ssl_context = functools.cache(httpx.create_ssl_context)


@dataclass
class _Reply:
    """What has been seen of the provider's reply to one call."""

    billed: Billed | None = None
    error: ProviderError | None = None
    started: bool = False
    """Whether the CLI has been sent any of it."""
    has_output: bool = False

    def was_refused(self, error: ProviderError | None) -> bool:
        """Whether the call failed in a way that costs nothing."""
        return error is not None and not (error.may_be_billed or self.billed or self.has_output)


@dataclass
class Proxy:
    """The local HTTP server through which one run of a CLI reaches its provider."""

    app: App
    model: Model
    meter: Meter
    listener: Listener
    stop: asyncio.Future[DeileError] = field(default_factory=asyncio.Future)
    """Resolved, with the reason, when the run must stop."""
    error: ProviderError | None = None
    """The error of the last call, if it failed."""
    calls: int = 0

    def __post_init__(self) -> None:
        self._spec = Models(self.app).providers[self.model.provider]
        self._credentials = self.app.settings.credentials(self._spec.secrets, self._spec.url_variable)
        self._taps: list[type[Tap]] = [self.app.catalog.load(target) for target in self._spec.taps.values()]
        self._broken_streams = 0
        self._last_request: dict[str, tuple[bytes, int]] = {}  # By model: its body and its count of input tokens.
        self._relays: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serve(self, apis: tuple[str, ...]) -> AsyncIterator[Endpoint]:
        token = f"deile-{secrets.token_hex(20)}"
        routes = [Route("/{path:path}", self, methods=["POST"])]
        self._timeouts = httpx.Timeout(self.app.settings[core_settings.SILENCE], connect=10).as_dict()
        async with (
            # A client on top of the transport would add only cookies and default headers, and time to each call.
            provider_transport(httpx, self._spec, verify=_ssl_context()) as self._transport,
            serve_http(routes, "127.0.0.1", 0, token, keyed=_KEY_HEADERS) as port,
        ):
            try:
                yield Endpoint(next(api for api in apis if api in self._spec.taps), f"http://127.0.0.1:{port}", token)
            finally:
                await self._shut_down()

    async def _shut_down(self) -> None:
        """Wait briefly for open calls: a CLI can exit on a reply's last text, just before the token counts arrive."""
        self._stop_run(DeileError("The run is over."))
        if self._relays:
            await asyncio.wait(self._relays, timeout=_SHUTDOWN_WAIT_S)
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        relay = asyncio.create_task(self._answer(Request(scope, receive), send))
        self._relays.add(relay)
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
        except Exception as error:  # noqa: BLE001  Any failure of the metering must stop the run.
            failure = error if isinstance(error, DeileError) else DeileError(f"The proxy failed: {error!r}")
        if isinstance(failure, ProviderError) and failure.failure not in _FATAL_FAILURES:
            status = 404 if failure.failure == "model" else 400
        else:
            status = 400
            self._stop_run(failure)
        if not reply.started:
            body = {
                "type": "error",
                "error": {"type": "invalid_request_error", "message": self.app.redact(str(failure))},
            }
            await JSONResponse(body, status)(request.scope, request.receive, send)

    async def _relay(self, request: Request, send: Send, reply: _Reply) -> None:
        """Forward one call within the caps, retrying where the provider's error allows it."""
        raw = await _read_body(request)
        with _rejecting_malformed_requests():
            tap = self._find_tap(request.url.path, raw)
            model = Models(self.app).find(f"{self.model.provider}:{_model_id(tap)}")
            requested_output = tap.max_output or self.app.settings[core_settings.MAX_OUTPUT]
        max_output = max(1, int(min(requested_output, model.max_output or requested_output)))
        for attempt in itertools.count(1):
            with self.app.telemetry.span("deile.llm.call", model.attributes) as span:
                reservation = await self.meter.reserve(model, self._max_input_tokens(model, raw), max_output, None)
                failure = None
                try:
                    await self._forward(request, tap, reservation.max_output, send, reply)
                    break
                except ProviderError as error:
                    self.error = failure = error
                    span["error.type"] = error.failure
                    wait = retry_wait(self.app.settings, error, attempt)
                    if wait is None:
                        raise
                    self.listener(Notice(f"{model}: {str(error).rstrip('.')}. Trying again in {wait:.1f} s."))
                finally:
                    await self._settle(reservation, reply, failure or reply.error, raw)
            await asyncio.sleep(wait)
        # The CLI retries a broken stream by itself, so the proxy only limits how many can break in a row.
        self.error = reply.error
        self._broken_streams = self._broken_streams + 1 if reply.error else 0
        if reply.error and retry_wait(self.app.settings, reply.error, self._broken_streams) is None:
            raise reply.error
        if reply.billed and reply.billed.usage.output_tokens >= reservation.max_output:
            reservation.raise_if_cut_by_cap()

    def _find_tap(self, path: str, raw: bytes) -> Tap:
        for tap_class in self._taps:
            if match := re.search(f"(?:{tap_class.route})$", path):
                return tap_class(self._spec, match[0], json.loads(raw))
        raise ProviderError("model", f"{path} is not a route that DEILE can meter")

    def _max_input_tokens(self, model: Model, raw: bytes) -> int:
        """An upper bound: the previous request's token count, plus one token for each byte that differs from it."""
        previous, previous_tokens = self._last_request.get(model.id, (b"", 0))
        prefix = _common_prefix_length(previous, raw)
        suffix = _common_prefix_length(previous[prefix:][::-1], raw[prefix:][::-1])
        return min(len(raw), previous_tokens + len(raw) - prefix - suffix)

    async def _forward(self, request: Request, tap: Tap, max_output: int, send: Send, reply: _Reply) -> None:
        """Send the call to the provider. Once the CLI has received data, errors go in `reply` and are not raised."""
        with _rejecting_malformed_requests():
            content = json.dumps(tap.bounded(max_output), separators=(",", ":")).encode()
        key = self._credentials.key or "none"
        if not key.isascii() or not key.isprintable():
            raise ProviderError("auth", "the API key contains an invalid character")
        query = tuple((name, value) for name, value in request.query_params.items() if name in ("alt", "beta"))
        url = _provider_url(self._credentials.url or self._spec.url or "", tap.path, query)
        headers = {name: value for name, value in request.headers.items() if _FORWARDED_HEADERS.fullmatch(name)}
        headers |= {"content-type": "application/json", **tap.authorization(key)}
        call = httpx.Request("POST", url, content=content, headers=headers, extensions={"timeout": self._timeouts})
        try:
            async with aclosing(await self._transport.handle_async_request(call)) as response:
                if response.status_code != 200:
                    raise _provider_error(response.status_code, await response.aread(), dict(response.headers))
                await self._stream_back(response, tap, send, reply)
        except httpx.RequestError as error:
            if not reply.started:
                raise ProviderError.from_connection(f"cannot reach {url.netloc.decode()} ({error!r})", error) from None
            reply.error = ProviderError("unavailable", "the reply was cut off")
        await send({"type": "http.response.body"})

    async def _stream_back(self, response: httpx.Response, tap: Tap, send: Send, reply: _Reply) -> None:
        content_type = response.headers.get("content-type", "application/json")
        headers = [(b"content-type", content_type.encode())]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        reply.started = True
        self.calls += 1
        pending = bytearray()
        async for chunk in response.aiter_bytes():
            pending += chunk
            if len(pending) > _BODY_BYTES:
                raise DeileError(f"{self.model.provider} sent an event of more than {_BODY_BYTES // 1_000_000} MB.")
            if content_type.startswith("text/event-stream") and b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    if line.startswith(b"data:"):
                        _read_event(tap, line[5:], reply)
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        _read_event(tap, pending.removeprefix(b"data:"), reply)

    async def _settle(self, reservation: Reservation, reply: _Reply, error: ProviderError | None, raw: bytes) -> None:
        if reply.was_refused(error):
            await self.meter.release(reservation)
            return
        if reply.billed and reply.billed.usage.input_tokens > 0:
            self._last_request[reservation.model.id] = raw, reply.billed.usage.input_tokens
        await self.meter.settle(reservation, reply.billed)

    def _stop_run(self, error: DeileError) -> None:
        if not self.stop.done():
            self.stop.set_result(error)


@functools.lru_cache
def _provider_url(address: str, path: str, query: tuple[tuple[str, str], ...]) -> httpx.URL:
    base = httpx.URL(address)
    return base.copy_with(path=base.path.rstrip("/") + path).copy_merge_params(query)


async def _read_body(request: Request) -> bytes:
    raw = bytearray()
    async for chunk in request.stream():
        raw += chunk
        if len(raw) > _BODY_BYTES:
            raise ProviderError("overflow", f"the request is larger than {_BODY_BYTES // 1_000_000} MB")
    return bytes(raw)


def _model_id(tap: Tap) -> str:
    if not tap.model.strip():
        raise ProviderError("model", "the request names no model")
    return tap.model


@contextmanager
def _rejecting_malformed_requests() -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ProviderError("invalid", f"the request cannot be metered ({error!r})") from None


def _read_event(tap: Tap, data: bytes | bytearray, reply: _Reply) -> None:
    """Take the usage or the error from one event. Without any usage, the call is charged at its worst case."""
    if _OUTPUT_EVENT.search(data):
        reply.has_output = True
    if b'"usage' in data or b'"error"' in data:
        try:
            events = json.loads(data)
            for event in events if isinstance(events, list) else [events]:
                reply.billed = tap.read(event) or reply.billed
        except ProviderError as error:
            reply.error = error
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            pass


def _provider_error(status: int, content: bytes, headers: dict[str, str]) -> ProviderError:
    text = content[:10_000].decode(errors="replace")
    try:
        message = str(json.loads(text)["error"]["message"])
    except (LookupError, TypeError, ValueError):
        message = text
    return ProviderError.from_http(status, message, codes=text, headers=headers)


def _common_prefix_length(first: bytes, second: bytes) -> int:
    """The length of the common prefix, by binary search: comparing slices is much faster than a loop over bytes."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
