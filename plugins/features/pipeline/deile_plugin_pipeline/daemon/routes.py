"""The daemon over HTTP: its state for monitors, and a webhook that can only wake it."""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

from deile.api import App, Companion, Refusal, UsageError, json_route, limited_body, serving, write_atomically
from deile_plugin_pipeline import config
from deile_plugin_pipeline.daemon import reaper
from deile_plugin_pipeline.daemon.loop import Daemon
from deile_plugin_pipeline.state import records

_TOKEN, _SECRET = "DEILE_PIPELINE_STATUS_TOKEN", "DEILE_PIPELINE_WEBHOOK_SECRET"
_WEBHOOK_BYTES = 5_000_000
_ADMIN = "DEILE_PIPELINE_ADMIN_TOKEN"
_STALL_S, _COMPANION_S = 300, 15


@asynccontextmanager
async def served(daemon: Daemon) -> AsyncIterator[str | None]:
    """Gives the address. The default port may be another repository's, which is no reason not to work."""
    app, routes = daemon.reconciler.app, _Routes(daemon)
    host, port = app.settings[config.HOST], app.settings[config.PORT]
    token, admin = _token(daemon, _TOKEN, "token"), _token(daemon, _ADMIN, "admin-token")
    table = [*routes.table(), *(route for companion in app.capabilities(Companion) for route in companion.routes())]
    async with AsyncExitStack() as exits:
        try:
            public = ("/v1/health", "/v1/webhook")
            port = await exits.enter_async_context(serving(table, host, port, token, public=public, admin=admin))
            address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        except (OSError, OverflowError) as error:
            text, address = f"The status routes cannot have {host}:{port} ({error}). Set {config.PORT.key}.", None
            if app.settings.source(config.PORT.key) or app.settings.source(config.HOST.key):
                raise UsageError(text) from error
            app.out.warn(text)
        exits.callback(asyncio.create_task(_accompany(app)).cancel)
        yield address


def _token(daemon: Daemon, variable: str, name: str) -> str:
    if token := daemon.reconciler.app.settings.credentials([variable]).key:
        return token
    if not (file := daemon.reconciler.board.folder / name).exists():
        write_atomically(file, secrets.token_urlsafe(32).encode(), mode=0o600)
    return file.read_text("utf-8-sig").strip()


async def _accompany(app: App) -> None:
    while True:
        await asyncio.sleep(min(_COMPANION_S, app.settings[config.POLL]))
        for companion in app.capabilities(Companion):
            try:
                await companion.tick()
            except Exception as error:  # noqa: BLE001  Its trouble must not stop the pipeline.
                app.out.warn(f"{type(companion).__name__} failed: {error}")


@dataclass(frozen=True)
class _Routes:
    daemon: Daemon

    def table(self) -> list[Route]:
        redact = self.daemon.reconciler.app.redact
        return [
            Route("/v1/health", self.health),
            Route("/v1/metrics", self.metrics),
            json_route("/v1/pipeline-status", self.status, redact),
            json_route("/v1/pipeline-status/backlog", self.backlog, redact),
            json_route("/v1/pipeline-status/recent", self.recent, redact),
            json_route("/v1/pipeline-status/ledger", self.ledger, redact),
            json_route("/v1/pipeline-status/reaper-preview", self.reaper_preview, redact),
            Route("/v1/pipeline/force-tick", self.force_tick, methods=["POST"]),
            Route("/v1/webhook", self.webhook, methods=["POST"]),
        ]

    async def metrics(self, request: Request) -> PlainTextResponse:
        daemon, app = self.daemon, self.daemon.reconciler.app
        waits = Counter(card.waits_on for card in await daemon.reconciler.board.cards())
        gauges = {
            "deile_paused": app.pause.on,
            "deile_pipeline_troubled": bool(daemon.trouble),
            "deile_pipeline_items_queued": waits["slot"],
            "deile_pipeline_items_at_work": waits["work"],
            "deile_pipeline_items_waiting_for_people": waits["person"],
            "deile_pipeline_items_in_error": waits["error"] + waits["outage"],
        }
        return PlainTextResponse(app.telemetry.metrics(gauges))

    async def health(self, request: Request) -> JSONResponse:
        """It fails when the loop has stopped turning, which the server alone would never show.

        A forge that is down only pauses it: a probe that restarted the daemon for that would mend nothing.
        """
        ok = (datetime.now(UTC) - self.daemon.last_turn).total_seconds() < _STALL_S
        return JSONResponse({"ok": ok, "paused": bool(self.daemon.trouble)}, 200 if ok else 503)

    async def status(self) -> object:
        daemon, cards = self.daemon, await self.daemon.reconciler.board.cards()
        return {
            "repo": daemon.reconciler.board.name,
            "monitor_id": daemon.policy.identity,
            "ticks": daemon.ticks,
            "last_tick": daemon.last_tick and daemon.last_tick.isoformat(),
            "pause_s": daemon.pause_s,
            "error": daemon.trouble and str(daemon.trouble),
            "max_parallel": daemon.policy.parallel,
            "items": len(cards),
            "in_flight": [card.data for card in cards if card.waits_on == "work"],
        }

    async def backlog(self) -> object:
        return {"items": [card.data for card in await self.daemon.reconciler.board.cards()]}

    async def recent(self) -> object:
        return {"events": self.daemon.reconciler.narrator.journal.last(200)}

    async def ledger(self) -> object:
        app, key = self.daemon.reconciler.app, self.daemon.reconciler.forge.key
        return {
            "records": [
                {
                    "at": entry.at.isoformat(),
                    "item": item,
                    "kind": entry.record.kind,
                    **entry.record.model_dump(mode="json"),
                }
                for entry in await app.ledger.read(records.Dispatched, last=500)
                if (item := (entry.subject or "").removeprefix(key))[:1] in ("#", "!")
            ]
        }

    async def reaper_preview(self) -> object:
        board = self.daemon.reconciler.board
        claimed = [card.data for card in await board.cards() if card.waits_on == "pipeline"]
        return {"claimed_elsewhere": claimed, "folders": [folder.name for folder in await reaper.orphans(board)]}

    async def force_tick(self, request: Request) -> JSONResponse:
        self.daemon.woken.set()
        return JSONResponse({"accepted": True}, 202)

    async def webhook(self, request: Request) -> JSONResponse:
        """Nothing in a delivery is read or believed: the tick that it starts asks the forge."""
        reconciler = self.daemon.reconciler
        if not (secret := reconciler.app.settings.credentials([_SECRET]).key):
            raise Refusal(404, "NOT_FOUND", f"The webhook is off until {_SECRET} is set.")
        if not reconciler.forge.signed(dict(request.headers), await limited_body(request, _WEBHOOK_BYTES), secret):
            raise Refusal(401, "UNAUTHORIZED", "The signature is wrong.")
        return await self.force_tick(request)
