"""`deile cost`."""

import csv
import io
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, UsageError, with_app
from deile.internal import Spend
from deile_plugin_cost.report import GROUPS, CostReport, Row, total

_BAR_WIDTH = 14


@click.command()
@click.option(
    "--by",
    default="day",
    type=click.Choice(list(GROUPS), case_sensitive=False),
    show_default=True,
    help="How to group the rows.",
)
@click.option(
    "--days",
    default=30,
    type=click.IntRange(1, 36_500),
    show_default=True,
    help="How many UTC days to cover, including today.",
)
@click.option("--session", metavar="ID", help="Count only this session.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the rows as CSV.")
@with_app
async def cost(app: App, by: str, days: int, session: str | None, as_csv: bool) -> None:
    """Show spending on models, the last hour's rate, and a forecast for the month."""
    if as_csv and app.out.json:
        raise UsageError("Choose one of --csv and --json.")
    now = datetime.now(UTC)
    start = now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days - 1)
    report = CostReport(app.store, session)
    rows = await report.grouped(by, start)
    spend = total(rows)
    records = [{by: row.name, "calls": row.calls, **_figures(row.spend)} for row in rows]
    if as_csv:
        app.out.result({}, _to_csv([by, "calls", *_figures(spend)], records))
        return

    last_hour = await report.since(now - timedelta(hours=1))
    forecast = await report.forecast(now)
    estimated_calls = sum(row.estimated_calls for row in rows if row.spend.micros)
    period = "today" if days == 1 else f"in the last {days} days"
    summary = f"{spend} {period}, {last_hour} in the last hour, and {forecast} expected for {now:%B}."
    data = {
        "rows": [record | {"cost": str(row.spend)} for record, row in zip(records, rows, strict=True)],
        **_figures(spend),
        "estimated_calls": estimated_calls,
        "usd_per_hour": last_hour.usd,
        "forecast_usd": forecast.usd,
        "text": summary if by == "day" else "",
    }
    if not rows:
        scope = f" in session {session}" if session else ""
        app.out.result(data, f"Nothing was spent {period}{scope}.")
        return

    notes = []
    if spend.unpriced:
        notes.append(f"Calls with no known price: {spend.unpriced}. Set prices under model.catalog.")
    if estimated_calls:
        notes.append(f"Calls whose cost is estimated (interrupted, or no usage reported): {estimated_calls}.")
    app.out.result(
        data,
        _chart(by, rows),
        "",
        Text.assemble(f"Total {period}: ", (str(spend), "bold")),
        f"Rate: {last_hour} in the last hour.",
        f"Forecast for {now:%B}: {forecast}.",
        *notes,
    )


def _figures(spend: Spend) -> dict[str, object]:
    """`cost_usd` is null if any price is unknown. `priced_usd` is always the sum of the known prices."""
    return {**asdict(spend.usage), "cost_usd": spend.usd, "priced_usd": spend.micros / 1_000_000}


def _chart(by: str, rows: list[Row]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(by.title(), overflow="fold")
    for heading in ("Calls", "In", "Out", "Cost"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(style="cyan", no_wrap=True)
    largest_micros = max(row.spend.micros for row in rows)
    for row in rows:
        usage = row.spend.usage
        counts = (f"{count:,}" for count in (row.calls, usage.input_tokens, usage.output_tokens))
        table.add_row(row.name, *counts, str(row.spend), _bar(row.spend.micros, largest_micros))
    return table


def _bar(micros: int, largest_micros: int) -> str:
    if not micros:
        return ""
    width = round(_BAR_WIDTH * micros / largest_micros)
    return "█" * width if width else "▏"


def _to_csv(columns: list[str], records: list[dict[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for record in records:
        writer.writerow(_csv_cell(value) for value in record.values())
    return text.getvalue().removesuffix("\n")


def _csv_cell(value: object) -> object:
    if value is None:
        return "unknown"
    if isinstance(value, float):
        return f"{value:.6f}"
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # Without the quote, a spreadsheet would run the cell as a formula.
    return value
