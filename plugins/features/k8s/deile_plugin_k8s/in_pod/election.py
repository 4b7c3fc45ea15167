"""Leader election on a Kubernetes Lease, so that only one pod runs the pipeline.

Other machines' clocks are never trusted: a Lease has expired when this pod has seen it unchanged for its duration.
"""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from deile.api import DeileError, RetryLater, UsageError
from deile.internal import Output
from deile_plugin_k8s.cluster import Cluster
from deile_plugin_k8s.stack.names import PIPELINE, Object


class LeaderElection:
    def __init__(self, cluster: Cluster, duration_s: int, out: Output) -> None:
        self._cluster = cluster
        self._out = out
        self._duration_s = duration_s
        self._poll_interval_s = duration_s / 10
        self._renew_deadline_s = duration_s * 2 / 3
        """A leader that has not renewed for this long stops, well before another pod can take over."""
        self._identity = socket.gethostname()  # The pod's name, so a restarted container need not wait for itself.

    async def run_as_leader(self, work: Callable[[], Awaitable[int]]) -> int:
        """Wait for the Lease, then run `work`. It is cancelled if the Lease is lost."""
        acquired_at = await self._acquire()
        self._out.progress(f"{self._identity} is the leader.")
        try:
            async with asyncio.timeout_at(acquired_at + self._renew_deadline_s) as deadline:
                renewal = asyncio.create_task(self._keep_renewing(deadline))
                try:
                    return await work()
                finally:
                    renewal.cancel()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise DeileError(f"{self._identity} has lost the Lease, and has stopped.") from None
        finally:
            await self._release()

    async def _acquire(self) -> float:
        """Wait until this pod holds the Lease. Returns the monotonic time at which its term began."""
        seen_version = ""
        unchanged_since = 0.0
        while True:
            with suppress(RetryLater):
                lease = await self._read()
                now = time.monotonic()
                holder = _holder(lease)
                is_available = holder in (None, self._identity)
                if not seen_version and not is_available:
                    self._out.progress(f"{holder} is the leader. Waiting.")
                if lease["metadata"]["resourceVersion"] != seen_version:
                    seen_version = lease["metadata"]["resourceVersion"]
                    unchanged_since = now
                has_expired = now > unchanged_since + lease["spec"].get("leaseDurationSeconds", 0)
                if is_available or has_expired:
                    await self._write(lease, self._identity)
                    return now
            await asyncio.sleep(self._poll_interval_s)

    async def _keep_renewing(self, deadline: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(self._poll_interval_s)
            with suppress(DeileError):
                now = time.monotonic()
                lease = await self._read()
                if _holder(lease) == self._identity:
                    await self._write(lease, self._identity)
                    stop_at = now + self._renew_deadline_s
                else:
                    stop_at = now  # Another pod has taken the Lease.
                if deadline.expired():
                    return
                deadline.reschedule(stop_at)

    async def _release(self) -> None:
        with suppress(DeileError):
            lease = await self._read()
            if _holder(lease) == self._identity:
                await self._write(lease, None)

    async def _read(self) -> Object:
        lease = await self._cluster.get("Lease", PIPELINE)
        if not lease:
            raise UsageError(f"The Lease {PIPELINE} is missing. Run `deile k8s up`.")
        return lease

    async def _write(self, lease: Object, holder: str | None) -> None:
        """Set the Lease's holder. Raises `Conflict` if another pod has written the Lease since it was read."""
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self._duration_s, "renewTime": now}
        metadata = {"resourceVersion": lease["metadata"]["resourceVersion"]}
        await self._cluster.patch("Lease", PIPELINE, {"metadata": metadata, "spec": spec})


def _holder(lease: Object) -> str | None:
    return lease["spec"].get("holderIdentity") or None
