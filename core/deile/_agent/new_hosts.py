"""Decides about a command's connection to a host that `sandbox.allowed_hosts` does not list."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager

from deile._agent.assignment import Choice
from deile._app.app import App
from deile._sandbox.hosts import Address, HostRule
from deile._settings import declared

AskAboutHosts = Callable[[Sequence[HostRule]], Awaitable[Choice]]
_MAX_REFUSALS = 5
"""After so many in one call, further hosts are refused without a question or a message."""


class NewHosts:
    def __init__(self, app: App, pause: Callable[[], AbstractContextManager[None]], parent: NewHosts | None) -> None:
        """`pause` stops the session's commands while a question waits, so that they do not time out."""
        self._app = app
        self._pause = pause
        self.listed: Sequence[HostRule] = ()
        """What `sandbox.allowed_hosts` holds now. The settings can change during a session."""
        self._for_session: list[HostRule] = parent._for_session if parent else []
        self._for_running_commands: list[HostRule] = []
        self._refused: list[Address] = []
        self._ask: AskAboutHosts | None = None
        self._asking = asyncio.Lock()
        self._asker: asyncio.Task[object] | None = None

    def begin_call(self, ask: AskAboutHosts | None) -> None:
        self._ask = ask

    async def end_call(self, *, still_running: bool) -> list[Address]:
        """Wait for an open question. Returns the addresses that were refused since the last call ended."""
        async with self._asking:
            self._ask = None
        if not still_running:
            self._for_running_commands.clear()
        refused, self._refused = self._refused, []
        return refused

    def cancel_call(self) -> None:
        self._ask = None
        if self._asker:
            self._asker.cancel()

    async def allows(self, address: Address) -> bool:
        if any(rule.matches(address) for rule in self.listed):
            return True
        async with self._asking:
            if any(rule.matches(address) for rule in (*self._for_session, *self._for_running_commands)):
                return True
            was_refused = any(address.rule == other.rule for other in self._refused)
            if was_refused or len(self._refused) >= _MAX_REFUSALS:
                return False
            if self._ask and self._app.settings[declared.NETWORK] and await self._user_allows(self._ask, address):
                return True
            self._refused.append(address)
            return False

    async def _user_allows(self, ask: AskAboutHosts, address: Address) -> bool:
        rules = self._with_related_hosts(address)
        self._asker = asyncio.current_task()
        try:
            with self._pause():
                choice = await ask(rules)
        finally:
            self._asker = None
        if choice == "no":
            return False
        (self._for_running_commands if choice == "once" else self._for_session).extend(rules)
        if choice == "always":
            settings = self._app.settings
            saved = dict.fromkeys([*settings.saved(declared.ALLOWED_HOSTS), *map(str, rules)])
            settings.save(declared.ALLOWED_HOSTS, tuple(saved))
        return True

    def _with_related_hosts(self, address: Address) -> list[HostRule]:
        """A package registry can use several hosts. One answer covers them all."""
        for toolchain in self._app.catalog.toolchains.values():
            rules = [HostRule.parse(host) for host in toolchain.hosts]
            if address.rule in rules:
                return list(dict.fromkeys([address.rule, *rules]))
        return [address.rule]
