"""What the pipeline's pod and the monitor's do for the cluster. Anywhere else they do nothing, and load nothing."""

from collections.abc import Iterator, Sequence

from deile.api import Alarm, Companion, Watcher
from deile_plugin_k8s import config, pods
from deile_plugin_k8s.stack.names import PIPELINE, Object

_RESTARTS, _FAILED_PODS, _START_S, _JOB_S = 3, 5, 600, 1800


class Scaler(Companion):
    async def tick(self) -> None:
        if self.app.settings[config.ROLE] == "pipeline":
            from deile_plugin_k8s.cluster import connect
            from deile_plugin_k8s.inside.pool import Pool
            from deile_plugin_k8s.inside.worker import deployed

            async with connect(self.app) as cluster:
                for name in deployed(self.app).keys() & self.app.catalog.workers.keys():
                    await Pool(self.app, cluster, self.app.catalog.workers[name]).settle()


class ClusterHealth(Watcher):
    async def look(self) -> Sequence[Alarm]:
        if self.app.settings[config.ROLE] != "monitor":
            return ()
        from deile_plugin_k8s.cluster import connect

        async with connect(self.app) as cluster:
            return [*_of_pods(await cluster.find("Pod")), *_of_jobs(await cluster.find("Job", {}))]


def _of_pods(found: Sequence[Object]) -> Iterator[Alarm]:
    live = [(pod["metadata"]["labels"]["app"], pod) for pod in found if not pods.leaving(pod)]
    for app, pod in live:
        if not pods.ready(pod) and (pods.restarts(pod) > _RESTARTS or pods.age_s(pod) > _START_S):
            text = f"{pod['metadata']['name']} is not ready: {pods.state(pod)}, after {pods.restarts(pod)} restarts."
            yield Alarm(f"pod:{app}", 0 if app == PIPELINE else 1, f"{text} See `deile k8s logs {app}`.")
        elif app == PIPELINE and pods.restarts(pod) > _RESTARTS:
            text = f"The pipeline has restarted {pods.restarts(pod)} times. `deile k8s restart` clears the count."
            yield Alarm(f"pod:{app}", 0, text)
    if not any(app == PIPELINE for app, _ in live):
        yield Alarm(f"pod:{PIPELINE}", 0, "The pipeline has no pod. See `deile k8s status`.")
    if (failed := sum(pod["status"].get("phase") == "Failed" for pod in found)) >= _FAILED_PODS:
        yield Alarm("pods:failed", 1, f"{failed} pods have failed. See `deile pods`.")


def _of_jobs(found: Sequence[Object]) -> Iterator[Alarm]:
    for job in found:
        name, conditions = job["metadata"]["name"], job["status"].get("conditions", ())
        if pods.age_s(job) > _JOB_S and any((one["type"], one["status"]) == ("Failed", "True") for one in conditions):
            yield Alarm(f"job:{name}", 1, f"The Job {name} has failed. See `kubectl logs job/{name}`.")
