"""The figures that `deile cost` shows, and that the monitor reads."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

from deile.internal import Spend
from deile_plugin_cost.report import CostReport, Row, total


@dataclass(frozen=True)
class CostSummary:
    by: str
    """What the rows are grouped by."""
    days: int
    now: datetime
    rows: list[Row]
    last_hour: Spend
    forecast: Spend

    @property
    def spend(self) -> Spend:
        return total(self.rows)

    @property
    def period(self) -> str:
        return "today" if self.days == 1 else f"in the last {self.days} days"

    @property
    def estimated_calls(self) -> int:
        return sum(row.estimated_calls for row in self.rows if row.spend.micros)

    @property
    def columns(self) -> list[str]:
        """The keys of each `record`."""
        return [self.by, "calls", *_figures(self.spend)]

    def record(self, row: Row) -> dict[str, object]:
        return {self.by: row.name, "calls": row.calls, **_figures(row.spend)}

    def as_json(self) -> dict[str, object]:
        text = (
            f"{self.spend} {self.period}, {self.last_hour} in the last hour,"
            f" and {self.forecast} expected for {self.now:%B}."
        )
        return {
            "rows": [self.record(row) | {"cost": str(row.spend)} for row in self.rows],
            **_figures(self.spend),
            "estimated_calls": self.estimated_calls,
            "usd_per_hour": self.last_hour.usd,
            "forecast_usd": self.forecast.usd,
            "text": text if self.by == "day" else "",
        }


async def summarise(report: CostReport, by: str, days: int) -> CostSummary:
    """The spending of the last `days` UTC days, including today."""
    now = datetime.now(UTC)
    start = now.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days - 1)
    rows = await report.grouped(by, start)
    last_hour = await report.since(now - timedelta(hours=1))
    return CostSummary(by, days, now, rows, last_hour, await report.forecast(now))


def _figures(spend: Spend) -> dict[str, object]:
    """`cost_usd` is null if any price is unknown. `priced_usd` is always the sum of the known prices."""
    return {**asdict(spend.usage), "cost_usd": spend.usd, "priced_usd": spend.micros / 1_000_000}
