"""The schedules in the store. Each belongs to a project, and one runner serves them all."""

import re
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import uuid4
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from deile.api import App, LeaseHeld, Record, UsageError, format_usd, one_line, to_micros
from deile_plugin_cron import CAP, PIPELINE_CAP, ZONE
from deile_plugin_cron.timing import following, read_when, zone_named

Action = Literal["classify", "review", "implement", "pr_review", "pr_triage", "mention_handling", "follow_ups"]
_PROMPT_CHARACTERS = 20_000


class Job(BaseModel):
    """A prompt, or else an action of the pipeline."""

    folder: str
    cron: str | None
    zone: str
    cap_usd: float
    prompt: str = ""
    action: Action | None = None
    item: str | None = None
    monitor_id: str | None = None
    created_by: str | None = None
    notify_user_id: str | None = None


class Ran(Record):
    """Stored when a run starts, and again when it ends."""

    kind = "cron.ran"
    body = frozenset({"text"})

    status: Literal["started", "done", "failed", "limit"]
    text: str = ""


class Schedule(BaseModel):
    project: str
    id: str
    enabled: bool
    due: datetime | None
    job: Job

    @property
    def subject(self) -> str:
        return f"schedule {self.id} in {self.project}"

    @property
    def what(self) -> str:
        return (
            " ".join(filter(None, ["pipeline", self.job.action, self.job.item])) if self.job.action else self.job.prompt
        )

    @property
    def next_run(self) -> str:
        if not (self.due and self.enabled):
            return "off" if self.due else "over"
        return f"{self.due.astimezone(ZoneInfo(self.job.zone)):%a %Y-%m-%d %H:%M %Z}"

    def after(self, now: datetime) -> datetime | None:
        return following(self.job.cron, ZoneInfo(self.job.zone), now) if self.job.cron else None

    def __str__(self) -> str:
        when = f"{self.job.cron or 'once'}, {'next ' * bool(self.due and self.enabled)}{self.next_run}"
        return f"{self.id}: {one_line(self.what)} ({when}; at most {format_usd(to_micros(self.job.cap_usd))} a run)"


class Book:
    def __init__(self, app: App) -> None:
        self._app, self._store, self._project = app, app.store, str(app.project)

    async def add(
        self,
        when: str,
        name: str | None,
        *,
        zone: str | None = None,
        cap_usd: float | None = None,
        repeats: bool | None = None,
        **fields: Any,
    ) -> Schedule:
        app, name = self._app, (name or uuid4().hex[:6]).strip().lower()
        place = zone_named(zone or app.settings[ZONE])
        line, due = read_when(when, place, datetime.now(UTC))
        if repeats not in (None, bool(line)):
            raise UsageError(
                f"'{when}' comes only once: give a cron line." if repeats else f"'{when}' repeats: give one time."
            )
        cap_usd = app.settings[PIPELINE_CAP if fields.get("action") else CAP] if cap_usd is None else cap_usd
        job = Job(folder=str(app.folder), cron=line, zone=place.key, cap_usd=cap_usd, **fields)
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise UsageError("A schedule's id has up to 64 letters, digits, dots and hyphens.")
        if not (job.action or 0 < len(job.prompt.strip()) <= _PROMPT_CHARACTERS) or not 0 <= cap_usd < 1e9:
            raise UsageError(
                f"A schedule needs a prompt of up to {_PROMPT_CHARACTERS:,} characters, and a cap in dollars."
            )
        if app.redact(job.prompt) != job.prompt:
            raise UsageError("The prompt holds a secret, so it was not stored. Name a variable or a file instead.")
        insert = "INSERT OR IGNORE INTO schedules VALUES (?, ?, 1, ?, ?) RETURNING id"
        if not await self._store.query(insert, self._project, name, due.timestamp(), job.model_dump_json()):
            raise UsageError(f"There is a schedule '{name}' already. Delete it, or choose another id.")
        return await self.get(name)

    async def listed(self, *, everywhere: bool = False) -> list[Schedule]:
        query = "SELECT * FROM schedules WHERE project = ? OR ? ORDER BY due IS NULL, due, id"
        return [
            Schedule(**row, job=Job.model_validate_json(row["data"]))
            for row in map(dict, await self._store.query(query, self._project, everywhere))
        ]

    async def get(self, name: str) -> Schedule:
        if found := next((one for one in await self.listed() if one.id == name.strip().lower()), None):
            return found
        raise UsageError(f"There is no schedule '{name}' in {self._project}. See `deile cron list --all`.")

    async def change(self, name: str, how: Literal["remove", "enable", "disable"]) -> str:
        found = await self.get(name)
        if how == "remove":
            await self._store.query("DELETE FROM schedules WHERE project = ? AND id = ?", found.project, found.id)
            return f"Removed {found.id}."
        # What fell due while it was off was not missed.
        due = found.after(datetime.now(UTC)) if found.job.cron and not found.enabled else found.due
        update = "UPDATE schedules SET enabled = ?, due = ? WHERE project = ? AND id = ?"
        await self._store.query(update, how == "enable", due and due.timestamp(), found.project, found.id)
        return str(await self.get(name))

    async def claim(self, schedule: Schedule, now: datetime) -> bool:
        """Move it past now, before it runs. So however many runs were missed one is made, and a crash repeats none.

        False if it has been changed or removed meanwhile.
        """
        due = schedule.after(now)
        async with self._store.transaction():
            if schedule not in await self.listed(everywhere=True):
                return False
            update = "UPDATE schedules SET due = ? WHERE project = ? AND id = ?"
            await self._store.query(update, due and due.timestamp(), schedule.project, schedule.id)
            await self._app.ledger.append(Ran(status="started"), subject=schedule.subject)
        return True

    async def put_back(self, schedule: Schedule) -> None:
        """Undo `claim`."""
        update = "UPDATE schedules SET due = ? WHERE project = ? AND id = ?"
        await self._store.query(update, schedule.due and schedule.due.timestamp(), schedule.project, schedule.id)

    def running(self) -> AbstractContextManager[None]:
        return self._app.lease("cron", held="`deile cron run` is running already, and serves every project.")

    def confirm(self, schedule: Schedule) -> str:
        try:
            with self.running():
                return f"{schedule}\nNothing runs schedules now: keep `deile cron run` running."
        except LeaseHeld:
            return str(schedule)
