"""`deile mcp`."""

import asyncio

import click

from deile.api import App, ToolError, with_app
from deile_plugin_mcp import SERVERS
from deile_plugin_mcp.links import Links
from deile_plugin_mcp.servers import Server, servers


@click.command()
@with_app
async def mcp(app: App) -> int:
    """Start each MCP server, list the tools that the model is offered, and stop it. Exits 1 if one fails."""
    links, tools, errors = Links(), dict[str, list[str]](), dict[str, str]()

    async def look(server: Server) -> str:
        try:
            tools[server.name] = list(await (await links.to(app, server)).tools())
        except ToolError as error:
            errors[server.name] = str(error)
            return str(error)
        return "\n  ".join([f"{server.name}: {len(tools[server.name])} tools", *tools[server.name]])

    def complain(text: str) -> None:
        app.out.warn(text)
        errors["settings"] = f"{errors.get('settings', '')} {text}".strip()

    try:
        lines = await asyncio.gather(*map(look, servers(app, complain).values()))
    finally:
        await links.close()
    none = f"There are no MCP servers. Put them in the project's .mcp.json, or under {SERVERS.key}."
    app.out.result(
        {"status": "failed" if errors else "done", "tools": tools, "errors": errors}, *lines or [none] * (not errors)
    )
    return int(bool(errors))
