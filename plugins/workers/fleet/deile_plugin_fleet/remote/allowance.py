"""The money that a task's caller has granted, on the server that runs the task.

The caller's caps are shared with its other tasks, which this server cannot see. So a model call starts only once the
caller holds money for it. The request travels in the answer to the caller's poll.
"""

import asyncio
from collections import Counter
from collections.abc import Callable

from deile.api import Cap
from deile.internal import Allowance
from deile_plugin_fleet.remote import wire


class TaskAllowance(Allowance):
    """Its counters are running totals in micro-dollars, by provider. That makes every message safe to repeat."""

    def __init__(self, task: str, on_request: Callable[[], None]) -> None:
        self.request: wire.GrantRequest | None = None
        self.returned: Counter[str] = Counter()
        self._task = task
        self._on_request = on_request
        self._granted: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()
        self._request_count = 0
        self._answered = asyncio.Event()
        self._lock = asyncio.Lock()

    async def take(self, provider: str, least: int, most: int) -> Cap:
        async with self._lock:
            if most > max(0, self._unused(provider)):
                await self._ask(provider, least, most)
            micros = min(most, max(0, self._unused(provider)))
            self._taken[provider] += micros
        return Cap(wire.account(self._task, provider), micros, wire.BUDGET_NAME, provider=provider)

    def give_back(self, provider: str, micros: int) -> None:
        self._taken[provider] -= micros
        self._return_unused_while_waiting()

    def accept(self, grant: wire.Grant) -> None:
        self._granted |= Counter(grant.totals)  # It keeps the larger total, since grants can arrive out of order.
        if self.request and self.request.number == grant.number:
            self.request = None
            self._answered.set()
        self._return_unused_while_waiting()

    def _unused(self, provider: str) -> int:
        """It is negative if a provider has reported a higher cost than was reserved."""
        return self._granted[provider] - self.returned[provider] - self._taken[provider]

    async def _ask(self, provider: str, least: int, most: int) -> None:
        debt = max(0, -self._unused(provider))
        self._request_count += 1
        self.request = wire.GrantRequest(
            number=self._request_count, provider=provider, least=least + debt, most=most + debt
        )
        self._return_unused_while_waiting()
        self._answered.clear()
        self._on_request()
        try:
            await self._answered.wait()
        finally:
            self.request = None

    def _return_unused_while_waiting(self) -> None:
        """Otherwise two tasks could each wait for what the other holds."""
        if self.request:
            for provider in self._granted:
                self.returned[provider] += max(0, self._unused(provider))
