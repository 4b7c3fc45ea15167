"""One worker's pods: choosing the pod for a task, and scaling the Deployment.

A server is identified by the name of the home that it has locked, because that home has its tasks and outlives the pod.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from deile.api import DeileError, Http, Listener, Notice, ProviderError, UsageError
from deile.hookspecs import WorkerSpec
from deile.internal import Project
from deile_plugin_k8s import config, pod_status
from deile_plugin_k8s.cluster import Cluster
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object
from deile_support import shared_settings

_POLL_S = 0.5
_SCALE_DOWN_TIMEOUT_S = 30
_PLACEMENT_RETENTION_S = 7 * 86_400


@dataclass(frozen=True)
class Server:
    """The worker server in one pod, as its health route describes it."""

    name: str
    url: str
    running_tasks: int
    accepts_tasks: bool


@dataclass(frozen=True)
class Placement:
    """Where the last task in a work directory went. It is a row of the table `k8s_places`."""

    server: str = ""
    unfinished: bool = False
    """Whether that task may still be running there."""


class PodPool:
    """The pods of one worker's Deployment."""

    def __init__(self, project: Project, cluster: Cluster, spec: WorkerSpec) -> None:
        self._runtime = project.runtime
        self._settings = project.settings
        self._cluster = cluster
        self._spec = spec
        self._deployment_name = names.deployment(spec)

    @asynccontextmanager
    async def reserve(self, directory: str, listener: Listener) -> AsyncIterator[str]:
        """Yields the endpoint for a task in this work directory. The pool is not scaled down while the block lasts."""
        previous = await self._load_placement(directory)
        with self._task_lease(directory):
            await self._save_placement(directory, previous)
            server = await self._wait_for_server(directory, previous, listener)
            try:
                yield f"{server.url}#{server.name}"
            except asyncio.CancelledError:
                raise  # The placement stays unfinished, because the server may not know of the cancellation.
            except Exception:
                await self._save_placement(directory, Placement(server.name, unfinished=False))
                raise
            await self._save_placement(directory, Placement(server.name, unfinished=False))

    async def scale_to_minimum_if_idle(self) -> None:
        """Scale the Deployment to its minimum size, unless that would remove pods while the pool is in use.

        Every pod must be idle, because Kubernetes chooses which pods to remove.
        """
        async with self._pool_lock():
            deployment = await self._deployment()
            replicas = deployment["spec"]["replicas"]
            minimum = min_replicas(deployment)
            if replicas == minimum or (replicas > minimum and await self._is_in_use()):
                return
            await self._cluster.scale(self._deployment_name, minimum)
            # Hold the lock until the extra pods are marked for deletion, so that none of them is given a task.
            for _ in range(int(_SCALE_DOWN_TIMEOUT_S / _POLL_S)):
                if sum(not pod_status.is_ending(pod) for pod in await self._pods()) <= minimum:
                    break
                await asyncio.sleep(_POLL_S)
            await self._runtime.store.query("DELETE FROM k8s_places WHERE at < ?", time.time() - _PLACEMENT_RETENTION_S)

    async def _is_in_use(self) -> bool:
        rows = await self._runtime.store.query("SELECT max(at) FROM k8s_places WHERE worker = ?", self._spec.name)
        last_used = rows[0][0] or 0
        if await self._active_tasks() or time.time() < last_used + self._settings[config.IDLE_S]:
            return True
        return any(server.running_tasks for server in await self._servers())

    async def _wait_for_server(self, directory: str, previous: Placement, listener: Listener) -> Server:
        # After a crash, the previous task may still be running on an unreachable pod. A task that nobody polls stops
        # within a heartbeat, so for two heartbeats only the previous server may be used.
        pinned_until = time.monotonic()
        if previous.unfinished:
            pinned_until += 2 * self._settings[shared_settings.WORKER_HEARTBEAT]
        deadline = pinned_until + self._settings[config.START_TIMEOUT_S]
        announced = False
        while True:
            server = await self._try_to_place(directory, previous, pinned=time.monotonic() < pinned_until)
            if server:
                return server
            if time.monotonic() > deadline:
                states = sorted({pod_status.describe(pod) for pod in await self._pods()})
                details = ", ".join(states) if states else "no pod was created"
                raise ProviderError("unreachable", f"No pod of {self._deployment_name} can take the task ({details}).")
            if not announced:
                listener(Notice(f"Waiting for a pod of {self._deployment_name}."))
                announced = True
            await asyncio.sleep(_POLL_S)

    async def _try_to_place(self, directory: str, previous: Placement, *, pinned: bool) -> Server | None:
        """Scale up if necessary, and choose a server: the previous one if possible, otherwise the least busy."""
        max_replicas = self._settings[config.MAX_REPLICAS]
        tasks_per_pod = self._settings[config.TASKS_PER_POD]
        async with self._pool_lock():
            tasks = await self._active_tasks()
            wanted_replicas = min(max_replicas, math.ceil(len(tasks) / tasks_per_pod))
            if (await self._deployment())["spec"]["replicas"] < wanted_replicas:
                await self._cluster.scale(self._deployment_name, wanted_replicas)

            load = Counter(server_name for other, server_name in tasks.items() if other != directory)
            servers = [server for server in await self._servers() if server.accepts_tasks]
            # If no more pods may start, the task shares a full pod. Waiting would use up the stage's time.
            at_max_replicas = len(servers) >= max_replicas
            candidates = []
            for server in servers:
                has_this_task = previous.unfinished and server.name == previous.server
                if at_max_replicas or has_this_task or load[server.name] < tasks_per_pod:
                    candidates.append(server)
            if pinned:
                candidates = [server for server in candidates if server.name == previous.server]
            if not candidates:
                return None
            chosen = min(candidates, key=lambda server: (server.name != previous.server, load[server.name]))
            await self._save_placement(directory, Placement(chosen.name, unfinished=True))
            return chosen

    async def _active_tasks(self) -> dict[str, str]:
        """The work directories of running and waiting tasks, each with its server, or "" if it has none yet."""
        tasks = {}
        query = "SELECT folder, server, open FROM k8s_places WHERE worker = ?"
        for directory, server_name, unfinished in await self._runtime.store.query(query, self._spec.name):
            if self._runtime.is_leased(self._task_lease_name(directory)):
                tasks[directory] = server_name if unfinished else ""
        return tasks

    async def _load_placement(self, directory: str) -> Placement:
        query = "SELECT server, open FROM k8s_places WHERE folder = ? AND worker = ?"
        rows = await self._runtime.store.query(query, directory, self._spec.name)
        return Placement(rows[0]["server"], bool(rows[0]["open"])) if rows else Placement()

    async def _save_placement(self, directory: str, placement: Placement) -> None:
        insert = "INSERT OR REPLACE INTO k8s_places VALUES (?, ?, ?, ?, ?)"
        await self._runtime.store.query(
            insert, directory, self._spec.name, placement.server, placement.unfinished, time.time()
        )

    async def _servers(self) -> list[Server]:
        pods = [pod for pod in await self._pods() if pod["status"].get("podIP") and not pod_status.is_ending(pod)]
        servers = await asyncio.gather(*map(self._probe, pods))
        return [server for server in servers if server]

    async def _probe(self, pod: Object) -> Server | None:
        """Ask a pod for its health. None if it gives no valid answer."""
        address = pod["status"]["podIP"]
        host = f"[{address}]" if ":" in address else address
        url = f"http://{host}:{names.port(self._spec)}"
        http = Http(url, timeout_s=5, retry_delay_s=0.01)
        try:
            response = await http.request("GET", "v1/health", expect=[503], repeatable=False)
            health = response.parse(dict[str, Any])
            return Server(
                name=health["name"],
                url=url,
                running_tasks=health["running"],
                accepts_tasks=health["ok"] and pod_status.is_ready(pod),
            )
        except (DeileError, KeyError):
            return None
        finally:
            await http.close()

    async def _pods(self) -> list[Object]:
        return await self._cluster.find("Pod", {"app": self._deployment_name})

    async def _deployment(self) -> Object:
        deployment = await self._cluster.get("Deployment", self._deployment_name)
        if not deployment:
            raise UsageError(f"The Deployment {self._deployment_name} is missing. Run `deile k8s up`.")
        return deployment

    def _task_lease(self, directory: str) -> AbstractContextManager[None]:
        """The lease that is held while a task in this directory is running or waiting for a pod."""
        held = f"Another process is working in {directory}."
        return self._runtime.lease(self._task_lease_name(directory), held=held)

    def _task_lease_name(self, directory: str) -> str:
        return f"seat {(directory, self._spec.name)}"

    def _pool_lock(self) -> AbstractAsyncContextManager[None]:
        return self._runtime.wait_for_lease(f"pool {self._deployment_name}")


def min_replicas(deployment: Object) -> int:
    """The minimum that `deile k8s scale` has set for a worker."""
    annotation = deployment["metadata"].get("annotations", {}).get(names.MIN_REPLICAS_ANNOTATION, "")
    return int(annotation) if annotation.isdecimal() else 0
