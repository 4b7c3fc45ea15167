"""One worker's pods: which gets a task, and how many there are.

A server is known by the home that it has taken on its volume, for that holds its tasks and outlives its pod.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

from deile.api import App, DeileError, Http, LeaseHeld, Listener, Notice, ProviderError, UsageError
from deile.hookspecs import WorkerSpec
from deile_plugin_k8s import config, pods
from deile_plugin_k8s.cluster import Cluster
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object

_GLANCE_S, _SHRINK_S = 0.5, 30


@dataclass(frozen=True)
class Server:
    name: str
    url: str
    running: int
    open: bool
    """Whether it takes new tasks."""


@dataclass(frozen=True)
class Pool:
    app: App
    cluster: Cluster
    spec: WorkerSpec

    @asynccontextmanager
    async def seat(self, folder: str, listener: Listener) -> AsyncIterator[str]:
        """The endpoint for work on this folder. While the block lasts, no pod of the pool is taken away."""
        key, settings = (folder, self.spec.name), self.app.settings
        sql = "SELECT server, open FROM k8s_places WHERE folder = ? AND worker = ?"
        last, unfinished = next(map(tuple, await self.app.store.query(sql, *key)), ("", False))
        # A task from before a crash may still run on a pod that cannot be reached. Unasked, it stops in a heartbeat.
        silence_s = 2 * cast(float, settings[self.app.catalog.settings["workers.heartbeat_s"]]) * unfinished
        with self.app.lease(f"seat {key}", held=f"Another process is at work in {folder}."):
            began, told = time.monotonic(), False
            await self._note(folder, last, unfinished)
            while not (server := await self._choose(folder, last, unfinished, time.monotonic() < began + silence_s)):
                if time.monotonic() > began + silence_s + settings[config.START]:
                    states = ", ".join(sorted({*map(pods.state, await self._pods())})) or "none was made"
                    raise ProviderError("unreachable", f"No pod of {self._name} is free to take it ({states}).")
                if not told:
                    listener(Notice(f"Waiting for a pod of {self._name}."))
                told = True
                await asyncio.sleep(_GLANCE_S)
            try:
                yield f"{server.url}#{server.name}"
            except asyncio.CancelledError:
                raise  # It stays open: its server may not have heard.
            except Exception:
                await self._note(folder, server.name, False)
                raise
            await self._note(folder, server.name, False)

    async def settle(self) -> None:
        """Go back to the floor, but only with every pod idle: which of them a Deployment removes is not ours to say."""
        async with self._alone():
            deployment, sql = await self._deployment(), "SELECT max(at) FROM k8s_places WHERE worker = ?"
            replicas, floor = deployment["spec"]["replicas"], floor_of(deployment)
            if replicas > floor:
                ((used,),) = await self.app.store.query(sql, self.spec.name)
                if await self._seated() or time.time() < (used or 0) + self.app.settings[config.IDLE]:
                    return
                if any(server.running for server in await self._servers()):
                    return
            if replicas != floor:
                await self.cluster.scale(self._name, floor)
                for _ in range(int(_SHRINK_S / _GLANCE_S)):  # Until none that is about to go could be given a task.
                    if sum(not pods.leaving(pod) for pod in await self._pods()) <= floor:
                        break
                    await asyncio.sleep(_GLANCE_S)
                await self.app.store.query("DELETE FROM k8s_places WHERE at < ?", time.time() - 7 * 86_400)

    async def _choose(self, folder: str, last: str, unfinished: bool, only_there: bool) -> Server | None:
        settings = self.app.settings
        async with self._alone():
            seated, room = await self._seated(), settings[config.PER_POD]
            wanted = min(settings[config.MOST], math.ceil(len(seated) / room))
            if (await self._deployment())["spec"]["replicas"] < wanted:
                await self.cluster.scale(self._name, wanted)
            load = Counter(server for other, server in seated.items() if other != folder)
            servers = [server for server in await self._servers() if server.open]
            # Where all pods that there may be are full, it shares one: a wait would run down the stage's time.
            full = len(servers) >= settings[config.MOST]
            free = [one for one in servers if full or load[one.name] < room or (unfinished and one.name == last)]
            chosen = min(free, key=lambda one: (one.name != last, load[one.name]), default=None)
            if chosen and (chosen.name == last or not only_there):
                await self._note(folder, chosen.name, True)
                return chosen
        return None

    async def _seated(self) -> dict[str, str]:
        """The folders with a task or waiting for a pod, each with its server if it has one."""
        found, sql = {}, "SELECT folder, server, open FROM k8s_places WHERE worker = ?"
        for folder, server, is_open in await self.app.store.query(sql, self.spec.name):
            try:
                with self.app.lease(f"seat {folder, self.spec.name}", held=""):
                    pass
            except LeaseHeld:
                found[folder] = server * is_open
        return found

    async def _note(self, folder: str, server: str, is_open: bool) -> None:
        sql = "INSERT OR REPLACE INTO k8s_places VALUES (?, ?, ?, ?, ?)"
        await self.app.store.query(sql, folder, self.spec.name, server, is_open, time.time())

    async def _servers(self) -> list[Server]:
        async def ask(pod: Object) -> Server | None:
            host = pod["status"]["podIP"]
            url = f"http://{f'[{host}]' if ':' in host else host}:{names.port(self.spec)}"
            http = Http(url, timeout_s=5, retry_delay_s=0.01)
            try:
                told = (await http.request("GET", "v1/health", expect=[503], repeatable=False)).parse(dict[str, Any])
                return Server(told["name"], url, told["running"], told["ok"] and pods.ready(pod))
            except (DeileError, KeyError):
                return None
            finally:
                await http.close()

        placed = [pod for pod in await self._pods() if pod["status"].get("podIP") and not pods.leaving(pod)]
        return [*filter(None, await asyncio.gather(*map(ask, placed)))]

    async def _pods(self) -> list[Object]:
        return await self.cluster.find("Pod", {"app": self._name})

    async def _deployment(self) -> Object:
        if not (found := await self.cluster.get("Deployment", self._name)):
            raise UsageError(f"The Deployment {self._name} is missing. Run `deile k8s up`.")
        return found

    @property
    def _name(self) -> str:
        return names.deployment(self.spec)

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            while True:
                with suppress(LeaseHeld):
                    held.enter_context(self.app.lease(f"pool {self._name}", held=""))
                    break
                await asyncio.sleep(0.05)
            yield


def floor_of(deployment: Object) -> int:
    given = deployment["metadata"].get("annotations", {}).get(names.FLOOR, "")
    return int(given) if given.isdecimal() else 0
