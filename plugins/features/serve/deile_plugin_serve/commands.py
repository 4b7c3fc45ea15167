"""`deile serve`. Each SDK takes seconds to import, so only the one that is used is."""

import click

from deile.api import App, Foreground, UsageError, model_options, speak_for_an_agent, with_app


@click.group()
def serve() -> None:
    """Speak a protocol on stdin and stdout. Name one of these commands in the other program's settings."""


@serve.command()
@click.option("--write", is_flag=True, help="Let the client open issues and comment, which can start paid work.")
@with_app
async def mcp(app: App, write: bool) -> None:
    """Offer this project's issues, its pipeline's status and your costs to another agent."""
    _alone(app)
    from deile_plugin_serve.mcp_server import build

    speak_for_an_agent()
    await build(app, write=write).run_stdio_async()


@serve.command()
@model_options
@with_app
async def acp(app: App) -> None:
    """Be an editor's agent."""
    _alone(app)
    from deile_plugin_serve.acp_agent import EditorAgent

    await EditorAgent(app).serve()


def _alone(app: App) -> None:
    if Foreground.of(app).live or app.out.json:
        raise UsageError("A server needs stdin and stdout to itself: run it outside the REPL, and without --json.")
