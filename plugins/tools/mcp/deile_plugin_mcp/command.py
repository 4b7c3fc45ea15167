"""`deile mcp`."""

import asyncio

import click

from deile.api import App, ToolError, with_app
from deile_plugin_mcp.connections import Connections
from deile_plugin_mcp.servers import Server, load_servers
from deile_support.shared_settings import MCP_SERVERS


@click.command()
@with_app
async def mcp(app: App) -> int:
    """Start each MCP server, list the tools that the model is offered, and stop the server.

    Exits with 1 if any server fails.
    """
    connections = Connections()
    tools: dict[str, list[str]] = {}
    errors: dict[str, str] = {}

    async def describe(server: Server) -> str:
        try:
            connection = await connections.get(app, server)
            tools[server.name] = list(await connection.tools())
        except ToolError as error:
            errors[server.name] = str(error)
            return str(error)
        return "\n  ".join([f"{server.name}: {len(tools[server.name])} tools", *tools[server.name]])

    def report_bad_entry(text: str) -> None:
        app.out.warn(text)
        errors["settings"] = f"{errors.get('settings', '')} {text}".strip()

    try:
        servers = load_servers(app.active_project, report_bad_entry)
        lines = await asyncio.gather(*map(describe, servers.values()))
    finally:
        await connections.close()
    if not lines and not errors:
        lines = [f"There are no MCP servers. Add them to the project's .mcp.json, or to the setting {MCP_SERVERS.key}."]
    app.out.result({"status": "failed" if errors else "done", "tools": tools, "errors": errors}, *lines)
    return 1 if errors else 0
