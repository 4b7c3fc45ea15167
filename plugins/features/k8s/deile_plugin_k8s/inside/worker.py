"""A worker as the pipeline's pod sees it: the fleet's remote worker, at whichever pod the pool gives."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import cast

from deile.api import App, CommandResult, Listener, Outcome, ProviderError, Task, VerifyRequest, Worker
from deile.hookspecs import Route
from deile_plugin_k8s import config
from deile_plugin_k8s.cluster import connect
from deile_plugin_k8s.inside.pool import Pool

_ENDPOINTS = "workers.endpoints"


def deployed(app: App) -> Mapping[str, str]:
    """By worker, its Service, as the manifests give them. No task is sent to one, for it would pick any pod."""
    return cast(Mapping[str, str], app.settings[app.catalog.settings[_ENDPOINTS]])


class PodWorker(Worker):
    remote = True

    async def check(self, route: Route) -> None:
        """A missing worker must not keep the pipeline from starting, for its routes are mended through it."""
        if service := deployed(self.app).get(self.spec.name):
            await self._at(service).check(route)
        else:
            self.app.out.warn(self._missing)

    async def work(self, task: Task, listener: Listener) -> Outcome:
        async with self._placed(task.folder, listener) as worker:
            return await worker.work(task, listener)

    async def prove(self, request: VerifyRequest) -> Sequence[CommandResult]:
        async with self._placed(request.folder, lambda _: None) as worker:
            return await worker.prove(request)

    @property
    def _missing(self) -> str:
        return f"The cluster has no {self.spec.name}. Run `deile k8s worker install {self.spec.name}`."

    @asynccontextmanager
    async def _placed(self, folder: Path, listener: Listener) -> AsyncIterator[Worker]:
        if self.spec.name not in deployed(self.app):
            raise ProviderError("unreachable", self._missing)
        async with connect(self.app) as cluster, Pool(self.app, cluster, self.spec).seat(str(folder), listener) as url:
            yield self._at(url)

    def _at(self, url: str) -> Worker:
        there = self.app.derive(settings={config.ROLE.key: "none", _ENDPOINTS: {self.spec.name: url}})
        return there.worker(self.spec.name)
