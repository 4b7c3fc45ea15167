"""`deile worker serve`: one worker behind its routes, from recovery to drain."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from deile.api import App, DeileError, UsageError, serving
from deile.hookspecs import WorkerSpec
from deile_plugin_fleet import config
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.desk import Desk
from deile_plugin_fleet.remote.routes import Routes

_RELOAD_S, _SWEEP_S, _COLLECT_S = 2, 600, 3


async def serve(app: App, spec: WorkerSpec) -> None:
    settings, token = app.settings, wire.token(app.settings, spec.name)
    host, port = settings[config.HOST], spec.port if settings[config.PORT] is None else settings[config.PORT]
    if port is None:
        raise UsageError(f"{spec.name} has no port of its own. Pass --port.")
    if not (app.sandbox(app.home, []).backend or settings[app.catalog.settings["sandbox.mode"]] == "off"):
        raise UsageError("Nothing here can confine workers. Install bubblewrap, or accept that with sandbox.mode=off.")
    async with AsyncExitStack() as exits:
        routes = Routes(desk := await exits.enter_async_context(open_desk(app, spec)))
        await app.telemetry.announce("worker")
        try:
            port = await exits.enter_async_context(serving(routes.all(), host, port, token, public=["/v1/health"]))
        except (OSError, OverflowError) as error:
            raise UsageError(f"Cannot listen on {host}:{port}: {error}. Pass another --host or --port.") from error
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        if not settings[config.REPOS]:
            app.out.warn(f"{config.REPOS.key} is empty, so work on any repository is refused.")
        text = f"Serving {spec.name} on {address}."
        app.out.progress(f"{text} Ctrl-C stops.", data={"type": "serving", "text": text, "address": address})
        try:
            await _keep_house(desk)
        except asyncio.CancelledError as signal:
            routes.draining = True
            await _drain(desk, app.settings[config.DRAIN] if signal.args == ("SIGTERM",) else 0)
            if signal.args != ("SIGTERM",):
                raise


@asynccontextmanager
async def open_desk(app: App, spec: WorkerSpec) -> AsyncIterator[Desk]:
    root = Path(app.settings[config.ROOT] or app.home / "workers" / "served").expanduser().resolve() / spec.name
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    with app.lease(f"serving {root}", held=f"A server for {spec.name} is using {root} already."):
        await (desk := Desk(app, spec, root)).recover()
        yield desk


async def _keep_house(desk: Desk) -> None:
    """A new key or allowlist needs no restart."""
    app, swept = desk.app, -float(_SWEEP_S)
    while True:
        if time.monotonic() > swept + _SWEEP_S:
            swept = time.monotonic()
            await desk.clean(desk.expired())
        await asyncio.sleep(_RELOAD_S)
        try:
            app.reload()
        except DeileError as error:
            app.out.warn(f"The earlier settings still hold. {error}")


async def _drain(desk: Desk, patience_s: float) -> None:
    """Let tasks finish, stop the rest with their work kept, and give callers a moment to collect it."""
    desk.app.out.progress(f"Stopping. Tasks in flight: {len(desk.live)}.")
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*(live.ended.wait() for live in desk.live.values())), patience_s)
    await desk.stop(*desk.live)
    await asyncio.sleep(desk.last_end + _COLLECT_S - time.monotonic())
