"""Prices from the genai-prices package, which carries its own data and so needs no network.

Importing it takes half a second. So its answers are kept in a file, until the package or one of its prices changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

from deile._contracts.prices import PriceList, highest_price
from deile._system.files import write_atomically
from deile.hookspecs import ModelSpec, Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

    from deile._app.app import App


class _Cache(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: str
    made_on: date
    expires_on: date
    """The next day on which the package has a new price for some model."""
    models: dict[str, ModelSpec | None] = {}
    """By `SOURCE:MODEL`. None if the package has no price for that model."""
    highest: dict[str, Price | None] = {}

    @property
    def is_current(self) -> bool:
        return self.made_on <= _today() < self.expires_on


class GenaiPrices(PriceList):
    def __init__(self, app: App) -> None:
        super().__init__(app)
        self._file = app.home / "prices.json"
        self._version = version("genai-prices")
        self._cache: _Cache | None = None
        with suppress(OSError, ValueError):
            self._cache = _Cache.model_validate_json(self._file.read_bytes())

    def find(self, source: str, model_id: str) -> ModelSpec | None:
        cache = self._current_cache()
        key = f"{source}:{model_id}"
        if key not in cache.models:
            # Look up the declared models too, so that routing need not import the package again.
            providers = [spec for spec in self.app.active_project.providers.values() if spec.price_source]
            declared = [f"{spec.price_source}:{model.id}" for spec in providers for model in spec.models]
            cache.models |= {name: _look_up(name) for name in {key, *declared} - cache.models.keys()}
            self._save(cache)
        return cache.models[key]

    def highest(self, source: str | None) -> Price | None:
        cache = self._current_cache()
        key = source or ""
        if key not in cache.highest:
            providers = [provider for provider in _providers() if source in (None, provider.id)]
            cache.highest[key] = highest_price(_price(model) for provider in providers for model in provider.models)
            self._save(cache)
        return cache.highest[key]

    def _current_cache(self) -> _Cache:
        if not (self._cache and self._cache.version == self._version and self._cache.is_current):
            self._cache = _Cache(version=self._version, made_on=_today(), expires_on=_next_price_change())
        return self._cache

    def _save(self, cache: _Cache) -> None:
        with suppress(OSError):  # Without the file, the next command is only slower.
            self.app.home.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_atomically(self._file, cache.model_dump_json().encode())


def _today() -> date:
    return datetime.now(UTC).date()


def _providers() -> list[Provider]:
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


def _look_up(name: str) -> ModelSpec | None:
    """The package also recognises a model's aliases and dated ids."""
    from genai_prices.data_snapshot import get_snapshot

    source, _, model_id = name.partition(":")
    try:
        _, model = get_snapshot().find_provider_model(model_id, None, source, None)
    except LookupError:
        return None
    price = _price(model)
    return ModelSpec(model_id, window=model.context_window, price=price) if price else None


def _conditions(model: ModelInfo, field: str) -> list[Any]:
    """The `start_date`, `start_time` or `end_time` of each condition under which the model has another price."""
    constraints = [price.constraint for price in model.prices] if isinstance(model.prices, list) else []
    return [getattr(constraint, field) for constraint in constraints if hasattr(constraint, field)]


def _next_price_change() -> date:
    today = _today()
    days = [day for provider in _providers() for model in provider.models for day in _conditions(model, "start_date")]
    return min((day for day in days if day > today), default=date.max)


def _price(model: ModelInfo) -> Price | None:
    """The price at today's dearest hour, because a call can run into that hour. None if it is not priced by tokens."""
    times = [time(0), *_conditions(model, "start_time"), *_conditions(model, "end_time")]
    moments = [datetime.combine(_today(), moment, moment.tzinfo or UTC) for moment in times]
    prices = filter(None, (_convert(model.get_prices(moment)) for moment in moments))
    return max(prices, key=lambda price: (price.output, price.input), default=None)


def _convert(prices: ModelPrice) -> Price | None:
    if all(value is None for value in vars(prices).values()):  # That is how the package marks a free model.
        return Price(0, 0)
    if prices.input_mtok is None or prices.output_mtok is None:
        return None
    return _tiered([prices.input_mtok, prices.output_mtok, prices.cache_read_mtok, prices.cache_write_mtok], 0)


def _tiered(rates: Sequence[Any], start: int) -> Price:
    """The price of calls of more than `start` tokens, from the rates for input, output, cache read and cache write.

    Each rate is None, a number, or a base with tiers for larger calls.
    """

    def at_start(rate: Any) -> Any:
        reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
        return None if rate is None else float(reached[-1] if reached else getattr(rate, "base", rate))

    later_starts = [tier.start for rate in rates for tier in getattr(rate, "tiers", ()) if tier.start > start]
    above = (min(later_starts), _tiered(rates, min(later_starts))) if later_starts else None
    input_rate, output, cached, written = map(at_start, rates)
    return Price(input_rate, output, cached, written, above)
