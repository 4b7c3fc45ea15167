"""Serving HTTP routes beside other work, behind a Bearer token."""

from __future__ import annotations

import asyncio
import hmac
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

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


_ADMIN, _BODY_BYTES = "deile.admin", 100_000


class Refusal(Exception):
    """How a route says no."""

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
) -> Route:
    """`handler` gets the path's parameters by name, and with `body`, which makes it a POST, that first.

    One that `acts` needs the admin token.
    """

    async def endpoint(request: Request) -> JSONResponse:
        try:
            if acts and not request.scope[_ADMIN]:
                raise Refusal(403, "FORBIDDEN", "This token only reads. Use the admin token.")
            given = [body.model_validate_json(await limited_body(request, _BODY_BYTES))] if body else []
            return JSONResponse(redact.within(to_jsonable_python(await handler(*given, **request.path_params))), status)
        except ValidationError as error:
            fault = error.errors()[0]
            return _refusal(400, "BAD_REQUEST", f"{'.'.join(map(str, fault['loc'])) or 'body'}: {fault['msg']}")
        except DeileError as error:
            kind = (400, "BAD_REQUEST") if isinstance(error, UsageError) else (409, "FAILED")
            return _refusal(*kind, redact.within(str(error)))

    return Route(path, endpoint, methods=["POST" if body else "GET"])


async def limited_body(request: Request, most: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise Refusal(413, "TOO_LARGE", f"A request may have {most:,} bytes.")
    return bytes(body)


def _refusal(status: int, code: str, message: str) -> JSONResponse:
    return JSONResponse({"error": {"code": code, "message": message}}, status)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the command's to handle.


@asynccontextmanager
async def serving(
    routes: Sequence[BaseRoute],
    host: str,
    port: int,
    token: str,
    *,
    public: Collection[str] = (),
    keyed: Collection[str] = (),
    admin: str = "",
) -> AsyncIterator[int]:
    """Serve starlette routes while the block runs, and give the port. Only `public` paths need no token.

    `keyed` names more headers that may hold the token. `admin` is a second one, which also opens the routes that act.
    Raises `OSError` if the address cannot be had.
    """

    def refuse(request: Request, error: Exception) -> JSONResponse:
        assert isinstance(error, Refusal)
        return _refusal(error.status, error.code, str(error))

    routed = Starlette(routes=routes, exception_handlers={Refusal: refuse})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = [bearer * (scheme.lower() == "bearer"), *(headers.get(name, "") for name in keyed)]
        known, scope[_ADMIN] = (
            bool(wanted) and any(hmac.compare_digest(one.encode(), wanted.encode()) for one in given)
            for wanted in (token, admin)
        )
        let_in = known or scope[_ADMIN] or scope["path"] in public
        answer = routed if let_in else _refusal(401, "UNAUTHORIZED", "Send the header Authorization: Bearer TOKEN.")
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
            server.should_exit = True
            await served
