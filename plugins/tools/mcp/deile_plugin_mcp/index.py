"""Naming the servers' tools to the model, from what each listed last time. A message never waits for a server."""

import json
from collections.abc import Mapping

from deile.api import Observer, UserMessage
from deile_plugin_mcp.links import Links
from deile_plugin_mcp.servers import servers

_KEY, _CHARACTERS = "mcp.index", 1_500
_HOW = "Each tool is named mcp__SERVER__TOOL. describe_tool explains one, or for mcp__SERVER lists all."


class Index(Observer):
    async def notes(self, message: UserMessage, told: Mapping[str, str]) -> Mapping[str, str]:
        context, app, lines = self.context, self.context.app, []
        if context.unattended or context.delegated:
            return {}
        known, links = servers(app), context.state(Links)
        for server in known.values():
            rows = await app.store.query("SELECT names FROM mcp_tools WHERE server = ?", server.key)
            if not (rows or links.tried(server)):
                await links.to(app, server)  # It starts in the background, and the next message has its names.
            names = [server.name_of(name) for row in rows for name in json.loads(row[0]) if server.offers(name)]
            text = " ".join(name.removeprefix(server.name_of("")) for name in names)
            if len(text) > (room := _CHARACTERS // len(known)):
                text = f"{text[:room].rpartition(' ')[0]} and more"
            lines.append(f"{server.name}: {text if rows else '(not listed yet)'}")
        note = "\n".join(["<mcp_servers>", *([_HOW, *lines] if lines else ["None are left."]), "</mcp_servers>"])
        return {_KEY: note} if note != told.get(_KEY) and (lines or _KEY in told) else {}

    async def session_closed(self) -> None:
        await self.context.state(Links).close()
