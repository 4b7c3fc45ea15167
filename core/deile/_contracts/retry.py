"""The one retry policy: wait as long as the service asks, or else twice as long each time."""

import random
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_LONGEST_BACKOFF_S = 8


def backoff(failures: int, first: float, longest: float = _LONGEST_BACKOFF_S) -> float:
    """The seconds to wait after this many failures in a row."""
    return min(first * 2.0 ** min(failures - 1, 20), longest) * random.uniform(0.75, 1)


def asked_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response's Retry-After headers ask to wait, if any. Header names must be in lower case."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds())
    return None
