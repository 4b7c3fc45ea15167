"""`deile workers` and `deile worker`."""

import asyncio
from pathlib import Path
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, DeileError, RetryLater, UsageError, on_terminal, with_app
from deile_plugin_fleet import config, survey
from deile_plugin_fleet.cli import accounts
from deile_plugin_fleet.cli.worker import installed, program_of, warn_of_strays
from deile_plugin_fleet.remote.tickets import Line, harvest, tickets


@click.group()
def workers() -> None:
    """Show the workers, and look after them."""


@workers.command("list")
@with_app
async def list_workers(app: App) -> None:
    """Show each worker: its version, its logins and its stages. For those in brackets it is a fallback."""
    warn_of_strays(app)
    rows: list[dict[str, Any]] = await asyncio.gather(
        *(survey.describe(app, spec) for spec in app.catalog.workers.values())
    )
    table, notes = Table("Worker", "Version", "Login", "Stages", box=None, pad_edge=False), []
    for row in rows:
        version = row["endpoint"] or row["version"] or ("built in" if row["installed"] else "not installed")
        login = "none" if row.get("problem") else ", then ".join(row.get("profiles", ()))
        row |= {"runs": version, "login": login, "notes": _notes(row)}
        table.add_row(row["name"], Text(version), Text(login), ", ".join(row["stages"]))
        notes += [f"{row['name']}: {note}" for note in row["notes"]]
    if open_tasks := len(await tickets(app)):
        notes.append(
            f"Remote tasks whose costs may not all be in the ledger: {open_tasks}. See `deile workers harvest`."
        )
    app.out.result({"workers": rows, "open_tasks": open_tasks}, table, *([""] if notes else []), *map(Text, notes))


def _notes(row: dict[str, Any]) -> list[str]:
    if not row["installed"]:
        return [f"install it with `{row['install']}`."]
    untested = row["version"] and row["pinned"] and row["version"] != row["pinned"]
    tested = f"it is tested with {row.get('pinned')}: `{row.get('install')}`."
    return [*filter(None, [row.get("problem"), untested and tested]), *row.get("resting", ())]


@workers.command()
@click.argument("kind", required=False)
@with_app
async def wake(app: App, kind: str | None) -> None:
    """Try resting accounts again, as after adding credit or logging in."""
    count = await accounts.wake(app, app.catalog.worker(kind).name if kind else None)
    text = f"Accounts that rest no more: {count}. `deile pipeline reset N` has a waiting issue go on now."
    app.out.result({"woken": count, "text": (text := text if count else "No account was resting.")}, text)


@workers.command()
@click.argument("kind")
@click.option("--profile", metavar="FOLDER", help="By default its first profile, or else the CLI's own folder.")
@with_app
async def login(app: App, kind: str, profile: str | None) -> None:
    """Run a CLI's own login, and have the worker use it."""
    spec, profiles = app.catalog.worker(kind), dict(app.settings.saved(config.PROFILES))
    program = spec.program and program_of(app, spec)
    if endpoint := config.endpoint(app.settings, spec):
        raise UsageError(f"{spec.name} runs at {endpoint}. Log in there.")
    if not (program and program.login and program.log_in):
        raise UsageError(f"{spec.name} has no login that DEILE can start. Give it a key with `deile env set`.")
    if not installed(app, spec):
        raise UsageError(f"{spec.name} is not installed: {program.install}")
    if not app.out.interactive:
        raise UsageError("A login needs a terminal.")
    listed = tuple(app.settings[config.PROFILES].get(spec.name, ()))
    name = profile or next((one for one in listed if one != accounts.KEY), program.login)
    (folder := Path(name).expanduser().absolute()).mkdir(parents=True, exist_ok=True, mode=0o700)
    if code := await on_terminal(["sh", "-c", program.log_in], env={**app.env, "PROFILE": str(folder)}):
        raise DeileError(f"The login ended with the status {code}, and nothing was changed.")
    if folder not in (Path(one).expanduser() for one in listed):
        app.settings.save(config.PROFILES, profiles | {spec.name: (str(folder), *listed)})
    await accounts.wake(app, spec.name)
    app.out.result({"text": (text := f"{spec.name} uses the login in {folder}.")}, text)


@workers.command("harvest")
@with_app
async def harvest_costs(app: App) -> int:
    """Fetch the costs of remote tasks that nobody is following. Each dispatch does that too, for its own server."""
    whole = True
    for kind, endpoint in dict.fromkeys((ticket.worker, ticket.endpoint) for ticket in await tickets(app)):
        line = Line(app, kind, endpoint)
        try:
            whole &= await harvest(app, line, endpoint)
        except RetryLater as error:
            app.out.warn(str(error))
            whole = False
        finally:
            await line.close()
    left, text = len(await tickets(app)), "The ledger has every cost so far." if whole else "Some costs may be missing."
    app.out.result({"status": "done" if whole else "failed", "open_tasks": left}, f"{text} Tasks still open: {left}.")
    return int(not whole)


@click.group()
def worker() -> None:
    """Serve one worker over HTTP."""


@worker.command()
@click.argument("kind", required=False)
@click.option("--host", help="The address to listen on, as worker.host.")
@click.option("--port", type=click.IntRange(0, 65535), help="The port, as worker.port.")
@with_app
async def serve(app: App, kind: str | None, host: str | None, port: int | None) -> None:
    """Take tasks for the worker KIND from callers that hold DEILE_WORKER_BEARER_TOKEN."""
    from deile_plugin_fleet.remote import server  # The web server is slow to import.

    if not (kind := kind or app.settings.variables("DEILE_CLI_WORKER_").get("KIND")):
        raise UsageError(f"Name the worker to serve: {', '.join(app.catalog.workers)}.")
    spec, given = app.catalog.worker(kind), {config.HOST.key: host, config.PORT.key: port}
    flags = {key: value for key, value in given.items() if value is not None}
    await server.serve(app.derive(settings=config.of_kind(app.settings, spec) | flags), spec)
    app.out.result({"text": "Stopped."}, "Stopped.")


@worker.command()
@click.argument("kind")
@with_app
async def clean(app: App, kind: str) -> None:
    """Remove the expired tasks of a server that is not running. Their costs are kept."""
    from deile_plugin_fleet.remote import server

    spec = app.catalog.worker(kind)
    async with server.open_desk(app.derive(settings=config.of_kind(app.settings, spec)), spec) as desk:
        removed = await desk.clean(desk.expired())
    app.out.result({"removed": removed}, f"Tasks removed: {removed}.")
