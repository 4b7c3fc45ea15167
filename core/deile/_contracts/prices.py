"""Where the prices of models come from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from deile._contracts.capabilities import Capability
from deile.hookspecs import ModelSpec, Price


class PriceList(Capability, ABC):
    """The published prices of many providers. A `source` is a provider's `price_source`."""

    @abstractmethod
    def find(self, source: str, model_id: str) -> ModelSpec | None:
        """The model with its price, or None if the list has no price for it."""

    @abstractmethod
    def highest(self, source: str | None) -> Price | None:
        """The `highest_price` among one provider's models or, with None, among all of the list's."""


def highest_price(prices: Iterable[Price | None]) -> Price | None:
    """The highest rate for each kind of token, in calls of any size. None if there is no price above zero."""
    rows = []
    for price in prices:
        while price:
            rows.append(price.rates)
            price = price.above[1] if price.above else None
    highest = [max(column) for column in zip(*rows, strict=True)]
    if not any(highest):
        return None
    input_rate, output, cached, written = highest
    return Price(input_rate, output, cached, written)
