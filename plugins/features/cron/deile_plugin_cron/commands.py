"""`deile cron` and `deile pipeline-schedule`."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import click
import yaml
from pydantic import ValidationError
from rich.table import Table

from deile.api import App, Foreground, UsageError, model_options, one_line, read_text, with_app
from deile_plugin_cron.book import Book, Ran, Schedule
from deile_plugin_cron.runner import serve
from deile_plugin_cron.tools import PipelineSchedule

_KEYS = {
    "trigger": "trigger_action",
    "at": "run_at",
    "issue": "target_issue",
    "pr": "target_pr",
    "monitor": "monitor_id",
}
_FIELD = re.compile(r"(?:^|\s)(trigger|cron|at|id|issue|pr|monitor):", re.IGNORECASE)
_zone = click.option("--timezone", "zone", metavar="NAME", help="Such as Europe/Lisbon. By default this machine's.")
_cap = click.option("--cap", "cap_usd", type=float, metavar="USD", help="The most that one run may cost.")


@click.group()
def cron() -> None:
    """Run prompts at set times. They run while `deile cron run` does."""


@click.group()
def pipeline_schedule() -> None:
    """Run single stages of the pipeline at set times, while `deile cron run` is running.

    Fields are written `trigger:ACTION cron:LINE`, `at:TIME`, `id:NAME`, `issue:N`, `pr:N` and `monitor:NAME`.
    """


@cron.command()
@click.argument("when")
@click.argument("words", nargs=-1, required=True, metavar="PROMPT")
@click.option("--id", "name")
@_zone
@_cap
@with_app
async def add(
    app: App, when: str, words: tuple[str, ...], name: str | None, zone: str | None, cap_usd: float | None
) -> None:
    """Schedule a prompt. WHEN is a cron line, an ISO time, "in 20 minutes", "tomorrow 9:00" or "every day 9:00"."""
    _added(app, await Book(app).add(when, name, zone=zone, cap_usd=cap_usd, prompt=" ".join(words)))


@cron.command("list")
@click.option("--all", "everywhere", is_flag=True, help="Those of every project.")
@with_app
async def list_schedules(app: App, everywhere: bool) -> None:
    """Show this project's schedules."""
    await _show(app, await Book(app).listed(everywhere=everywhere))


@cron.command()
@click.argument("name", metavar="ID")
@with_app
async def log(app: App, name: str) -> None:
    """Show how a schedule's last runs ended."""
    entries = await app.ledger.read(Ran, subject=(await Book(app).get(name)).subject, last=20)
    ends = [
        one
        for one, then in zip(entries, [*entries[1:], None], strict=False)
        if one.record.status != "started" or not then or then.record.status == "started"
    ]
    lines = [f"{one.at.astimezone():%Y-%m-%d %H:%M} {one.record.status} {one.record.text}" for one in ends]
    app.out.result({"runs": [{"at": one.at, **one.record.model_dump()} for one in ends]}, *lines or ["It has not run."])


@cron.command()
@click.option("--once", is_flag=True, help="Run what is due now, then exit: for a timer of the system's.")
@model_options
@with_app
async def run(app: App, once: bool) -> int:
    """Run the schedules of all projects. A question is a refusal, unless you pass --yes."""
    if not once and Foreground.of(app).live:
        raise UsageError("Run `deile cron run` in a terminal of its own, or pass --once.")
    try:
        if not once:
            app.out.progress("Running schedules. Ctrl-C stops.", data={"type": "watching"})
        results = await serve(app, once=once)
    except asyncio.CancelledError as signal:
        if once or signal.args != ("SIGTERM",):
            raise
        results = []
    statuses = [one.status for one in results]
    status = next((status for status in ("failed", "limit") if status in statuses), "done")
    text = f"{statuses.count('done')} of {len(results)} runs succeeded." if results else "Nothing is due."
    app.out.result({"status": status, "text": text, "runs": len(results)}, *[text] * once)
    return {"failed": 1, "limit": 3}.get(status, 0)


@pipeline_schedule.command("list")
@with_app
async def list_stages(app: App) -> None:
    """Show them."""
    await _show(app, [one for one in await Book(app).listed() if one.job.action])


