"""`deile report`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import Any

import click
from rich.table import Table

from deile.api import App, Entry, Record, Spend, format_usd, span_of, with_app
from deile_plugin_pipeline import evidence
from deile_plugin_pipeline.commands.project import open_project
from deile_plugin_pipeline.operating.standing import place_of
from deile_plugin_pipeline.state import records

_KINDS = records.Merged, records.Blocked, records.Refined, records.Approved, records.Returned, records.Setback
_ITS_FAULT = ("no_change", "verify", "claim", "ci", "review")


@click.command()
@click.option("--weeks", default=4, type=click.IntRange(1, 520), show_default=True, help="This one included.")
@with_app
async def report(app: App, weeks: int) -> None:
    """Show how this repository's pipeline does. Weeks start on Monday, UTC."""
    board, today = (await open_project(app))[1], datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    start = today - timedelta(today.weekday(), weeks=weeks - 1)
    entries: Sequence[Entry[Record]] = await app.ledger.read(*_KINDS, since=start)
    entries = [entry for entry in entries if place_of(board, entry)]
    by_week = []
    for monday in (start + timedelta(weeks=week) for week in range(weeks)):
        within = [entry for entry in entries if monday <= entry.at < monday + timedelta(weeks=1)]
        merged = [str(entry.subject) for entry in within if isinstance(entry.record, records.Merged)]
        spend = sum([await evidence.spend_on(app, subject) for subject in set(merged)], Spend())
        each = round(spend.usd / len(merged), 6) if merged and spend.usd is not None else None
        counts = {"merges": len(merged), "interruptions": sum(_interrupts(entry.record) for entry in within)}
        by_week.append({"week": f"{monday:%Y-%m-%d}", **counts, "usd_per_merge": each})
    data = {"weeks": by_week, "stages": _stages(entries), "workers": _workers(entries)}
    tables = [_table(rows) for rows in data.values() if rows]
    app.out.result(data, *[part for table in tables for part in ("", table)][1:])


def _interrupts(record: Record) -> bool:
    """A question, a block, or a merge that needed a yes or a no."""
    match record:
        case records.Refined(question=question):
            return bool(question)
        case records.Blocked(by_label=by_label):
            return not by_label
    return isinstance(record, records.Approved)


def _stages(entries: Sequence[Entry[Record]]) -> list[dict[str, Any]]:
    times = defaultdict(list)
    for entry in entries:
        if isinstance(entry.record, records.Returned):
            times[entry.record.stage].append(entry.record.seconds)
    return [
        {"stage": stage, "dispatches": len(found), "median_s": median(found), "total_s": round(sum(found), 1)}
        for stage, found in times.items()
    ]


def _workers(entries: Sequence[Entry[Record]]) -> list[dict[str, Any]]:
    """A dispatch fails if it ends without an answer, or if the change that it made is sent back."""
    total, failed, author = Counter[str](), Counter[str](), dict[str | None, str]()
    for entry in entries:
        match entry.record:
            case records.Returned(worker=worker, stage=stage, failure=failure):
                total[worker] += 1
                failed[worker] += bool(failure)
                if stage == "implement" and not failure:
                    author[entry.subject] = worker
            case records.Setback(cause=cause) if cause in _ITS_FAULT and entry.subject in author:
                failed[author.pop(entry.subject)] += 1
    return [{"worker": name, "dispatches": n, "success_rate": 1 - failed[name] / n} for name, n in total.most_common()]


def _table(rows: Sequence[dict[str, Any]]) -> Table:
    forms: dict[str, tuple[str, Any]] = {
        "usd_per_merge": ("Cost of a merge", lambda usd: format_usd(round(usd * 1_000_000))),
        "median_s": ("Median", span_of),
        "total_s": ("In all", span_of),
        "success_rate": ("Succeeded", "{:.0%}".format),
    }
    columns = {key: forms.get(key, (key.capitalize(), str)) for key in rows[0]}
    table = Table(*(heading for heading, _ in columns.values()), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("-" if row[key] is None else form(row[key]) for key, (_, form) in columns.items()))
    return table
