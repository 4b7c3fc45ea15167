"""Serving HTTP routes beside other work, behind a Bearer token."""

from __future__ import annotations

import asyncio
import hmac
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, cast

import uvicorn
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from deile._contracts.errors import DeileError, UsageError

if TYPE_CHECKING:
    from deile._state.secrets import Redactor


_IS_ADMIN_KEY = "deile.admin"
_MAX_BODY_BYTES = 100_000


class RequestRefused(Exception):
    """Raised by a route to answer with an HTTP error."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def json_route(
    path: str,
    handler: Callable[..., Awaitable[object]],
    redact: Redactor,
    *,
    body: type[BaseModel] | None = None,
    status: int = 200,
    acts: bool = False,
    query: Collection[str] = (),
) -> Route:
    """A route that answers with what `handler` returns, as redacted JSON.

    The handler gets the path's parameters by name, and those in `query` if the URL has them. With `body` the route is a
    POST, and the parsed body is the handler's first argument. A route that `acts` changes something, and needs the
    admin token.
    """

    async def endpoint(request: Request) -> JSONResponse:
        try:
            if acts and not request.scope[_IS_ADMIN_KEY]:
                raise RequestRefused(403, "FORBIDDEN", "This token only reads. Use the admin token.")
            arguments = [body.model_validate_json(await read_limited_body(request, _MAX_BODY_BYTES))] if body else []
            options = {name: value for name, value in request.query_params.items() if name in query}
            result = await handler(*arguments, **request.path_params, **options)
            return JSONResponse(redact.within(to_jsonable_python(result)), status)
        except ValidationError as error:
            first_error = error.errors()[0]
            field = ".".join(map(str, first_error["loc"])) or "body"
            return _error_response(400, "BAD_REQUEST", f"{field}: {first_error['msg']}")
        except DeileError as error:
            kind = (400, "BAD_REQUEST") if isinstance(error, UsageError) else (409, "FAILED")
            return _error_response(*kind, redact.within(str(error)))

    return Route(path, endpoint, methods=["POST" if body else "GET"])


async def read_limited_body(request: Request, most: int) -> bytes:
    """Read the request's body, and refuse the request if the body has more than `most` bytes."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise RequestRefused(413, "TOO_LARGE", f"A request's body may have at most {most:,} bytes.")
    return bytes(body)


def _error_response(status: int, code: str, message: str) -> JSONResponse:
    return JSONResponse({"error": {"code": code, "message": message}}, status)


def _has_token(given: Sequence[str], token: str) -> bool:
    return bool(token) and any(hmac.compare_digest(candidate.encode(), token.encode()) for candidate in given)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command handles signals itself.

    async def stop(self, served: asyncio.Task[None]) -> None:
        """Let open requests finish. With none open, skip uvicorn's own shutdown, which sleeps for up to 0.2 s."""
        if served.done() or not self.started or self.server_state.tasks:
            self.should_exit = True
            await served
            return
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        served.cancel()
        await asyncio.wait([served])


@asynccontextmanager
async def serve_http(
    routes: Sequence[BaseRoute],
    host: str,
    port: int,
    token: str,
    *,
    public: Collection[str] = (),
    keyed: Collection[str] = (),
    admin: str = "",
) -> AsyncIterator[int]:
    """Serve starlette routes while the block runs. Yields the port. Every path but the `public` ones needs a token.

    `keyed` names other headers that may hold the token. `admin` is a second token, which also opens the routes that
    change something. Raises `OSError` if the address cannot be bound.
    """

    def refuse(request: Request, error: Exception) -> JSONResponse:
        refusal = cast(RequestRefused, error)
        return _error_response(refusal.status, refusal.code, str(refusal))

    application = Starlette(routes=routes, exception_handlers={RequestRefused: refuse})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = [headers.get(name, "") for name in keyed]
        if scheme.lower() == "bearer":
            given.append(bearer)
        scope[_IS_ADMIN_KEY] = _has_token(given, admin)
        allowed = _has_token(given, token) or scope[_IS_ADMIN_KEY] or scope["path"] in public
        answer = (
            application
            if allowed
            else _error_response(401, "UNAUTHORIZED", "Send the header Authorization: Bearer TOKEN.")
        )
        await answer(scope, receive, send)

    config = uvicorn.Config(
        guarded, interface="asgi3", lifespan="off", ws="none", log_config=None, access_log=False, limit_concurrency=200
    )
    config.timeout_graceful_shutdown = 2
    with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listening:
        # Connections inherit it. Without it, each reply on a kept connection waits 40 ms for an acknowledgement.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = _Server(config)
        served = asyncio.create_task(server.serve([listening]))
        try:
            yield listening.getsockname()[1]
        finally:
            await server.stop(served)
