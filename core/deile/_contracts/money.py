"""Money is integer micro-dollars everywhere but in settings and on the screen."""

from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

from deile._contracts.messages import Usage


def to_micros(usd: float) -> int:
    return int((Decimal(str(usd)) * 1_000_000).to_integral_value(ROUND_HALF_UP))


def format_usd(micros: int) -> str:
    """With enough digits that a small cost is never shown as $0.00."""
    if micros >= 1_000_000 or micros % 10_000 == 0:
        digits = 2
    elif micros >= 100:
        digits = 4
    else:
        digits = 6
    return f"${micros / 1_000_000:,.{digits}f}"


@dataclass(frozen=True)
class Cap:
    """A limit on all that is ever charged to one account, by any process that shares the store."""

    account: str
    micros: int | None
    """With None, spending is only counted, so that a limit set later starts from the true total."""
    name: str
    """How the user changes it: a setting or a flag."""
    chosen: bool = True
    """Whether the user set it. Only such a cap stops a model whose price is unknown."""
    provider: str | None = None
    """If given, the cap applies only to calls to that provider."""


@dataclass(frozen=True)
class Spend:
    """A sum of calls."""

    usage: Usage = Usage()  # noqa: RUF009
    micros: int = 0
    unpriced: int = 0
    """Calls whose price is unknown, and so is missing from `micros`."""

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.usage + other.usage, self.micros + other.micros, self.unpriced + other.unpriced)

    @property
    def usd(self) -> float | None:
        return None if self.unpriced else self.micros / 1_000_000

    def __str__(self) -> str:
        if not self.unpriced:
            return format_usd(self.micros)
        return f"{format_usd(self.micros)} + unknown" if self.micros else "unknown"
