"""The commands of the pods."""

import json
import os
import sys
from contextlib import suppress

import click

from deile.api import App, on_terminal, run_command, with_app
from deile_plugin_k8s.cluster import connect
from deile_plugin_k8s.commands.options import DEILE
from deile_plugin_k8s.inside import homes
from deile_plugin_k8s.inside.election import Election
from deile_plugin_k8s.stack.names import CONTENT


@click.command(hidden=True)
@with_app
async def lead(app: App) -> int:
    """Run the pipeline for as long as this pod holds the Lease."""
    app.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with suppress(FileExistsError):
        (app.home / "personas").symlink_to(f"{CONTENT}/personas")
    async with connect(app) as cluster:
        return await Election(app, cluster).lead(lambda: run_command(app, "pipeline", "run"))


@click.command(hidden=True)
@click.argument("kind")
@with_app
async def work(app: App, kind: str) -> None:
    """Take a home on the volume, and become the worker's server."""
    home = homes.take(app)
    env = os.environ | {"DEILE_HOME": str(home), "DEILE_WORKER_NAME": home.name}
    env |= {"DEILE_WORKERS_PROFILES": json.dumps({kind: [str(login)]})} if (login := homes.login(app)) else {}
    os.execve(sys.executable, [*DEILE, "worker", "serve", kind], env)


@click.command(hidden=True)
@click.argument("kind")
@with_app
async def sweep(app: App, kind: str) -> int:
    """Remove expired tasks from the homes that no pod has. A server does that for its own."""
    failed = False
    for home in homes.existing(app):
        if (held := homes.hold(home)) is not None:
            failed |= bool(
                await on_terminal([*DEILE, "worker", "clean", kind], env=os.environ | {"DEILE_HOME": str(home)})
            )
            os.close(held)
    return int(failed)


COMMANDS = (lead, work, sweep)
