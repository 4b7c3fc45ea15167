"""For values that are optional in general, but that an item's phase guarantees."""

from typing import TypeVar

_T = TypeVar("_T")


def required(value: _T | None, description: str) -> _T:
    """Return the value. A missing one is a bug: a step was chosen in a phase that does not provide what it needs."""
    if value is None:
        raise RuntimeError(f"This step of the pipeline needs {description}, but the item has none")
    return value
