"""`deile plugins`."""

import json
import os
import re
import shutil
import sys
import tempfile
from dataclasses import asdict
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlparse

import click
from rich.table import Table
from rich.text import Text

from deile._app.app import App
from deile._app.catalog import Catalog, Plugin
from deile._app.output import Output
from deile._app.project import Project
from deile._cli.options import with_app
from deile._contracts.capabilities import Scaffolder
from deile._contracts.errors import DeileError, UsageError, unknown_name_error
from deile._settings import declared
from deile._settings.settings import Settings
from deile._system.process import run

_BARE_NAME = re.compile(r"(?:deile[-_.]+plugin[-_.]+)?([a-z0-9]+)", re.I)  # "cron", "deile-plugin-cron"
# "deile", "deile[extra]", "deile-plugin-cron>=1"
_DEILE_REQUIREMENT = re.compile(r"deile([-_.]+plugin[-_.][\w.-]*)?\s*(\[[^]]*\])?\s*([<>=!~;(].*)?", re.I)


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
    """Install a plugin from a directory, a wheel, a git URL or a package name.

    A bare NAME is one of DEILE's own plugins, and is taken from where DEILE itself was installed from.
    """
    spec = spec.strip()
    names = await install_plugin(app.active_project, app.out, spec)
    text = f"Installed {', '.join(names)}." if names else f"Installed {spec}; it adds no new plugin."
    app.out.result({"installed": names}, text)


async def install_plugin(project: Project, out: Output, spec: str) -> list[str]:
    """Install what `spec` names, and return the names of the new plugins. Only a new process can load them."""
    already_installed = project.runtime.catalog.plugins
    bare_name = _BARE_NAME.fullmatch(spec)
    name = bare_name[1].lower() if bare_name else ""
    if spec.startswith("-"):
        raise UsageError(f"'{spec}' is an option, not a plugin.")
    if name and name in already_installed:
        raise UsageError(f"'{name}' is installed already. If it is off, run `deile plugins enable {name}`.")
    if (path := Path(spec).expanduser()).exists():
        source = str(path.resolve())
    elif name and spec.lower() != "deile":
        source = await _locate_own_plugin(project, name)
    elif _DEILE_REQUIREMENT.fullmatch(spec):
        raise UsageError(f"'{spec}' on a package index is not DEILE's. Pass the plugin's directory or git URL.")
    else:
        source = spec
    await _pip(project, out, "install", source)
    # Only a new process sees the plugin that was just installed.
    listing = await run(
        [sys.executable, "-P", "-m", "deile", "plugins", "list", "--json"],
        cwd=project.directory,
        env=os.environ,
        timeout=120,
        split=True,
        limit=1 << 24,
    )
    if not listing.ok:
        raise DeileError(f"{spec} was installed, but DEILE no longer starts:\n{listing.text.strip()[-2000:]}")
    added = [plugin for plugin in json.loads(listing.stdout)["plugins"] if plugin["name"] not in already_installed]
    for plugin in added:
        if plugin["problems"]:
            problem = plugin["problems"][0]
            remedy = f"deile plugins uninstall {plugin['name']}"
            raise DeileError(f"The plugin '{plugin['name']}' is installed but {problem}. Remove it with `{remedy}`.")
    return [plugin["name"] for plugin in added]


@plugins.command()
@click.argument("name")
@with_app
async def uninstall(app: App, name: str) -> None:
    """Remove a plugin. A bundled one is disabled instead."""
    plugin = _find(app.catalog, name)
    if plugin.bundled:
        _set_enabled(app.settings, app.out, plugin, on=False)
        return
    await _pip(app.active_project, app.out, "uninstall", plugin.distribution)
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


async def _locate_own_plugin(project: Project, name: str) -> str:
    """The path or git URL of one of DEILE's own plugins. Never a package index, where others may own the name."""
    origin = json.loads(distribution("deile").read_text("direct_url.json") or "{}")
    if "dir_info" in origin:
        folder = Path(unquote(urlparse(origin["url"]).path))
        for root in (folder, folder.parent):  # DEILE may have been installed from its core/ directory.
            if found := next(root.glob(f"plugins/*/{name}/pyproject.toml"), None):
                return str(found.parent)
    elif "vcs_info" in origin:
        commit = origin["vcs_info"]["commit_id"]
        with tempfile.TemporaryDirectory() as scratch:
            git = project.git(Path(scratch))
            await git("clone", "--quiet", "--bare", "--filter=blob:none", "--", origin["url"], ".")
            folders = (await git("ls-tree", "-d", "-r", "--name-only", commit, "plugins")).split("\n")
        if subdirectory := next((path for path in folders if re.fullmatch(rf"plugins/\w+/{name}", path)), None):
            return f"git+{origin['url']}@{commit}#subdirectory={subdirectory}"
    raise UsageError(
        f"There is no plugin '{name}' where DEILE was installed from. Pass its directory, its wheel, or a URL such as"
        f" git+https://HOST/REPO#subdirectory=plugins/KIND/{name}. For PyPI, add a version: '{name}>=0'."
    )


async def _pip(project: Project, out: Output, action: str, what: str) -> None:
    if find_spec("pip"):
        argv = [sys.executable, "-P", "-m", "pip", action, *(["--yes"] if action == "uninstall" else []), what]
    elif shutil.which("uv"):
        argv = ["uv", "pip", action, "--python", sys.executable, what]
    else:
        raise UsageError(f"DEILE's environment has no pip. Run `{sys.executable} -m ensurepip`, or install uv.")
    out.progress(f"Running pip {action} {what}")
    done = await run(argv, cwd=project.directory, env=project.env, timeout=900)
    if not done.ok:
        raise DeileError(f"pip could not {action} {what}:\n{done.text.strip()[-2000:]}")
