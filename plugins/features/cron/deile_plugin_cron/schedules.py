"""Schedules and their storage. Each schedule belongs to one project, and one runner serves all projects."""

import re
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import uuid4
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from deile.api import Record, UsageError
from deile.internal import Project, Runtime, format_usd, one_line, to_micros
from deile_plugin_cron import PIPELINE_CAP, PROMPT_CAP, TIMEZONE
from deile_plugin_cron.timing import find_timezone, next_occurrence, parse_when

PipelineAction = Literal["classify", "review", "implement", "pr_review", "pr_triage", "mention_handling", "follow_ups"]
_MAX_PROMPT_CHARACTERS = 20_000
_RUNNER_LEASE = "cron"


class Job(BaseModel):
    """What a schedule runs: a pipeline `action` if one is set, otherwise the `prompt`. It is stored as JSON."""

    folder: str
    """The directory to run in."""
    cron: str | None
    """None for a schedule that runs once."""
    zone: str
    cap_usd: float
    prompt: str = ""
    action: PipelineAction | None = None
    item: str | None = None
    """Limits the action to one issue (`7`) or pull request (`pr-7`)."""
    monitor_id: str | None = None
    """The pipeline's `--identity`."""
    created_by: str | None = None
    notify_user_id: str | None = None


class RunStatus(Record):
    """The state of a schedule's run. It is recorded when the run starts, and again when the run ends."""

    kind = "cron.ran"
    body = frozenset({"text"})

    status: Literal["started", "done", "failed", "limit"]
    text: str = ""


class Schedule(BaseModel):
    project: str
    id: str
    enabled: bool
    due: datetime | None
    """None after a one-time schedule has run."""
    job: Job

    @property
    def subject(self) -> str:
        """The ledger subject of its runs."""
        return f"schedule {self.id} in {self.project}"

    @property
    def description(self) -> str:
        if not self.job.action:
            return self.job.prompt
        if self.job.item:
            return f"pipeline {self.job.action} {self.job.item}"
        return f"pipeline {self.job.action}"

    @property
    def will_run(self) -> bool:
        return self.enabled and self.due is not None

    @property
    def next_run_text(self) -> str:
        if self.due is None:
            return "finished"
        if not self.enabled:
            return "off"
        return f"{self.due.astimezone(ZoneInfo(self.job.zone)):%a %Y-%m-%d %H:%M %Z}"

    def due_after(self, now: datetime) -> datetime | None:
        return next_occurrence(self.job.cron, ZoneInfo(self.job.zone), now) if self.job.cron else None

    def __str__(self) -> str:
        repeats = self.job.cron or "once"
        next_run = f"next {self.next_run_text}" if self.will_run else self.next_run_text
        cap = format_usd(to_micros(self.job.cap_usd))
        return f"{self.id}: {one_line(self.description)} ({repeats}, {next_run}; at most {cap} a run)"


