"""`deile panel`."""

import sys

import click

from deile.api import App, UsageError, with_app
from deile_plugin_panel.sources import Far, Here, panes_of


@click.command()
@click.option("--url", help="A pipeline's status address. Its token is DEILE_PIPELINE_ADMIN_TOKEN or _STATUS_TOKEN.")
@with_app
async def panel(app: App, url: str | None) -> None:
    """Watch processes, the board, activity, the inbox, costs and alarms, and edit the dispatch matrix."""
    source = Far(app, url) if url else Here(app)
    try:
        if app.out.json or not (app.out.interactive and sys.stdout.isatty()):
            raise UsageError(
                "The panel needs a terminal. For scripts there are `deile pipeline status` and `deile ps`."
            )
        from deile_plugin_panel.screen import Panel  # Textual is slow to import.

        await Panel(list(panes_of(app).values()), source).run_async()
    finally:
        await source.close()
