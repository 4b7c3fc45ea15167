"""Serving HTTP routes beside other work, behind a Bearer token."""

from __future__ import annotations

import asyncio
import hmac
import socket
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute
from starlette.types import Receive, Scope, Send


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
) -> AsyncIterator[int]:
    """Serve starlette routes while the block runs, and give the port. Only `public` paths need no token.

    `keyed` names more headers that may hold the token. Raises `OSError` if the address cannot be had.
    """
    routed = Starlette(routes=routes)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = [bearer * (scheme.lower() == "bearer"), *(headers.get(name, "") for name in keyed)]
        known = bool(token) and any(hmac.compare_digest(one.encode(), token.encode()) for one in given)
        refusal = {"error": {"code": "UNAUTHORIZED", "message": "Send the header Authorization: Bearer TOKEN."}}
        answer = routed if known or scope["path"] in public else JSONResponse(refusal, 401)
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
