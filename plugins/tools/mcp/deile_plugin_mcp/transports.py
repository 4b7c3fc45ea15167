"""The SDK's side. Importing it takes seconds, so nothing does until a server is needed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from deile.api import App, Process, talking
from deile_plugin_mcp.servers import Address

_INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LANG", "LC_ALL", "TMPDIR", "TZ")

logging.getLogger("mcp").addHandler(logging.NullHandler())  # Or its tracebacks would land in the conversation.


@asynccontextmanager
async def client(app: App, address: Address, started: Callable[[Process], None]) -> AsyncIterator[Client]:
    async with AsyncExitStack() as exits:
        transport: Any
        if address.command:
            transport = _stdio(app, address, started)
        elif address.type == "sse":
            transport = sse_client(address.url, address.headers)
        else:
            http = httpx2.AsyncClient(headers=address.headers, timeout=httpx2.Timeout(30, read=None))
            transport = streamable_http_client(address.url, http_client=await exits.enter_async_context(http))
        yield await exits.enter_async_context(Client(transport, validate_tool_results=False))


@asynccontextmanager
async def _stdio(app: App, address: Address, started: Callable[[Process], None]) -> AsyncIterator[tuple[Any, Any]]:
    """Through DEILE's own runner, so that the server and all that it starts end with DEILE, however that ends."""
    env = {name: app.env[name] for name in _INHERITED if name in app.env} | address.env
    heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, said = anyio.create_memory_object_stream[SessionMessage]()
    async with talking([address.command, *address.args], cwd=app.project, env=env) as (process, output, input):
        started(process)

        async def listen() -> None:
            with heard:
                async for line in output:
                    with suppress(ValueError):  # Many servers print a banner.
                        await heard.send(
                            SessionMessage(types.jsonrpc_message_adapter.validate_json(line, by_name=False))
                        )

        async def speak() -> None:
            with said:
                async for sent in said:
                    input.write(sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

        tasks = [asyncio.create_task(listen()), asyncio.create_task(speak())]
        try:
            yield incoming, outgoing
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
