"""The daemon's HTTP server: its state for monitoring, and a webhook that wakes it."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

from deile.api import App, Companion, Settings, UsageError
from deile.internal import write_atomically
from deile_plugin_pipeline import config
from deile_plugin_pipeline.daemon import cleanup
from deile_plugin_pipeline.daemon.loop import Daemon
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.item import item_of_subject
from deile_plugin_pipeline.state.waits import WaitsOn
from deile_support.server import RequestRefused, json_route, read_limited_body, serve_http

_STATUS_TOKEN_VARIABLE = "DEILE_PIPELINE_STATUS_TOKEN"
_ADMIN_TOKEN_VARIABLE = "DEILE_PIPELINE_ADMIN_TOKEN"
_WEBHOOK_SECRET_VARIABLE = "DEILE_PIPELINE_WEBHOOK_SECRET"
_PUBLIC_PATHS = ("/v1/health", "/v1/webhook")
_MAX_WEBHOOK_BYTES = 5_000_000
_UNHEALTHY_AFTER_S = 300
_COMPANION_INTERVAL_S = 15


@asynccontextmanager
async def serve(daemon: Daemon) -> AsyncIterator[str | None]:
    """Run the HTTP server and other plugins' companions. Yields the server's URL, or None if it could not start.

    Another repository's daemon may have the default port. That is only a warning, unless the user chose the address.
    """
    app = daemon.reconciler.app
    directory = daemon.reconciler.queue.directory
    host = app.settings[config.STATUS_HOST]
    port = app.settings[config.STATUS_PORT]
    token = _token(app.settings, _STATUS_TOKEN_VARIABLE, directory / "token")
    admin_token = _token(app.settings, _ADMIN_TOKEN_VARIABLE, directory / "admin-token")
    companions_routes = [route for companion in app.capabilities(Companion) for route in companion.routes()]
    routes = [*_Handlers(daemon).routes(), *companions_routes]
    async with AsyncExitStack() as exits:
        address = None
        try:
            server = serve_http(routes, host, port, token, public=_PUBLIC_PATHS, admin=admin_token)
            port = await exits.enter_async_context(server)
            url_host = f"[{host}]" if ":" in host else host
            address = f"http://{url_host}:{port}"
        except (OSError, OverflowError) as error:
            text = f"The status server cannot listen on {host}:{port} ({error}). Set {config.STATUS_PORT.key}."
            if app.settings.source(config.STATUS_PORT.key) or app.settings.source(config.STATUS_HOST.key):
                raise UsageError(text) from error
            app.out.warn(text)
        companions = asyncio.create_task(_run_companions(app))
        exits.callback(companions.cancel)
        yield address


def _token(settings: Settings, variable: str, file: Path) -> str:
    """The token from the variable, or else from the file, which is created on first use."""
    if token := settings.credentials([variable]).key:
        return token
    if not file.exists():
        write_atomically(file, secrets.token_urlsafe(32).encode(), mode=0o600)
    return file.read_text("utf-8-sig").strip()


async def _run_companions(app: App) -> None:
    """A companion is another plugin's periodic task, such as sending the inbox's digest."""
    while True:
        await asyncio.sleep(min(_COMPANION_INTERVAL_S, app.settings[config.POLL_INTERVAL]))
        for companion in app.capabilities(Companion):
            try:
                await companion.tick()
            except Exception as error:  # noqa: BLE001  A companion's failure must not stop the pipeline.
                app.out.warn(f"{type(companion).__name__} failed: {error}")


@dataclass(frozen=True)
class _Handlers:
    daemon: Daemon

    def routes(self) -> list[Route]:
        redact = self.daemon.reconciler.app.redact
        return [
            Route("/v1/health", self.health),
            Route("/v1/metrics", self.metrics),
            json_route("/v1/pipeline-status", self.status, redact),
            json_route("/v1/pipeline-status/backlog", self.backlog, redact),
            json_route("/v1/pipeline-status/recent", self.recent, redact),
            json_route("/v1/pipeline-status/ledger", self.dispatches, redact),
            json_route("/v1/pipeline-status/reaper-preview", self.cleanup_preview, redact),
            Route("/v1/pipeline/force-tick", self.force_tick, methods=["POST"]),
            Route("/v1/webhook", self.webhook, methods=["POST"]),
        ]

    async def metrics(self, request: Request) -> PlainTextResponse:
        reconciler = self.daemon.reconciler
        counts = Counter(entry.waits_on for entry in await reconciler.queue.entries())
        gauges = {
            "deile_paused": reconciler.app.pause.on,
            "deile_pipeline_troubled": bool(self.daemon.tick_error),
            "deile_pipeline_items_queued": counts[WaitsOn.SLOT],
            "deile_pipeline_items_at_work": counts[WaitsOn.RUNNING_STEP],
            "deile_pipeline_items_waiting_for_people": counts[WaitsOn.PERSON],
            "deile_pipeline_items_in_error": counts[WaitsOn.ERROR] + counts[WaitsOn.OUTAGE],
        }
        return PlainTextResponse(reconciler.app.telemetry.metrics(gauges))

    async def health(self, request: Request) -> JSONResponse:
        """Fails if the main loop is stuck, which a reply from the server alone would not reveal.

        An unreachable forge does not fail it, because a probe that restarted the daemon would not fix that.
        """
        ok = (datetime.now(UTC) - self.daemon.last_iteration).total_seconds() < _UNHEALTHY_AFTER_S
        return JSONResponse({"ok": ok, "paused": bool(self.daemon.tick_error)}, 200 if ok else 503)

    async def status(self) -> object:
        daemon = self.daemon
        entries = await daemon.reconciler.queue.entries()
        return {
            "repo": daemon.reconciler.queue.name,
            "monitor_id": daemon.policy.pipeline_name,
            "ticks": daemon.ticks,
            "last_tick": daemon.last_tick.isoformat() if daemon.last_tick else None,
            "pause_s": daemon.tick_delay_s,
            "error": str(daemon.tick_error) if daemon.tick_error else None,
            "max_parallel": daemon.policy.max_parallel,
            "items": len(entries),
            "in_flight": [entry.as_json() for entry in entries if entry.waits_on is WaitsOn.RUNNING_STEP],
        }

    async def backlog(self) -> object:
        return {"items": [entry.as_json() for entry in await self.daemon.reconciler.queue.entries()]}

    async def recent(self) -> object:
        return {"events": self.daemon.reconciler.narrator.log.latest(200)}

    async def dispatches(self) -> object:
        reconciler = self.daemon.reconciler
        rows = []
        for entry in await reconciler.app.ledger.read(records.Dispatched, last=500):
            if ref := item_of_subject(entry.subject, reconciler.forge.key):
                fields = entry.record.model_dump(mode="json")
                rows.append({"at": entry.at.isoformat(), "item": str(ref), "kind": entry.record.kind, **fields})
        return {"records": rows}

    async def cleanup_preview(self) -> object:
        queue = self.daemon.reconciler.queue
        claimed = [entry.as_json() for entry in await queue.entries() if entry.waits_on is WaitsOn.PIPELINE]
        return {"claimed_elsewhere": claimed, "folders": list(await cleanup.unused_directories(queue))}

    async def force_tick(self, request: Request) -> JSONResponse:
        self.daemon.wake_up.set()
        return JSONResponse({"accepted": True}, 202)

    async def webhook(self, request: Request) -> JSONResponse:
        """The payload is never used. A correctly signed request only starts a tick, which asks the forge itself."""
        reconciler = self.daemon.reconciler
        secret = reconciler.app.settings.credentials([_WEBHOOK_SECRET_VARIABLE]).key
        if not secret:
            raise RequestRefused(404, "NOT_FOUND", f"The webhook is off until {_WEBHOOK_SECRET_VARIABLE} is set.")
        body = await read_limited_body(request, _MAX_WEBHOOK_BYTES)
        if not reconciler.forge.signed(dict(request.headers), body, secret):
            raise RequestRefused(401, "UNAUTHORIZED", "The signature is wrong.")
        return await self.force_tick(request)
