"""`deile cron` and `deile pipeline-schedule`."""

import asyncio
import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal

import click
from pydantic import ValidationError
from rich.table import Table

from deile.api import App, Foreground, UsageError, model_options, with_app
from deile.internal import Output, Project, one_line
from deile_plugin_cron.runner import run_schedules
from deile_plugin_cron.schedules import RunStatus, Schedule, ScheduleStore, confirmation
from deile_plugin_cron.tools import PipelineSchedule

_TOOL_PARAMETERS = {
    "trigger": "trigger_action",
    "cron": "cron",
    "at": "run_at",
    "id": "id",
    "issue": "target_issue",
    "pr": "target_pr",
    "monitor": "monitor_id",
}
"""Each FIELD of `FIELD:VALUE` on the command line, with its name in `PipelineSchedule`."""
_FIELD = re.compile(rf"(?:^|\s)({'|'.join(_TOOL_PARAMETERS)}):", re.IGNORECASE)
_timezone_option = click.option(
    "--timezone", "zone", metavar="NAME", help="A time zone such as Europe/Lisbon. By default, this machine's."
)
_cap_option = click.option("--cap", "cap_usd", type=float, metavar="USD", help="The most that one run may cost.")


@click.group()
def cron() -> None:
    """Run prompts at set times. Schedules run only while `deile cron run` is running."""


@click.group()
def pipeline_schedule() -> None:
    """Run single pipeline stages at set times, while `deile cron run` is running.

    Fields are written `trigger:ACTION cron:LINE`, `at:TIME`, `id:NAME`, `issue:N`, `pr:N` and `monitor:NAME`.
    """


@cron.command()
@click.argument("when")
@click.argument("words", nargs=-1, required=True, metavar="PROMPT")
@click.option("--id", "schedule_id", help="A name for the schedule. By default, a random one.")
@_timezone_option
@_cap_option
@with_app
async def add(
    app: App, when: str, words: tuple[str, ...], schedule_id: str | None, zone: str | None, cap_usd: float | None
) -> None:
    """Schedule a prompt. WHEN is a cron line, an ISO time, "in 20 minutes", "tomorrow 9:00" or "every day 9:00"."""
    store = ScheduleStore(app.active_project)
    schedule = await store.add(when, schedule_id, zone=zone, cap_usd=cap_usd, prompt=" ".join(words))
    app.out.result(schedule.model_dump(mode="json"), confirmation(app.runtime, schedule))


@cron.command("list")
@click.option("--all", "all_projects", is_flag=True, help="Include other projects' schedules.")
@with_app
async def list_schedules(app: App, all_projects: bool) -> None:
    """Show this project's schedules."""
    await _show(app.active_project, app.out, await ScheduleStore(app.active_project).find(all_projects=all_projects))


@cron.command()
@click.argument("schedule_id", metavar="ID")
@with_app
async def log(app: App, schedule_id: str) -> None:
    """Show the results of a schedule's recent runs."""
    schedule = await ScheduleStore(app.active_project).get(schedule_id)
    entries = await app.ledger.read(RunStatus, subject=schedule.subject, last=20)
    runs = []
    for entry, following in zip_longest(entries, entries[1:]):
        is_followed_by_its_result = following is not None and following.record.status != "started"
        if entry.record.status != "started" or not is_followed_by_its_result:
            runs.append(entry)
    lines = [f"{run.at.astimezone():%Y-%m-%d %H:%M} {run.record.status} {run.record.text}" for run in runs]
    if not runs:
        lines = [f"The schedule {schedule.id} has not run yet."]
    app.out.result({"runs": [{"at": run.at, **run.record.model_dump()} for run in runs]}, *lines)


