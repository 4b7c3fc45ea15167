"""Amounts of money. They are integer millionths of a dollar ("micros"), except in settings and on the screen."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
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
    provider: str | None = None
    """If given, the cap applies only to calls to that provider."""


class Allowance(ABC):
    """Money that another machine sets aside under its own caps, for calls that are made on this one."""

    @abstractmethod
    async def take(self, provider: str, least: int, most: int) -> Cap:
        """Wait for up to `most` micro-dollars for one call. The result is a cap on that call."""

    @abstractmethod
    def give_back(self, provider: str, micros: int) -> None:
        """Return what was taken and not spent."""


@dataclass(frozen=True)
class RemoteCap(Cap):
    """A cap that is shared with work on other machines. Each call must also be paid for from the `allowance`."""

    allowance: Allowance = field(kw_only=True)


@dataclass(frozen=True)
class Spend:
    """The total tokens and cost of several model calls."""

    usage: Usage = Usage()  # noqa: RUF009
    micros: int = 0
    unpriced: int = 0
    """The number of calls whose cost is missing from `micros`, as when a CLI on a login reports none."""

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.usage + other.usage, self.micros + other.micros, self.unpriced + other.unpriced)

    @property
    def usd(self) -> float | None:
        return None if self.unpriced else self.micros / 1_000_000

    def __str__(self) -> str:
        if not self.unpriced:
            return format_usd(self.micros)
        return f"{format_usd(self.micros)} + unknown" if self.micros else "unknown"
