"""The model's tools for schedules. They take no cost cap, because only the user may set one."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from deile.api import Execute, Need, Tool, ToolContext, UsageError
from deile_plugin_cron.schedules import PipelineAction, Schedule, ScheduleStore, confirmation


def _as_lines(schedules: Sequence[Schedule]) -> str:
    return "\n".join(map(str, schedules)) if schedules else "None."


class CronCreate(Tool):
    """Have a prompt run in this project, in a fresh session with nobody to answer questions. Give one of the times."""

    prompt: str
    when: str | None = Field(None, description='"in 20 minutes", "tomorrow 9:00" or "every day 9:00"')
    cron: str | None = Field(None, description="Five fields")
    run_at: str | None = Field(None, description="An ISO time")
    timezone: str | None = Field(None, description="Such as Europe/Lisbon, if not the user's")
    id: str | None = None
    notify_user_id: str | None = None
    created_by: str | None = None

    async def run(self, context: ToolContext) -> str:
        times = [time for time in (self.when, self.cron, self.run_at) if time]
        if len(times) != 1:
            raise UsageError("Give exactly one of `when`, `cron` and `run_at`.")
        schedule = await ScheduleStore(context.app.active_project).add(
            times[0],
            self.id,
            zone=self.timezone,
            repeats=None if self.when else bool(self.cron),
            prompt=self.prompt,
            notify_user_id=self.notify_user_id,
            created_by=self.created_by,
        )
        return confirmation(context.app.runtime, schedule)


class CronList(Tool):
    """List this project's schedules."""

    only_enabled: bool = False
    created_by: str | None = None

    async def run(self, context: ToolContext) -> str:
        schedules = await ScheduleStore(context.app.active_project).find()
        if self.created_by is not None:
            schedules = [schedule for schedule in schedules if schedule.job.created_by == self.created_by]
        if self.only_enabled:
            schedules = [schedule for schedule in schedules if schedule.will_run]
        return _as_lines(schedules)


class CronDelete(Tool):
    """Delete a schedule, or turn it off."""

    id: str
    disable_only: bool = False

    async def run(self, context: ToolContext) -> str:
        store = ScheduleStore(context.app.active_project)
        return await store.change(self.id, "disable" if self.disable_only else "remove")


class PipelineSchedule(Tool):
    """Run one stage of the issue pipeline at set times, where no daemon runs them all."""

    action: Literal["list", "add_recurring", "add_oneshot", "remove", "enable", "disable"]
    id: str | None = None
    trigger_action: PipelineAction | None = None
    cron: str | None = None
    run_at: str | None = None
    target_issue: int | None = Field(None, gt=0)
    target_pr: int | None = Field(None, gt=0)
    monitor_id: str | None = None

    def needs(self, context: ToolContext) -> Sequence[Need]:
        arguments = " ".join(str(value) for _, value in self if value)
        return [Execute(f"pipeline-schedule {arguments}", harmless=self.action == "list")]

    async def run(self, context: ToolContext) -> str:
        store = ScheduleStore(context.app.active_project)
        match self.action:
            case "list":
                return _as_lines([schedule for schedule in await store.find() if schedule.job.action])
            case "remove" | "enable" | "disable":
                return await store.change(self.id or "", self.action)
        return confirmation(context.app.runtime, await self.add_to(store))

    async def add_to(self, store: ScheduleStore, zone: str | None = None, cap_usd: float | None = None) -> Schedule:
        repeats = self.action == "add_recurring"
        when = self.cron if repeats else self.run_at
        if not (when and self.trigger_action):
            timing = "`cron` (a cron line)" if repeats else "`run_at` (a time)"
            raise UsageError(f"A pipeline schedule needs both `trigger_action` (the stage to run) and {timing}.")
        item = None
        if self.target_pr:
            item = f"pr-{self.target_pr}"
        elif self.target_issue:
            item = str(self.target_issue)
        return await store.add(
            when,
            self.id,
            zone=zone,
            cap_usd=cap_usd,
            repeats=repeats,
            action=self.trigger_action,
            item=item,
            monitor_id=self.monitor_id,
        )