@pipeline_schedule.command("import")
@click.argument("file", type=click.Path(path_type=Path, exists=True, dir_okay=False))
@_zone
@with_app
async def import_file(app: App, file: Path, zone: str | None) -> None:
    """Take the recurring entries of an earlier pipeline_schedule_NAME.yaml: all, or none."""
    book, added = Book(app), []
    try:
        data = {key.lower(): value for key, value in yaml.load(read_text(file), yaml.BaseLoader).items()}
        entries = [{key.lower(): value for key, value in entry.items()} for entry in data["recurring"]]
    except (AttributeError, LookupError, RecursionError, TypeError, yaml.YAMLError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" See line {mark.line + 1}: a cron line that starts with * needs quotes." if mark else ""
        raise UsageError(f"{file} is not YAML with a list `recurring` of `id`, `action` and `cron`.{where}") from None
    monitor = named[1] if (named := re.fullmatch(r"pipeline_schedule_(.+)", file.stem)) else None
    async with app.store.transaction():
        for number, entry in enumerate(entries, 1):
            name = entry.get("id") if monitor in (None, "default") else f"{monitor}.{entry.get('id', number)}"
            fields = {"id": name, "trigger_action": entry.get("action"), "cron": entry.get("cron")}
            try:
                added.append((await _request("add_recurring", fields | {"monitor_id": monitor}).add(app, zone)).id)
            except UsageError as error:
                raise UsageError(f"{file}, entry {number}: {error} Nothing was imported.") from None
            if str(entry.get("enabled", "true")).lower() not in ("true", "yes", "on", "1"):
                await book.change(added[-1], "disable")
    if data.get("oneshot"):
        app.out.warn("Its `oneshot` entries were left out. Add those that are still to come with `add-oneshot`.")
    await _show(app, [await book.get(name) for name in added])


def _adding(action: str, summary: str) -> click.Command:
    @click.command(action.replace("_", "-"), help=summary)
    @click.argument("words", nargs=-1, metavar="FIELD:VALUE...")
    @_zone
    @_cap
    @with_app
    async def command(app: App, words: tuple[str, ...], zone: str | None, cap_usd: float | None) -> None:
        stray, *parts = _FIELD.split(" ".join(words))
        if stray.strip():
            raise UsageError(f"'{stray}' is not a field. See `deile pipeline-schedule --help`.")
        fields = {
            _KEYS.get(key.lower(), key.lower()): value.strip()
            for key, value in zip(parts[::2], parts[1::2], strict=True)
        }
        _added(app, await _request(action, fields).add(app, zone, cap_usd))

    return command


def _changing(how: Literal["remove", "enable", "disable"]) -> click.Command:
    @click.command(how, help=f"{how.capitalize()} a schedule.")
    @click.argument("name", metavar="ID")
    @with_app
    async def command(app: App, name: str) -> None:
        app.out.result({"text": (text := await Book(app).change(name.removeprefix("id:"), how))}, text)

    return command


pipeline_schedule.add_command(_adding("add_recurring", "Give trigger: and cron:."))
pipeline_schedule.add_command(_adding("add_oneshot", "Give trigger: and at:."))
for _change in (_changing("remove"), _changing("enable"), _changing("disable")):
    cron.add_command(_change)
    pipeline_schedule.add_command(_change)


def _request(action: str, fields: dict[str, Any]) -> PipelineSchedule:
    try:
        trigger = str(fields.get("trigger_action") or "").lower()
        return PipelineSchedule.model_validate(fields | {"action": action, "trigger_action": trigger})
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(
            f"{str(fault['loc'][0]).removeprefix('trigger_')}: {fault['msg'].replace('Input', 'it')}."
        ) from None


def _added(app: App, schedule: Schedule) -> None:
    app.out.result(schedule.model_dump(mode="json"), Book(app).confirm(schedule))


async def _show(app: App, found: Sequence[Schedule]) -> None:
    table, rows = Table("Id", "Repeats", "Next", "Last", "What", box=None, pad_edge=False), []
    for one in found:
        last = next((entry.record.status for entry in await app.ledger.read(Ran, subject=one.subject, last=1)), None)
        where = f" (in {one.project})" * (one.project != str(app.project))
        table.add_row(one.id, one.job.cron or "no", one.next_run, last, one_line(one.what, 60) + where)
        rows.append(one.model_dump(mode="json") | {"last": last})
    app.out.result({"schedules": rows}, table if rows else "There are no schedules here. See --help.")
