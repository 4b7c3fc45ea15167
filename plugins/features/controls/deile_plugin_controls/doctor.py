"""`deile doctor`. It calls no model and spends nothing."""

import os
import re
import sys
from importlib.metadata import version
from typing import get_args

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, DeileError, Models, with_app
from deile.hookspecs import Stage
from deile.internal import EnvironmentProvider, Rule, core_settings, sandbox_backend, user_settings_file


class _Warning(DeileError):
    """A problem that does not stop prompts, but makes part of DEILE unusable or less safe."""


async def _plugins(app: App) -> str:
    found = app.catalog.inspect_plugins(app.settings)
    if broken := [plugin for plugin in found if plugin.problems]:
        problems = "; ".join(f"'{plugin.name}' {plugin.problems[0]}" for plugin in broken)
        raise DeileError(f"{problems}. Run `deile plugins uninstall {broken[0].name}`.")
    return f"{sum(plugin.loaded for plugin in found)} loaded"


async def _settings(app: App) -> str:
    for rules in (core_settings.ALLOW, core_settings.ASK, core_settings.DENY):
        for text in app.settings[rules]:
            Rule.parse(text)  # Raises if the rule is malformed.
    if app.settings.withheld:
        raise _Warning(f"Ignored the project's {', '.join(sorted(app.settings.withheld))}. Run `deile trust`.")
    return str(user_settings_file(os.environ))


async def _store(app: App) -> str:
    await app.store.query("SELECT 1 FROM ledger LIMIT 1")
    return str(app.store.path)


async def _model(app: App) -> str:
    model = Models(app).route()[0]
    if model.price_warning:
        raise _Warning(model.price_warning)
    return f"{model} (its key was not tried)"


async def _git(app: App) -> str:
    try:
        text = await app.git()("--version")
    except DeileError as error:
        raise _Warning(str(error)) from error
    major_and_minor = [int(part) for part in re.findall(r"\d+", text)[:2]]
    if major_and_minor < [2, 38]:
        raise _Warning(f"This is {text}, and the pipeline needs 2.38 or later. Upgrade git.")
    return text


async def _forge(app: App) -> str:
    try:
        forge = await app.forge()
        return f"{forge.key}, branch {await forge.default_branch()}"
    except DeileError as error:
        raise _Warning(f"Prompts work here, but not the pipeline. {error}") from error


async def _workers(app: App) -> str:
    names = set()
    for stage in get_args(Stage):
        try:
            route = app.catalog.route(stage, app.settings)
            if not route:
                continue
            for candidate in (route, *route.fallbacks):
                await app.worker(candidate.worker).check(candidate)
                names.add(candidate.worker)
        except DeileError as error:
            raise _Warning(f"The stage {stage} cannot run. {error}") from error
    return ", ".join(sorted(names)) or "none"


async def _toolchains(app: App) -> str:
    try:
        return EnvironmentProvider.of(app).describe(app.project)
    except DeileError as error:
        raise _Warning(str(error)) from error


async def _sandbox(app: App) -> str:
    mode = app.settings[core_settings.SANDBOX]
    if mode == "off":
        raise _Warning("Commands run unconfined. Set sandbox.mode to auto.")
    if backend := sandbox_backend():
        return backend
    error_type = DeileError if mode == "on" else _Warning
    raise error_type("Nothing here can confine commands. Install bubblewrap.")


# Each check returns the detail to show, or raises. Its function's name is the name of its row.
_CHECKS = (_plugins, _settings, _store, _model, _git, _forge, _workers, _toolchains, _sandbox)
_STYLES = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@with_app
async def doctor(app: App) -> int:
    """Show what is set up, what is missing, and how to fix it. Exits 1 if a prompt could not run."""
    rows = [("deile", "ok", f"{version('deile')} on Python {sys.version.split()[0]}")]
    for check in _CHECKS:
        name = check.__name__.lstrip("_")
        try:
            rows.append((name, "ok", await check(app)))
        except _Warning as warning:
            rows.append((name, "warn", str(warning)))
        except (DeileError, OSError) as error:
            rows.append((name, "fail", str(error)))
    table = Table(box=None, show_header=False, pad_edge=False)
    for name, state, detail in rows:
        table.add_row(Text(state, _STYLES[state]), name, Text(detail, overflow="fold"))
    failed = any(state == "fail" for _, state, _ in rows)
    checks = [{"name": name, "state": state, "detail": detail} for name, state, detail in rows]
    app.out.result({"status": "failed" if failed else "done", "checks": checks}, table)
    return int(failed)
