"""Sums and projections over charges."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from deile.api import Alarm, App, Spend, Usage, Watcher, format_usd, to_micros
from deile_plugin_cost import ALARM

GROUPS = ("day", "model", "provider", "session", "stage", "issue")
_PACE = timedelta(days=7)
_SUMS = "sum(calls), sum(estimated), sum(micros), sum(unpriced), sum(input), sum(output), sum(cached), sum(written)"


@dataclass(frozen=True)
class Row:
    name: str
    calls: int
    estimated: int
    spend: Spend


def total(rows: Sequence[Row]) -> Spend:
    return sum((row.spend for row in rows), Spend())


@dataclass(frozen=True)
class Books:
    app: App
    session: str | None = None

    async def grouped(self, by: str, start: datetime) -> list[Row]:
        """From the day of `start`. Days are in their order, and anything else has the dearest first."""
        if by == "day":
            return await self._rows("provider", "day", start)
        rows = await self._rows(by, f"iif(name = '', '(no {by})', name)", start)
        return sorted(rows, key=lambda row: -row.spend.micros)

    async def since(self, moment: datetime) -> Spend:
        """To the minute."""
        return total(await self._rows("minute", "''", moment, f"{moment:%Y-%m-%dT%H:%M}"))

    async def forecast(self, now: datetime) -> Spend:
        """This UTC month in all, if the rest goes at the pace of the last seven days, or of as many as there are."""
        start = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        left = start + timedelta(calendar.monthrange(now.year, now.month)[1]) - now
        days = await self.grouped("day", now - timedelta(90))
        history = timedelta((now.date() - datetime.fromisoformat(days[0].name).date()).days + 1 if days else 1)
        spent, lately = total(await self.grouped("day", start)), await self.since(now - _PACE)
        to_come = round(lately.micros * (left / min(_PACE, history)))
        return Spend(micros=spent.micros + to_come, unpriced=spent.unpriced + lately.unpriced)

    async def _rows(self, grouping: str, key: str, start: datetime, first: str = "") -> list[Row]:
        source = "cost_parts WHERE session = ?4 AND" if self.session else "cost_sums WHERE ?4 IS NULL AND"
        rows = await self.app.store.query(
            f"SELECT {key}, {_SUMS} FROM {source} grouping = ?1 AND day >= ?2 AND name >= ?3 GROUP BY 1 ORDER BY 1",
            *(grouping, f"{start:%Y-%m-%d}", first, self.session or None),
        )
        return [Row(row[0], row[1], row[2], Spend(Usage(*row[5:]), row[3], row[4])) for row in rows]


class Rate(Watcher):
    async def look(self) -> Sequence[Alarm]:
        spend, most = await Books(self.app).since(datetime.now(UTC) - timedelta(hours=1)), self.app.settings[ALARM]
        if spend.micros <= to_micros(most) or self.app.pause.on:
            return ()
        text = f"{spend} was spent in the last hour, past {ALARM.key} ({format_usd(to_micros(most))})."
        return [Alarm("cost", 0, f"{text} `deile pause` stops it, and `deile cost --by issue --days 1` says where.")]
