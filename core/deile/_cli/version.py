"""`deile version`."""

import platform
from importlib import metadata

import click

from deile._app.app import App
from deile._cli.options import with_app
from deile.hookspecs import API


@click.command()
@with_app
async def version(app: App) -> None:
    """Show the version and the platform."""
    number = metadata.version("deile")
    python = platform.python_version()
    system = platform.system()
    data = {"version": number, "api": API, "python": python, "system": system}
    app.out.result(data, f"deile {number} (plugin API {API}) on Python {python}, {system}")
