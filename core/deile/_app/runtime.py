"""The objects that last as long as the process, and that all of its projects and commands share."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from deile._app.catalog import Catalog
from deile._app.pause import Pause
from deile._settings import sources
from deile._state.secrets import Redactor
from deile._state.store import Store
from deile._system.lease import LeaseHeld, is_leased, lease

if TYPE_CHECKING:
    from deile._state.accounts import Accounts
    from deile._state.ledger import Ledger

_LEASE_POLL_S = 0.05


class Runtime:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.home = sources.deile_home(os.environ)
        """DEILE_HOME."""
        self.pause = Pause(self.home)
        self.redact = Redactor()
        self.store = Store(self.home, catalog._tables)
        self.in_conversation = False
        """Whether a REPL is running, so that commands are typed as `/NAME`."""
        self.singletons: dict[type, Any] = {}
        """Objects of which the process has only one, such as its telemetry, by their types."""
        self.cleanup = AsyncExitStack()
        """Callbacks and context managers to close when the process ends."""
        self.cleanup.push_async_callback(self.store._close)
        # Entered now so that it closes after the providers, whose last calls must still be recorded.
        self._account_leases = self.cleanup.enter_context(ExitStack())

    @cached_property
    def ledger(self) -> Ledger:
        from deile._state.ledger import Ledger  # It imports pydantic, which the REPL's prompt does not wait for.

        return Ledger(self.store, self.redact)

    @cached_property
    def accounts(self) -> Accounts:
        from deile._state.accounts import Accounts

        return Accounts(self.home, self.store, self.ledger, self._account_leases)

    def lease(self, name: str, *, held: str) -> AbstractContextManager[None]:
        """Hold a lock called `name` across processes. If another process holds it, raise `LeaseHeld(held)`."""
        return lease(self.home, name, held=held)

    def is_leased(self, name: str) -> bool:
        return is_leased(self.home, name)

    @asynccontextmanager
    async def wait_for_lease(self, name: str) -> AsyncIterator[None]:
        """Wait until no other process holds the lock `name`, and then hold it."""
        with ExitStack() as held:
            while True:
                try:
                    held.enter_context(lease(self.home, name))
                    break
                except LeaseHeld:
                    await asyncio.sleep(_LEASE_POLL_S)
            yield
