"""The hidden commands that the stack's containers run."""

import json
import os
import sys
from contextlib import suppress

import click

from deile.api import App, with_app
from deile_plugin_k8s.cluster import connect
from deile_plugin_k8s.commands.options import DEILE_ARGV
from deile_plugin_k8s.config import LEASE_S
from deile_plugin_k8s.in_pod import homes
from deile_plugin_k8s.in_pod.election import LeaderElection
from deile_plugin_k8s.stack.names import CONTENT
from deile_support.capabilities import PipelineRunner
from deile_support.processes import run_interactively


@click.command(hidden=True)
@with_app
async def lead(app: App) -> int:
    """Run the pipeline for as long as this pod holds the Lease."""
    app.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with suppress(FileExistsError):
        (app.home / "personas").symlink_to(f"{CONTENT}/personas")

    async def run_pipeline() -> int:
        await PipelineRunner.of(app).run_forever()
        return 0

    async with connect(app.settings) as cluster:
        election = LeaderElection(cluster, app.settings[LEASE_S], app.out)
        return await election.run_as_leader(run_pipeline)


@click.command(hidden=True)
@click.argument("kind")
@with_app
async def work(app: App, kind: str) -> None:
    """Lock a DEILE home on the shared volume, and replace this process with the worker's server."""
    home = homes.claim(app.settings)
    env = os.environ | {"DEILE_HOME": str(home), "DEILE_WORKER_NAME": home.name}
    login_directory = homes.unpack_login(app.settings)
    if login_directory:
        env["DEILE_WORKERS_PROFILES"] = json.dumps({kind: [str(login_directory)]})
    os.execve(sys.executable, [*DEILE_ARGV, "worker", "serve", kind], env)


@click.command(hidden=True)
@click.argument("kind")
@with_app
async def sweep(app: App, kind: str) -> int:
    """Remove expired tasks from the homes that no pod is using. A running server cleans its own home."""
    exit_codes = []
    for home in homes.existing(app.settings):
        lock = homes.try_lock(home)
        if lock is not None:
            env = os.environ | {"DEILE_HOME": str(home)}
            exit_codes.append(await run_interactively([*DEILE_ARGV, "worker", "clean", kind], env=env))
            os.close(lock)
    return 1 if any(exit_codes) else 0


COMMANDS = (lead, work, sweep)