@cron.command()
@click.option("--once", is_flag=True, help="Run what is due now, then exit. Use it from a system timer.")
@model_options
@with_app
async def run(app: App, once: bool) -> int:
    """Run the schedules of all projects. Tool calls that need approval are refused, unless you pass --yes."""
    if not once:
        if Foreground.of(app).live:
            raise UsageError("Run `deile cron run` in a separate terminal, or pass --once.")
        app.out.progress("Running schedules. Press Ctrl-C to stop.", data={"type": "watching"})
    try:
        results = await run_schedules(app, once=once)
    except asyncio.CancelledError as cancellation:
        if once or cancellation.args != ("SIGTERM",):
            raise
        results = []

    statuses = [result.status for result in results]
    status = "done"
    if "failed" in statuses:
        status = "failed"
    elif "limit" in statuses:
        status = "limit"
    text = f"{statuses.count('done')} of {len(results)} runs succeeded." if results else "Nothing is due."
    lines = [text] if once else []
    app.out.result({"status": status, "text": text, "runs": len(results)}, *lines)
    return {"done": 0, "failed": 1, "limit": 3}[status]


@pipeline_schedule.command("list")
@with_app
async def list_stages(app: App) -> None:
    """Show this project's pipeline schedules."""
    schedules = await ScheduleStore(app.active_project).find()
    await _show(app.active_project, app.out, [schedule for schedule in schedules if schedule.job.action])


def _make_add_command(action: str, summary: str) -> click.Command:
    @click.command(action.replace("_", "-"), help=summary)
    @click.argument("words", nargs=-1, metavar="FIELD:VALUE...")
    @_timezone_option
    @_cap_option
    @with_app
    async def command(app: App, words: tuple[str, ...], zone: str | None, cap_usd: float | None) -> None:
        request = _parse_fields(action, " ".join(words))
        schedule = await request.add_to(ScheduleStore(app.active_project), zone, cap_usd)
        app.out.result(schedule.model_dump(mode="json"), confirmation(app.runtime, schedule))

    return command


def _make_change_command(change: Literal["remove", "enable", "disable"]) -> click.Command:
    @click.command(change, help=f"{change.capitalize()} a schedule.")
    @click.argument("schedule_id", metavar="ID")
    @with_app
    async def command(app: App, schedule_id: str) -> None:
        text = await ScheduleStore(app.active_project).change(schedule_id.removeprefix("id:"), change)
        app.out.result({"text": text}, text)

    return command


pipeline_schedule.add_command(_make_add_command("add_recurring", "Run a stage regularly: trigger:ACTION cron:LINE."))
pipeline_schedule.add_command(_make_add_command("add_oneshot", "Run a stage once: trigger:ACTION at:TIME."))
for _command in (_make_change_command("remove"), _make_change_command("enable"), _make_change_command("disable")):
    cron.add_command(_command)
    pipeline_schedule.add_command(_command)


def _parse_fields(action: str, text: str) -> PipelineSchedule:
    """Parse `trigger:classify cron:0 9 * * *`. A value runs up to the next field, so it may contain spaces."""
    prefix, *names_and_values = _FIELD.split(text)
    if prefix.strip():
        raise UsageError(f"'{prefix}' is not a field. See `deile pipeline-schedule --help`.")
    pairs = zip(names_and_values[::2], names_and_values[1::2], strict=True)
    fields = {_TOOL_PARAMETERS[name.lower()]: value.strip() for name, value in pairs}
    fields["trigger_action"] = fields.get("trigger_action", "").lower()
    try:
        return PipelineSchedule.model_validate({**fields, "action": action})
    except ValidationError as error:
        first_error = error.errors()[0]
        field_names = {parameter: name for name, parameter in _TOOL_PARAMETERS.items()}
        field_name = field_names[str(first_error["loc"][0])]
        raise UsageError(f"The field `{field_name}` {first_error['msg'].removeprefix('Input ')}.") from None


async def _show(project: Project, out: Output, schedules: Sequence[Schedule]) -> None:
    table = Table("Id", "Repeats", "Next", "Last", "What", box=None, pad_edge=False)
    rows = []
    for schedule in schedules:
        last_entries = await project.runtime.ledger.read(RunStatus, subject=schedule.subject, last=1)
        last_status = last_entries[0].record.status if last_entries else None
        description = one_line(schedule.description, 60)
        if schedule.project != str(project.root):
            description += f" (in {schedule.project})"
        table.add_row(schedule.id, schedule.job.cron or "no", schedule.next_run_text, last_status, description)
        rows.append(schedule.model_dump(mode="json") | {"last": last_status})
    out.result({"schedules": rows}, table if rows else "This project has no schedules. See `deile cron --help`.")
