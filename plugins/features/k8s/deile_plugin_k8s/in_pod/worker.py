"""The worker that the pipeline's pod uses. It picks a pod from the pool, and delegates to a remote worker there."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from deile.api import Listener, Outcome, ProviderError, Task, Worker
from deile.hookspecs import Route
from deile.internal import Project
from deile_plugin_k8s import config
from deile_plugin_k8s.cluster import connect
from deile_plugin_k8s.in_pod.pool import PodPool
from deile_support import shared_settings
from deile_support.verification import CommandResult, VerifyRequest


def service_urls(project: Project) -> Mapping[str, str]:
    """The Service of each deployed worker. Tasks are never sent to a Service, because it would pick any pod."""
    return project.settings[shared_settings.WORKER_ENDPOINTS]


class PodWorker(Worker):
    remote = True

    async def check(self, route: Route) -> None:
        """Check that the worker can serve this route.

        A missing worker is only a warning: the pipeline must start, because its routes are changed through it.
        """
        url = service_urls(self.app.active_project).get(self.spec.name)
        if url:
            await self._remote_worker(url).check(route)
        else:
            self.app.out.warn(self._not_deployed_message)

    async def work(self, task: Task, listener: Listener) -> Outcome:
        async with self._on_a_pod(task.folder, listener) as worker:
            return await worker.work(task, listener)

    async def prove(self, request: VerifyRequest) -> Sequence[CommandResult]:
        async with self._on_a_pod(request.folder, lambda _: None) as worker:
            return await worker.prove(request)

    @property
    def _not_deployed_message(self) -> str:
        return f"The cluster has no {self.spec.name}. Run `deile k8s worker install {self.spec.name}`."

    @asynccontextmanager
    async def _on_a_pod(self, directory: Path, listener: Listener) -> AsyncIterator[Worker]:
        project = self.app.active_project
        if self.spec.name not in service_urls(project):
            raise ProviderError("unreachable", self._not_deployed_message)
        async with connect(project.settings) as cluster:
            pool = PodPool(project, cluster, self.spec)
            async with pool.reserve(str(directory), listener) as url:
                yield self._remote_worker(url)

    def _remote_worker(self, url: str) -> Worker:
        # Without the role, `deile_resolve_worker` does not return this class again.
        app = self.app.derive(
            settings={config.ROLE.key: "none", shared_settings.WORKER_ENDPOINTS.key: {self.spec.name: url}}
        )
        return app.worker(self.spec.name)
