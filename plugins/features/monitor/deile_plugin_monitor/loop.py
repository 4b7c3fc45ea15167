"""A tick, and what is known between ticks."""

import asyncio
import hashlib
import os
import time
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from deile.api import Alarm, App, DeileError, LeaseHeld, Paused, span_of, write_atomically
from deile_plugin_monitor import FOLLOW_UPS, INTERVAL, STATE, notices, promises, watching


class _State(BaseModel):
    at: datetime | None = None
    alarms: list[Alarm] = []
    cursors: dict[str, str | None] = {}


class Monitor:
    def __init__(self, app: App) -> None:
        self.app, self.woken = app, asyncio.Event()
        name = hashlib.sha256(os.fsencode(app.project)).hexdigest()[:16]
        self.folder = Path(app.settings[STATE] or app.home / "monitor").expanduser() / name

    def running(self) -> AbstractContextManager[None]:
        return self.app.lease(f"monitor {self.app.project}", held="A monitor is running here already.")

    async def run(self) -> None:
        while True:
            self.woken.clear()
            try:
                self.app.reload()
                await self.tick()
            except DeileError as error:
                self.app.out.warn(str(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(self.woken.wait(), self.app.settings[INTERVAL])

    async def tick(self) -> list[Alarm]:
        app, state = self.app, self._state()
        state.alarms = await watching.alarms(app)
        repository = app.settings.source("forge.repo") or (app.project / ".git").exists()
        if app.settings[FOLLOW_UPS] and repository and notices.EVERYTHING not in await notices.hushed(app):
            try:
                forge = await app.forge()
                state.cursors[forge.key] = await promises.keep_promises(app, forge, state.cursors.get(forge.key))
            except Paused:
                pass
            except DeileError as error:
                state.alarms.append(watching.blind("Promises", error))
        await notices.tell(app, state.alarms)
        state.at = datetime.now(UTC)
        write_atomically(self.folder / "state.json", app.redact(state.model_dump_json()).encode(), mode=0o600)
        return state.alarms

    async def status(self) -> dict[str, Any]:
        """Without a monitor that runs here, the watchers are asked now."""
        state, now, quiet, running = self._state(), time.time(), await notices.hushed(self.app), False
        try:
            with self.running():
                pass
        except LeaseHeld:
            running = True
        alarms, age_s = state.alarms if running else await watching.alarms(self.app), None
        text = "No monitor runs here, so nobody is told of these. `deile monitor` starts one."
        if running:
            age_s = round(now - state.at.timestamp()) if state.at else 0
            text = f"The monitor last looked {span_of(age_s)} ago." + " It is paused." * (notices.EVERYTHING in quiet)
        events, hour_ago = await notices.recent(self.app), datetime.now(UTC) - timedelta(hours=1)
        return {
            "text": text if alarms else f"All is well. {text.replace(', so nobody is told of these', '')}",
            "last_tick": state.at,
            "last_tick_epoch": state.at and state.at.timestamp(),
            "age_s": age_s,
            "paused": notices.EVERYTHING in quiet,
            "paused_until": quiet.get(notices.EVERYTHING),
            "notifications_this_hour": sum(entry.at > hour_ago for entry in events),
            "anomalies_total": len(alarms),
            "known_anomalies": [
                vars(alarm) | {"level": f"P{alarm.priority}" + ", hushed" * (alarm.fingerprint in quiet)}
                for alarm in alarms
            ],
            "recent_events": [{"at": entry.at, **entry.record.model_dump()} for entry in events[-50:]],
            "now": datetime.now(UTC),
        }

    def _state(self) -> _State:
        with suppress(FileNotFoundError, ValueError):  # The next tick finds it all again.
            return _State.model_validate_json((self.folder / "state.json").read_bytes())
        return _State()