class ScheduleStore:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._root = str(project.root)
        self._store = project.runtime.store

    async def add(
        self,
        when: str,
        schedule_id: str | None,
        *,
        zone: str | None = None,
        cap_usd: float | None = None,
        repeats: bool | None = None,
        **job_fields: Any,
    ) -> Schedule:
        """Store a new schedule. If `repeats` is given, `when` must agree with it."""
        settings = self._project.settings
        timezone = find_timezone(zone or settings[TIMEZONE])
        cron_line, due = parse_when(when, timezone, datetime.now(UTC))
        if repeats is True and not cron_line:
            raise UsageError(f"'{when}' is a single time, but this schedule repeats. Give a cron line.")
        if repeats is False and cron_line:
            raise UsageError(f"'{when}' repeats, but this schedule runs once. Give a single time.")
        if cap_usd is None:
            cap_usd = settings[PIPELINE_CAP if job_fields.get("action") else PROMPT_CAP]
        job = Job(folder=str(self._project.directory), cron=cron_line, zone=timezone.key, cap_usd=cap_usd, **job_fields)
        schedule_id = (schedule_id or uuid4().hex[:6]).strip().lower()
        self._validate(schedule_id, job)
        insert = "INSERT OR IGNORE INTO schedules VALUES (?, ?, 1, ?, ?) RETURNING id"
        inserted = await self._store.query(insert, self._root, schedule_id, due.timestamp(), job.model_dump_json())
        if not inserted:
            raise UsageError(f"The schedule '{schedule_id}' already exists. Remove it, or choose another id.")
        return await self.get(schedule_id)

    async def find(self, *, all_projects: bool = False) -> list[Schedule]:
        """The schedules, soonest first."""
        query = "SELECT * FROM schedules WHERE project = ? OR ? ORDER BY due IS NULL, due, id"
        rows = await self._store.query(query, self._root, all_projects)
        return [Schedule(**dict(row), job=Job.model_validate_json(row["data"])) for row in rows]

    async def get(self, schedule_id: str) -> Schedule:
        for schedule in await self.find():
            if schedule.id == schedule_id.strip().lower():
                return schedule
        raise UsageError(f"There is no schedule '{schedule_id}' in {self._root}. See `deile cron list --all`.")

    async def change(self, schedule_id: str, change: Literal["remove", "enable", "disable"]) -> str:
        """Remove, enable or disable a schedule. Returns a message that describes the result."""
        schedule = await self.get(schedule_id)
        if change == "remove":
            await self._store.query("DELETE FROM schedules WHERE project = ? AND id = ?", schedule.project, schedule.id)
            return f"Removed {schedule.id}."
        due = schedule.due
        if schedule.job.cron and not schedule.enabled:
            due = schedule.due_after(datetime.now(UTC))  # Runs that fell due while it was off are skipped.
        update = "UPDATE schedules SET enabled = ?, due = ? WHERE project = ? AND id = ?"
        await self._store.query(update, change == "enable", _timestamp(due), schedule.project, schedule.id)
        return str(await self.get(schedule_id))

    async def claim(self, schedule: Schedule, now: datetime) -> bool:
        """Advance the due time past `now` before the run. False if the schedule has changed since it was read.

        Any number of missed runs thus become one run, and a crash never repeats a run.
        """
        next_due = schedule.due_after(now)
        async with self._store.transaction():
            if schedule not in await self.find(all_projects=True):
                return False
            await self._set_due(schedule, next_due)
            await self._project.runtime.ledger.append(RunStatus(status="started"), subject=schedule.subject)
        return True

    async def unclaim(self, schedule: Schedule) -> None:
        """Undo `claim`, so that the schedule is due again."""
        await self._set_due(schedule, schedule.due)

    async def _set_due(self, schedule: Schedule, due: datetime | None) -> None:
        update = "UPDATE schedules SET due = ? WHERE project = ? AND id = ?"
        await self._store.query(update, _timestamp(due), schedule.project, schedule.id)

    def _validate(self, schedule_id: str, job: Job) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,63}", schedule_id):
            raise UsageError("A schedule's id must be up to 64 letters, digits, dots and hyphens.")
        if not job.action and not 0 < len(job.prompt.strip()) <= _MAX_PROMPT_CHARACTERS:
            raise UsageError(f"A schedule needs a prompt of 1 to {_MAX_PROMPT_CHARACTERS:,} characters.")
        if not 0 <= job.cap_usd < 1e9:
            raise UsageError("A schedule's cost cap must be an amount in USD, such as 0.50.")
        if self._project.runtime.redact(job.prompt) != job.prompt:
            raise UsageError("The prompt contains a secret, so it was not stored. Name a variable or a file instead.")


def runner_lease(runtime: Runtime) -> AbstractContextManager[None]:
    """The lease that `deile cron run` holds, so that only one runner exists."""
    return runtime.lease(_RUNNER_LEASE, held="`deile cron run` is already running, and serves every project.")


def confirmation(runtime: Runtime, schedule: Schedule) -> str:
    """Describe a new schedule, with a reminder if no runner is running."""
    if runtime.is_leased(_RUNNER_LEASE):
        return str(schedule)
    return f"{schedule}\nSchedules run only while `deile cron run` is running, and it is not running now."


def _timestamp(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
