"""The model's way to schedules. It can set no cap: that is the user's."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from deile.api import App, Execute, Need, Tool, ToolContext, UsageError
from deile_plugin_cron.book import Action, Book, Schedule


def _one_of(*times: str | None) -> str:
    if len(given := [time for time in times if time]) != 1:
        raise UsageError("Say when in exactly one way.")
    return given[0]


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
        book, fields = Book(context.app), self.model_dump(include={"prompt", "notify_user_id", "created_by"})
        when = _one_of(self.when, self.cron, self.run_at)
        repeats = None if self.when else bool(self.cron)
        return book.confirm(await book.add(when, self.id, zone=self.timezone, repeats=repeats, **fields))


class CronList(Tool):
    """List this project's schedules."""

    only_enabled: bool = False
    created_by: str | None = None

    async def run(self, context: ToolContext) -> str:
        found = [one for one in await Book(context.app).listed() if self.created_by in (None, one.job.created_by)]
        return "\n".join(str(one) for one in found if (one.enabled and one.due) or not self.only_enabled) or "None."


class CronDelete(Tool):
    """Delete a schedule, or turn it off."""

    id: str
    disable_only: bool = False

    async def run(self, context: ToolContext) -> str:
        return await Book(context.app).change(self.id, "disable" if self.disable_only else "remove")


class PipelineSchedule(Tool):
    """Run one stage of the issue pipeline at set times, where no daemon runs them all."""

    action: Literal["list", "add_recurring", "add_oneshot", "remove", "enable", "disable"]
    id: str | None = None
    trigger_action: Action | None = None
    cron: str | None = None
    run_at: str | None = None
    target_issue: int | None = Field(None, gt=0)
    target_pr: int | None = Field(None, gt=0)
    monitor_id: str | None = None

    def needs(self, context: ToolContext) -> Sequence[Need]:
        words = " ".join(str(value) for _, value in self if value)
        return [Execute(f"pipeline-schedule {words}", harmless=self.action == "list")]

    async def run(self, context: ToolContext) -> str:
        book = Book(context.app)
        match self.action:
            case "list":
                return "\n".join(str(one) for one in await book.listed() if one.job.action) or "None."
            case "remove" | "enable" | "disable":
                return await book.change(self.id or "", self.action)
        return book.confirm(await self.add(context.app))

    async def add(self, app: App, zone: str | None = None, cap_usd: float | None = None) -> Schedule:
        when = self.cron if self.action == "add_recurring" else self.run_at
        if not (when and self.trigger_action):
            raise UsageError(
                f"Give the action to trigger, and {'a cron line' if self.action == 'add_recurring' else 'a time'}."
            )
        item = f"pr-{self.target_pr}" if self.target_pr else self.target_issue and str(self.target_issue)
        return await Book(app).add(
            when,
            self.id,
            zone=zone,
            cap_usd=cap_usd,
            repeats=self.action == "add_recurring",
            action=self.trigger_action,
            item=item,
            monitor_id=self.monitor_id,
        )
