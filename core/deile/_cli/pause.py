"""`deile pause` and `deile unpause`."""

import click

from deile._app.app import App
from deile._cli.options import require_person, with_app, without_settings


@click.command()
@without_settings
@with_app
async def pause(app: App) -> None:
    """Stop all spending by every process of this DEILE home, within a second. Work in progress is kept."""
    app.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    app.pause._file.touch()
    text = "Paused: workers stop, and no model is called until `deile unpause`."
    app.out.result({"paused": True, "text": text}, text)


@click.command()
@with_app
async def unpause(app: App) -> None:
    """Resume spending. A running pipeline resumes by itself."""
    require_person()
    text = "Spending has resumed." if app.pause.on else "Spending was not paused."
    app.pause._file.unlink(missing_ok=True)
    app.out.result({"paused": False, "text": text}, text)
