"""Amounts of money. They are integer millionths of a dollar ("micros"), except in settings and on the screen."""

from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

from deile._contracts.messages import Usage


def to_micros(usd: float) -> int:
    return int((Decimal(str(usd)) * 1_000_000).to_integral_value(ROUND_HALF_UP))


def format_usd(micros: int) -> str:
    """Format an amount in dollars, with enough digits that a small cost is never shown as $0.00."""
    if micros >= 1_000_000 or micros % 10_000 == 0:
        digits = 2
    elif micros >= 100:
        digits = 4
    else:
        digits = 6
    return f"${micros / 1_000_000:,.{digits}f}"


@dataclass(frozen=True)
class Cap:
    """A limit on spending. Caps with the same `account` share one running total, across all processes."""

    account: str
    micros: int | None
    """The limit in millionths of a dollar. With None, spending is only counted, in case a limit is set later."""
    name: str
    """The setting or flag that sets the cap, for use in messages."""
    chosen: bool = True
    """True if the user set this cap, and False if it is a default.

    If a model's price is unknown, DEILE refuses to call it under a cap that the user set, and only warns otherwise.
    """
    provider: str | None = None
    """If given, the cap applies only to calls to that provider."""


@dataclass(frozen=True)
class Spend:
    """The total tokens and cost of several model calls."""

    usage: Usage = Usage()  # noqa: RUF009
    micros: int = 0
    unpriced: int = 0
    """The number of calls whose price is unknown. Their cost is missing from `micros`."""

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.usage + other.usage, self.micros + other.micros, self.unpriced + other.unpriced)

    @property
    def usd(self) -> float | None:
        return None if self.unpriced else self.micros / 1_000_000

    def __str__(self) -> str:
        if not self.unpriced:
            return format_usd(self.micros)
        return f"{format_usd(self.micros)} + unknown" if self.micros else "unknown"
