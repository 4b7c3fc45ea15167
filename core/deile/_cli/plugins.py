"""`deile plugins`."""

from dataclasses import asdict

import click
from rich.table import Table
from rich.text import Text

from deile._app.app import App
from deile._app.catalog import Catalog, Plugin
from deile._app.output import Output
from deile._cli.options import with_app
from deile._cli.plugin_installer import install_plugin, pip, sync_plugins
from deile._contracts.capabilities import Scaffolder
from deile._contracts.errors import unknown_name_error
from deile._settings import added_plugins, declared
from deile._settings.settings import Settings


@click.group()
def plugins() -> None:
    """List, install, disable and write plugins."""


@plugins.command()
@click.argument("kind")
@click.argument("name")
@with_app
async def new(app: App, kind: str, name: str) -> None:
    """Write a working plugin, with its tests, into the directory NAME-deile.

    KIND is provider, tool, command, skill, forge, worker, toolchain or resolver.
    """
    directory, trial_command = Scaffolder.of(app).create(kind.lower(), name.strip().lower())
    app.out.result(
        {"folder": str(directory)},
        f"Wrote {directory.name}. Its README says how to test it. To try it:",
        f"  deile plugins install ./{directory.name}",
        f"  {trial_command}",
    )


@plugins.command("list")
@with_app
async def list_plugins(app: App) -> None:
    """Show each plugin and what it provides."""
    found = app.catalog.inspect_plugins(app.settings)
    table = Table("Plugin", "Version", "State", "Provides", box=None, pad_edge=False)
    for plugin in found:
        shown = {what: names for what, names in plugin.provides.items() if names and what not in ("settings", "tables")}
        provides = "\n".join(plugin.problems or [f"{what}: {', '.join(names)}" for what, names in shown.items()])
        state = _state(plugin)
        table.add_row(plugin.name, plugin.version, Text(state, "red" if plugin.problems else ""), provides)
    app.out.result({"plugins": [asdict(plugin) | {"state": _state(plugin)} for plugin in found]}, table)


@plugins.command()
@click.argument("spec")
@with_app
async def install(app: App, spec: str) -> None:
    """Install a plugin from a directory, a wheel, a git URL or a requirement.

    A bare NAME is one of DEILE's own plugins, such as goose. It never comes from a package index.
    """
    spec = spec.strip()
    names = await install_plugin(app.active_project, app.out, spec)
    text = f"Installed {', '.join(names)}." if names else f"Installed {spec}; it adds no new plugin."
    app.out.result({"installed": names}, text)


@plugins.command()
@with_app
async def sync(app: App) -> None:
    """Install again the plugins that you added, after a reinstall or an upgrade of DEILE has dropped them."""
    names = await sync_plugins(app.active_project, app.out)
    app.out.result({"installed": names}, f"Installed {', '.join(names)}." if names else "No plugin is missing.")


@plugins.command()
@click.argument("name")
@with_app
async def uninstall(app: App, name: str) -> None:
    """Remove a plugin. A bundled one is disabled instead."""
    plugin = _find(app.catalog, name)
    if plugin.bundled:
        _set_enabled(app.settings, app.out, plugin, on=False)
        return
    if not plugin.missing:
        await pip(app.active_project, app.out, "uninstall", plugin.distribution)
    same_package = [other.name for other in app.catalog.plugins.values() if other.distribution == plugin.distribution]
    added_plugins.update(app.home, dict.fromkeys(same_package))
    app.out.result({"uninstalled": plugin.name}, f"Uninstalled {plugin.distribution}.")


@plugins.command()
@click.argument("name")
@with_app
async def disable(app: App, name: str) -> None:
    """Stop loading a plugin."""
    _set_enabled(app.settings, app.out, _find(app.catalog, name), on=False)


@plugins.command()
@click.argument("name")
@with_app
async def enable(app: App, name: str) -> None:
    """Load a disabled plugin again."""
    _set_enabled(app.settings, app.out, _find(app.catalog, name), on=True)


def _state(plugin: Plugin) -> str:
    if plugin.disabled:
        return "disabled"
    if plugin.missing:
        return "missing"
    if plugin.problems:
        return "broken"
    return "bundled" if plugin.bundled else "installed"


def _find(catalog: Catalog, name: str) -> Plugin:
    known = {plugin.distribution: plugin for plugin in catalog.plugins.values() if not plugin.bundled}
    known |= catalog.plugins
    if name.lower() not in known:
        raise unknown_name_error("plugin", name, catalog.plugins)
    return known[name.lower()]


def _set_enabled(settings: Settings, out: Output, plugin: Plugin, *, on: bool) -> None:
    others = tuple(name for name in settings.saved(declared.DISABLED) if name.lower() != plugin.name)
    settings.save(declared.DISABLED, others if on else (*others, plugin.name))
    hint = "" if on else f" `deile plugins enable {plugin.name}` brings it back."
    out.result(
        {"plugin": plugin.name, "enabled": on},
        f"{'Enabled' if on else 'Disabled'} {plugin.name}, from the next start.{hint}",
    )
