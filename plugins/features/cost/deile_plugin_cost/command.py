"""`deile cost`."""

import csv
import io
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, Spend, UsageError, with_app
from deile_plugin_cost import report
from deile_plugin_cost.earlier import import_earlier_usage

_BAR = 14


@click.command()
@click.option("--by", default="day", type=click.Choice(list(report.GROUPS), case_sensitive=False), show_default=True)
@click.option("--days", default=30, type=click.IntRange(1, 36_500), show_default=True, help="UTC days, today included.")
@click.option("--session", metavar="ID", help="Only this session.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the rows as CSV.")
@with_app
async def cost(app: App, by: str, days: int, session: str | None, as_csv: bool) -> None:
    """Show what has been spent, the rate in the last hour, and a forecast for the month."""
    if as_csv and app.out.json:
        raise UsageError("Choose one of --csv and --json.")
    await import_earlier_usage(app)
    now = datetime.now(UTC)
    start = now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days - 1)
    books = report.Books(app, session)
    rows, hour, month = (
        await books.grouped(by, start),
        await books.since(now - timedelta(hours=1)),
        await books.forecast(now),
    )
    spend, estimated = report.total(rows), sum(row.estimated for row in rows if row.spend.micros)
    records = [{by: row.name, "calls": row.calls, **_figures(row.spend)} for row in rows]
    if as_csv:
        app.out.result({}, _csv([by, "calls", *_figures(spend)], records))
        return
    data = {"rows": [record | {"cost": str(row.spend)} for record, row in zip(records, rows, strict=True)]}
    notes = [f"Calls with no known price: {spend.unpriced}. Set prices under model.catalog."] if spend.unpriced else []
    notes += [f"Calls that were cut or not counted, and so are estimated: {estimated}."] if estimated else []
    period = "today" if days == 1 else f"in the last {days} days"
    shown: list[Table | Text | str] = [
        _chart(by, rows),
        "",
        Text.assemble(f"Total {period}: ", (str(spend), "bold")),
        f"Rate: {hour} in the last hour.",
        f"Forecast for {now:%B}: {month}.",
        *notes,
    ]
    app.out.result(
        {**data, **_figures(spend), "estimated_calls": estimated, "usd_per_hour": hour.usd, "forecast_usd": month.usd}
        | {"text": f"{spend} {period}, {hour} in the last hour, and {month} expected for {now:%B}." * (by == "day")},
        *(shown if rows else [f"Nothing was spent {period}{f' in session {session}' if session else ''}."]),
    )


def _figures(spend: Spend) -> dict[str, object]:
    """`cost_usd` is null if any price is unknown, and `priced_usd` then holds the part that is known."""
    return {**asdict(spend.usage), "cost_usd": spend.usd, "priced_usd": spend.micros / 1_000_000}


def _chart(by: str, rows: list[report.Row]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(by.title(), overflow="fold")
    for heading in ("Calls", "In", "Out", "Cost"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(style="cyan", no_wrap=True)
    dearest = max((row.spend.micros for row in rows), default=0) or 1
    for row in rows:
        usage, bar = row.spend.usage, "█" * round(_BAR * row.spend.micros / dearest) or "▏" * bool(row.spend.micros)
        counts = (f"{count:,}" for count in (row.calls, usage.input_tokens, usage.output_tokens))
        table.add_row(row.name, *counts, str(row.spend), bar)
    return table


def _csv(columns: list[str], records: list[dict[str, object]]) -> str:
    def cell(value: object) -> object:
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"  # A spreadsheet would run it as a formula.
        return f"{value:.6f}" if isinstance(value, float) else "unknown" if value is None else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *(map(cell, record.values()) for record in records)])
    return text.getvalue().removesuffix("\n")
