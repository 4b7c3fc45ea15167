"""What the monitor learns about spending."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

from deile.api import Alarm
from deile.internal import format_usd, to_micros
from deile_plugin_cost import HOURLY_ALARM_USD
from deile_plugin_cost.report import CostReport
from deile_plugin_cost.summary import summarise
from deile_support.capabilities import ReportingWatcher

_REPORTED_DAYS = 7


class CostWatcher(ReportingWatcher):
    """Raises an alarm when the last hour's spending exceeds `monitor.cost_per_hour_usd`."""

    command = f"cost --days={_REPORTED_DAYS}"

    async def facts(self) -> Mapping[str, object]:
        summary = await summarise(CostReport(self.app.store), "day", _REPORTED_DAYS)
        return summary.as_json()

    async def look(self) -> Sequence[Alarm]:
        spend = await CostReport(self.app.store).since(datetime.now(UTC) - timedelta(hours=1))
        limit_micros = to_micros(self.app.settings[HOURLY_ALARM_USD])
        if spend.micros <= limit_micros or self.app.pause.on:
            return ()
        text = (
            f"{spend} was spent in the last hour, which exceeds {HOURLY_ALARM_USD.key} ({format_usd(limit_micros)})."
            " Run `deile pause` to stop spending, and `deile cost --by issue --days 1` to see where it went."
        )
        return [Alarm(fingerprint="cost", priority=0, text=text)]
