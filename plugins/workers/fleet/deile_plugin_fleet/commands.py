"""`deile workers`, which is also `deile worker`."""

import asyncio
from pathlib import Path
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, DeileError, RetryLater, UsageError, with_app
from deile_plugin_fleet import config, status
from deile_plugin_fleet.cli import accounts
from deile_plugin_fleet.cli.worker import find_cli, resolve_program, warn_about_unknown_workers
from deile_plugin_fleet.remote.connection import Connection
from deile_plugin_fleet.remote.sent_tasks import collect_costs, load_sent_tasks
from deile_support.processes import run_interactively


@click.group()
def workers() -> None:
    """List the workers, log in to one, or serve one over HTTP."""


@workers.command("list")
@with_app
async def list_workers(app: App) -> None:
    """List each worker with its version, logins and stages.

    A stage in parentheses is one for which the worker is a fallback.
    """
    warn_about_unknown_workers(app.active_project, app.out)
    rows: list[dict[str, Any]] = await asyncio.gather(
        *(status.describe(app, spec) for spec in app.catalog.workers.values())
    )
    table = Table("Worker", "Version", "Login", "Stages", box=None, pad_edge=False)
    notes = []
    for row in rows:
        version = _version_column(row)
        login = "none" if row.get("problem") else ", then ".join(row.get("profiles", ()))
        row |= {"runs": version, "login": login, "notes": _notes(row)}
        table.add_row(row["name"], Text(version), Text(login), ", ".join(row["stages"]))
        notes += [f"{row['name']}: {note}" for note in row["notes"]]
    open_tasks = len(await load_sent_tasks(app.store))
    if open_tasks:
        notes.append(f"Remote tasks that may have unrecorded costs: {open_tasks}. Run `deile workers harvest`.")
    footer = ["", *notes] if notes else []
    app.out.result({"workers": rows, "open_tasks": open_tasks}, table, *map(Text, footer))


def _version_column(row: dict[str, Any]) -> str:
    if row["endpoint"]:
        return str(row["endpoint"])
    if row["version"]:
        return str(row["version"])
    return "built in" if row["installed"] else "not installed"


def _notes(row: dict[str, Any]) -> list[str]:
    if not row["installed"]:
        return [f"install it with `{row['install']}`."]
    notes = []
    if row.get("problem"):
        notes.append(row["problem"])
    if row["version"] and row["pinned"] and row["version"] != row["pinned"]:
        notes.append(f"DEILE is tested with version {row['pinned']}. To install that, run `{row['install']}`.")
    return [*notes, *row.get("resting", ())]


@workers.command()
@click.argument("kind", required=False)
@with_app
async def wake(app: App, kind: str | None) -> None:
    """End the cooldown of accounts, for example after adding credit.

    Without KIND, it applies to every worker.
    """
    count = await accounts.clear_cooldowns(app.store, app.catalog.worker(kind).name if kind else None)
    if count:
        text = f"Cooldowns ended: {count}. To retry a waiting issue now, run `deile pipeline reset N`."
    else:
        text = "No account was on cooldown."
    app.out.result({"woken": count, "text": text}, text)


@workers.command()
@click.argument("kind")
@click.option(
    "--profile",
    metavar="DIRECTORY",
    help="Where to keep the login. The default is the worker's first profile, or else the CLI's own directory.",
)
@with_app
async def login(app: App, kind: str, profile: str | None) -> None:
    """Log in with the coding CLI of the worker KIND, and use that login."""
    spec = app.catalog.worker(kind)
    saved_profiles = dict(app.settings.saved(config.PROFILES))
    program = resolve_program(app.catalog, app.settings, spec) if spec.program else None
    if endpoint := config.endpoint(app.settings, spec):
        raise UsageError(f"{spec.name} runs at {endpoint}. Run `deile workers login {spec.name}` on that machine.")
    if not (program and program.login and program.log_in):
        raise UsageError(f"{spec.name} has no login that DEILE can start. Give it a key with `deile env set`.")
    if not find_cli(app, spec):
        raise UsageError(f"{spec.name} is not installed. Run `{program.install}`.")
    if not app.out.interactive:
        raise UsageError("Logging in is interactive. Run this command in a terminal.")

    profiles = tuple(app.settings[config.PROFILES].get(spec.name, ()))
    default_profile = next((name for name in profiles if name != accounts.API_KEY), program.login)
    directory = Path(profile or default_profile).expanduser().absolute()
    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    exit_code = await run_interactively(["sh", "-c", program.log_in], env={**app.env, "PROFILE": str(directory)})
    if exit_code:
        raise DeileError(f"The login of {spec.name} failed with exit code {exit_code}. No setting was changed.")

    if directory not in (Path(name).expanduser() for name in profiles):
        app.settings.save(config.PROFILES, saved_profiles | {spec.name: (str(directory), *profiles)})
    await accounts.clear_cooldowns(app.store, spec.name)
    text = f"{spec.name} uses the login in {directory}."
    app.out.result({"text": text}, text)


@workers.command()
@with_app
async def harvest(app: App) -> int:
    """Fetch the costs of remote tasks whose caller has stopped.

    Sending a new task to a server also does this, for that server.
    """
    complete = True
    servers = dict.fromkeys((sent.worker, sent.endpoint) for sent in await load_sent_tasks(app.store))
    for kind, endpoint in servers:
        connection = Connection(app.settings, app.telemetry, kind, endpoint)
        try:
            complete &= await collect_costs(app, connection)
        except RetryLater as error:
            app.out.warn(str(error))
            complete = False
        finally:
            await connection.close()
    open_tasks = len(await load_sent_tasks(app.store))
    text = "All costs so far are recorded." if complete else "Some costs could not be fetched."
    data = {"status": "done" if complete else "failed", "open_tasks": open_tasks}
    app.out.result(data, f"{text} Tasks still open: {open_tasks}.")
    return 0 if complete else 1


@workers.command()
@click.argument("kind", required=False)
@click.option("--host", help="The address to listen on. Overrides worker.host.")
@click.option("--port", type=click.IntRange(0, 65535), help="The port to listen on. Overrides worker.port.")
@with_app
async def serve(app: App, kind: str | None, host: str | None, port: int | None) -> None:
    """Serve the worker KIND over HTTP.

    Callers authenticate with the token in DEILE_WORKER_BEARER_TOKEN.
    """
    from deile_plugin_fleet.remote import server  # The web server is slow to import.

    if not kind:
        raise UsageError(f"Name the worker to serve: {', '.join(app.catalog.workers)}.")
    spec = app.catalog.worker(kind)
    options = {config.HOST.key: host, config.PORT.key: port}
    flags = {key: value for key, value in options.items() if value is not None}
    await server.serve(app.derive(settings=config.server_overrides(app.settings, spec) | flags), spec)
    app.out.result({"text": "Stopped."}, "Stopped.")


@workers.command()
@click.argument("kind")
@with_app
async def clean(app: App, kind: str) -> None:
    """Remove the expired tasks of a stopped server, keeping their costs."""
    from deile_plugin_fleet.remote import server  # The web server is slow to import.

    spec = app.catalog.worker(kind)
    server_app = app.derive(settings=config.server_overrides(app.settings, spec))
    async with server.open_task_manager(server_app, spec) as tasks:
        removed = await tasks.clean(tasks.expired())
    app.out.result({"removed": removed}, f"Tasks removed: {removed}.")
