"""`deile worker serve`: recover earlier tasks, serve the HTTP routes, and drain on shutdown."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from deile.api import App, DeileError, UsageError
from deile.hookspecs import WorkerSpec
from deile_plugin_fleet import config
from deile_plugin_fleet.remote.routes import Routes
from deile_plugin_fleet.remote.task_manager import TaskManager
from deile_support.confinement import require_sandbox
from deile_support.server import serve_http

_RELOAD_INTERVAL_S = 2
_CLEAN_INTERVAL_S = 600
_COLLECTION_TIME_S = 3


async def serve(app: App, spec: WorkerSpec) -> None:
    settings = app.settings
    token = config.bearer_token(settings, spec.name)
    host = settings[config.HOST]
    port = spec.port if settings[config.PORT] is None else settings[config.PORT]
    if port is None:
        raise UsageError(f"The worker {spec.name} has no default port. Pass --port.")
    require_sandbox(app)
    async with AsyncExitStack() as exits:
        tasks = await exits.enter_async_context(open_task_manager(app, spec))
        routes = Routes(tasks)
        await app.telemetry.announce("worker")
        try:
            port = await exits.enter_async_context(serve_http(routes.all(), host, port, token, public=["/v1/health"]))
        except (OSError, OverflowError) as error:
            raise UsageError(f"Cannot listen on {host}:{port}: {error}. Pass another --host or --port.") from error
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        if not settings[config.REPOS]:
            app.out.warn(f"{config.REPOS.key} is empty, so every task on a repository will be refused.")
        text = f"Serving {spec.name} on {address}."
        app.out.progress(f"{text} Ctrl-C stops.", data={"type": "serving", "text": text, "address": address})
        try:
            await _maintain(tasks)
        except asyncio.CancelledError as signal:
            routes.draining = True
            terminated = signal.args == ("SIGTERM",)
            await _drain(tasks, app.settings[config.DRAIN_TIME] if terminated else 0)
            if not terminated:
                raise


@asynccontextmanager
async def open_task_manager(app: App, spec: WorkerSpec) -> AsyncIterator[TaskManager]:
    root = Path(app.settings[config.ROOT] or app.home / "workers" / "served").expanduser().resolve() / spec.name
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    with app.lease(f"serving {root}", held=f"A server for {spec.name} is using {root} already."):
        tasks = TaskManager(app, spec, root)
        await tasks.recover()
        yield tasks


async def _maintain(tasks: TaskManager) -> None:
    """Remove expired tasks, and reload the settings so that a new key or allowlist needs no restart."""
    app = tasks.app
    next_clean_at = 0.0
    while True:
        if time.monotonic() > next_clean_at:
            next_clean_at = time.monotonic() + _CLEAN_INTERVAL_S
            await tasks.clean(tasks.expired())
        await asyncio.sleep(_RELOAD_INTERVAL_S)
        try:
            app.reload()
        except DeileError as error:
            app.out.warn(f"The settings could not be reloaded, so the previous ones stay in force. {error}")


async def _drain(tasks: TaskManager, timeout_s: float) -> None:
    """Give tasks `timeout_s` to finish, stop the rest with their work saved, and let callers collect the results."""
    tasks.app.out.progress(f"Stopping. Tasks in flight: {len(tasks.running)}.")
    all_finished = asyncio.gather(*(running.finished.wait() for running in tasks.running.values()))
    with suppress(TimeoutError):
        await asyncio.wait_for(all_finished, timeout_s)
    await tasks.stop(*tasks.running)
    await asyncio.sleep(tasks.last_finished_at + _COLLECTION_TIME_S - time.monotonic())
