"""The Lease. Clocks of other machines are never read: it has lapsed when we have seen it unchanged for its time."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from deile.api import App, DeileError, RetryLater, UsageError
from deile_plugin_k8s import config
from deile_plugin_k8s.cluster import Cluster
from deile_plugin_k8s.stack.names import PIPELINE, Object


class Election:
    def __init__(self, app: App, cluster: Cluster) -> None:
        self._app, self._cluster, self._term_s = app, cluster, app.settings[config.LEASE]
        self._name = socket.gethostname()  # The pod's, so a container that restarts need not wait for itself.

    async def lead(self, work: Callable[[], Awaitable[int]]) -> int:
        """The work is stopped a third of a term before another can have begun it."""
        began = await self._win()
        self._app.out.progress(f"{self._name} leads.")
        try:
            async with asyncio.timeout_at(began + self._term_s * 2 / 3) as deadline:
                renewing = asyncio.create_task(self._renew(deadline))
                try:
                    return await work()
                finally:
                    renewing.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise DeileError(f"{self._name} has lost the Lease, and has stopped.") from None
        finally:
            with suppress(DeileError):
                if _holder(lease := await self._read()) == self._name:
                    await self._write(lease, None)

    async def _win(self) -> float:
        seen, since = "", 0.0
        while True:
            with suppress(RetryLater):
                lease, now = await self._read(), time.monotonic()
                if (version := lease["metadata"]["resourceVersion"]) != seen:
                    if not seen and _holder(lease) not in (None, self._name):
                        self._app.out.progress(f"{_holder(lease)} leads. Waiting.")
                    seen, since = version, now
                if _holder(lease) in (None, self._name) or now > since + lease["spec"].get("leaseDurationSeconds", 0):
                    await self._write(lease, self._name)
                    return now
            await asyncio.sleep(self._term_s / 10)

    async def _renew(self, deadline: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(self._term_s / 10)
            with suppress(DeileError):
                now, lease = time.monotonic(), await self._read()
                if ours := _holder(lease) == self._name:
                    await self._write(lease, self._name)
                if deadline.expired():
                    return
                deadline.reschedule(now + self._term_s * 2 / 3 * ours)

    async def _read(self) -> Object:
        if not (lease := await self._cluster.get("Lease", PIPELINE)):
            raise UsageError(f"The Lease {PIPELINE} is missing. Run `deile k8s up`.")
        return lease

    async def _write(self, lease: Object, holder: str | None) -> None:
        """Only if nobody else has since it was read."""
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self._term_s, "renewTime": now}
        version = {"resourceVersion": lease["metadata"]["resourceVersion"]}
        await self._cluster.patch("Lease", PIPELINE, {"metadata": version, "spec": spec})


def _holder(lease: Object) -> str | None:
    return lease["spec"].get("holderIdentity") or None
