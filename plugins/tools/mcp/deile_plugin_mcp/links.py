"""A session's connections. Each is made when it is first needed, and again after it has broken."""

from __future__ import annotations

import asyncio
import importlib
import json
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from deile.api import App, Process, ToolError, one_line
from deile_plugin_mcp import CALL, START
from deile_plugin_mcp.servers import Server

if TYPE_CHECKING:
    from mcp import Client, types

_MOST_TOOLS = 2_000
_TRANSPORTS = "deile_plugin_mcp.transports"


class Link:
    """The SDK's client must be entered and left by one task, so each link has its own."""

    def __init__(self, app: App, server: Server) -> None:
        self._app, self.server = app, server
        self._tools: dict[str, types.Tool] = {}
        self._client: Client | None = None
        self._process: Process | None = None
        self._hung_up = False  # It is seen before the process's end is, and a server may even linger.
        self._failure, self._settled = "it was stopped", asyncio.Event()
        self._task = asyncio.create_task(self._hold())

    @property
    def broken(self) -> bool:
        return self._hung_up or self._task.done() or bool(self._process and self._process.code is not None)

    async def tools(self) -> dict[str, types.Tool]:
        """Those that are allowed, by their full names."""
        await self._settled.wait()
        if not self._client:
            raise ToolError(f"The MCP server {self.server.name} is not available: {self._failure}")
        return {self.server.name_of(name): tool for name, tool in self._tools.items() if self.server.offers(name)}

    async def call(self, name: str, arguments: Mapping[str, Any]) -> types.CallToolResult:
        tool, client = (await self.tools())[name], self._client
        assert client
        from mcp import ConnectionClosedError  # The SDK is loaded by now.

        try:
            async with asyncio.timeout(self._app.settings[CALL]):
                return await client.call_tool(tool.name, dict(arguments))
        except TimeoutError:
            raise ToolError(f"{name} did not answer in time ({CALL.key}). It may have had its effect.") from None
        except Exception as error:  # noqa: BLE001  The SDK passes on whatever its transport raises.
            self._hung_up |= isinstance(error, ConnectionClosedError)
            raise ToolError(f"{name} failed: {self._explained(error)}") from None

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _hold(self) -> None:
        try:
            transports = await _imported(_TRANSPORTS)
            async with (
                asyncio.timeout(self._app.settings[START]) as patience,
                transports.client(self._app, self.server.address, self._started) as client,
            ):
                await self._list(client)
                patience.reschedule(None)
                self._client = client
                self._settled.set()
                await asyncio.Future()
        except Exception as error:  # noqa: BLE001
            self._failure = self._explained(error)
        finally:
            self._client = None
            self._settled.set()

    async def _list(self, client: Client) -> None:
        page = await client.list_tools()
        self._tools = {tool.name: tool for tool in page.tools}
        while page.next_cursor and len(self._tools) < _MOST_TOOLS:
            page = await client.list_tools(cursor=page.next_cursor)
            self._tools |= {tool.name: tool for tool in page.tools}
        names = json.dumps(list(self._tools))
        await self._app.store.query("INSERT OR REPLACE INTO mcp_tools VALUES (?, ?)", self.server.key, names)

    def _started(self, process: Process) -> None:
        self._process = process

    def _explained(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = (
            f"it did not start in time ({START.key})" if isinstance(error, TimeoutError) else str(error) or repr(error)
        )
        said = self._process.read().strip()[-400:] if self._process else ""
        return one_line(f"{reason.rstrip('.')}. {said and f'It said: {said}'}", 700)


@dataclass
class Links:
    _open: dict[str, Link] = field(default_factory=dict)

    async def to(self, app: App, server: Server) -> Link:
        if (link := self._open.get(server.name)) and (link.broken or link.server != server):
            await self._open.pop(server.name).close()
        if server.name not in self._open:
            self._open[server.name] = Link(app, server)
        return self._open[server.name]

    def tried(self, server: Server) -> bool:
        return server.name in self._open

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for link in self._open.values()))


async def _imported(module: str) -> Any:
    """In a thread that holds up neither the turn nor the exit."""

    def load() -> None:
        with suppress(ImportError):  # It is raised again below.
            importlib.import_module(module)

    (thread := threading.Thread(target=load, daemon=True)).start()
    while thread.is_alive():
        await asyncio.sleep(0.02)
    return importlib.import_module(module)
