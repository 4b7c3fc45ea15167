"""`deile serve`. Each SDK takes seconds to import, so each command imports only its own."""

import click

from deile.api import App, Foreground, UsageError, model_options, with_app
from deile.internal import mark_as_agent


@click.group()
def serve() -> None:
    """Run a server on stdin and stdout. Put one of these commands in the other program's settings."""


@serve.command()
@click.option("--write", is_flag=True, help="Let the client open issues and comment, which can start paid work.")
@with_app
async def mcp(app: App, write: bool) -> None:
    """Offer this project's issues, its pipeline's status and your costs to another agent."""
    _require_stdio(app)
    from deile_plugin_serve.mcp_server import build_server

    mark_as_agent()
    await build_server(app, write=write).run_stdio_async()


@serve.command()
@model_options
@with_app
async def acp(app: App) -> None:
    """Act as an editor's agent, over the Agent Client Protocol."""
    _require_stdio(app)
    from deile_plugin_serve.acp_agent import EditorAgent

    await EditorAgent(app).serve()


def _require_stdio(app: App) -> None:
    if Foreground.of(app).live or app.out.json:
        raise UsageError("A server needs stdin and stdout to itself: run it outside the REPL, and without --json.")
