"""Sums and projections over charges."""

import calendar
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from deile.api import Charge, Entry, Spend

Charges = Sequence[Entry[Charge]]

GROUPS: dict[str, Callable[[Entry[Charge]], str | None]] = {
    "day": lambda entry: f"{entry.at:%Y-%m-%d}",
    "model": lambda entry: f"{entry.record.provider}:{entry.record.model}",
    "provider": lambda entry: entry.record.provider,
    "session": lambda entry: entry.session,
    "stage": lambda entry: entry.record.stage,
    "issue": lambda entry: entry.subject,
}
_PACE = timedelta(days=7)


@dataclass(frozen=True)
class Row:
    name: str
    calls: int
    spend: Spend


def total(charges: Charges) -> Spend:
    return sum((entry.record.spend for entry in charges), Spend())


def since(charges: Charges, moment: datetime) -> Charges:
    return [entry for entry in charges if entry.at >= moment]


def grouped(charges: Charges, by: str) -> list[Row]:
    """Days in their order, and anything else with the dearest first."""
    sums: defaultdict[str, Spend] = defaultdict(Spend)
    calls: Counter[str] = Counter()
    for entry in charges:
        name = GROUPS[by](entry) or f"(no {by})"
        sums[name] += entry.record.spend
        calls[name] += 1
    rows = [Row(name, calls[name], spend) for name, spend in sorted(sums.items())]
    return rows if by == "day" else sorted(rows, key=lambda row: -row.spend.micros)


def forecast(charges: Charges, now: datetime) -> Spend:
    """This UTC month in all, if the rest of it goes at the pace of the last seven days, or of as many as there are."""
    start = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    left = start + timedelta(calendar.monthrange(now.year, now.month)[1]) - now
    history = now - min((entry.at for entry in charges), default=now)
    spent, lately = total(since(charges, start)), total(since(charges, now - _PACE))
    to_come = round(lately.micros * (left / min(_PACE, max(history, timedelta(days=1)))))
    return Spend(micros=spent.micros + to_come, unpriced=spent.unpriced + lately.unpriced)
