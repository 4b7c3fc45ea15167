"""`deile env`."""

import os

import click

from deile._app import environment
from deile._app.app import App
from deile._cli.options import with_app
from deile._contracts.errors import UsageError
from deile._settings import declared


@click.group()
def env() -> None:
    """Store variables in DEILE_HOME/.env. Commands see them too, unless they are secrets."""


@env.command("list")
@with_app
async def list_variables(app: App) -> None:
    """Show the stored variables, without the values of secrets."""
    stored = app.settings._user_variables
    plain = environment.without_secrets(stored, app.active_project.secret_names, ())
    shown = {name: plain.get(name) for name in sorted(stored)}
    lines = [f"{name}={'(hidden)' if value is None else value}" for name, value in shown.items()]
    app.out.result({"variables": shown}, *lines or ["No variables are stored."])


@env.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("value", required=False)
@with_app
async def set_variable(app: App, name: str, value: str | None) -> None:
    """Store a variable. Leave out VALUE to type it at a hidden prompt, and keep a key out of your shell's history."""
    if value is None and "=" in name:
        name, _, value = name.partition("=")
    value = value or await app.out.ask(f"{name}: ", hidden=True)
    if not value:
        raise UsageError(f"The value is empty. `deile env unset {name}` removes the variable.")
    name = name.upper()
    before = app.settings._user_variables.get(name)
    app.settings.save_variable(name, value)
    try:
        app.reload()
    except UsageError:  # The value is invalid for a setting, and would stop every command. Restore the old one.
        app.settings.save_variable(name, before)
        raise
    if os.environ.get(name):
        app.out.warn(f"Saved, but {name} is set in your environment too, and that wins.")
    app.out.result({"name": name}, f"Saved {name} in {app.settings._env_file}.")


@env.command()
@click.argument("name")
@with_app
async def unset(app: App, name: str) -> None:
    """Remove a stored variable."""
    if name.upper() not in map(str.upper, app.settings._user_variables):
        raise UsageError(f"{name} is not stored. See `deile env list`.")
    app.settings.save_variable(name, None)
    if name in (exports := app.settings.saved(declared.EXPORTS)):
        app.settings.save(declared.EXPORTS, {key: value for key, value in exports.items() if key != name} or None)
    app.out.result({"name": name}, f"Removed {name}.")
