"""Scaling down in the pipeline's pod, and health alarms in the monitor's. Anywhere else both do nothing."""

from collections.abc import Iterator, Sequence

from deile.api import Alarm, Companion, Watcher
from deile_plugin_k8s import config, pod_status
from deile_plugin_k8s.stack.names import PIPELINE, Object

_MAX_RESTARTS = 3
_FAILED_PODS_FOR_ALARM = 5
_MAX_START_S = 600
_MIN_FAILED_JOB_AGE_S = 1800


class Scaler(Companion):
    """Scales idle workers down to their minimum. It acts only in the pipeline's pod."""

    async def tick(self) -> None:
        if self.app.settings[config.ROLE] != "pipeline":
            return
        # The Kubernetes client is slow to import, so it is loaded only in a pod.
        from deile_plugin_k8s.cluster import connect
        from deile_plugin_k8s.in_pod.pool import PodPool
        from deile_plugin_k8s.in_pod.worker import service_urls

        project = self.app.active_project
        workers = self.app.catalog.workers
        async with connect(project.settings) as cluster:
            for name in service_urls(project).keys() & workers.keys():
                await PodPool(project, cluster, workers[name]).scale_to_minimum_if_idle()


class ClusterHealth(Watcher):
    """Raises alarms for unhealthy pods and failed Jobs. It acts only in the monitor's pod."""

    async def look(self) -> Sequence[Alarm]:
        if self.app.settings[config.ROLE] != "monitor":
            return ()
        from deile_plugin_k8s.cluster import connect

        async with connect(self.app.settings) as cluster:
            return [*_pod_alarms(await cluster.find("Pod")), *_job_alarms(await cluster.find("Job", labels={}))]


def _pod_alarms(pods: Sequence[Object]) -> Iterator[Alarm]:
    live_pods = [pod for pod in pods if not pod_status.is_ending(pod)]
    for pod in live_pods:
        deployment = pod["metadata"]["labels"]["app"]
        restarts = pod_status.restarts(pod)
        if not pod_status.is_ready(pod) and (restarts > _MAX_RESTARTS or pod_status.age_s(pod) > _MAX_START_S):
            text = f"{pod['metadata']['name']} is not ready: {pod_status.describe(pod)}, after {restarts} restarts."
            yield Alarm(
                f"pod:{deployment}",
                priority=0 if deployment == PIPELINE else 1,
                text=f"{text} See `deile k8s logs {deployment}`.",
            )
        elif deployment == PIPELINE and restarts > _MAX_RESTARTS:
            text = f"The pipeline has restarted {restarts} times. `deile k8s restart` clears the count."
            yield Alarm(f"pod:{deployment}", priority=0, text=text)
    if not any(pod["metadata"]["labels"]["app"] == PIPELINE for pod in live_pods):
        yield Alarm(f"pod:{PIPELINE}", priority=0, text="The pipeline has no pod. See `deile k8s status`.")
    failed_count = sum(pod["status"].get("phase") == "Failed" for pod in pods)
    if failed_count >= _FAILED_PODS_FOR_ALARM:
        yield Alarm("pods:failed", priority=1, text=f"{failed_count} pods have failed. See `deile pods`.")


def _job_alarms(jobs: Sequence[Object]) -> Iterator[Alarm]:
    for job in jobs:
        name = job["metadata"]["name"]
        if pod_status.age_s(job) > _MIN_FAILED_JOB_AGE_S and pod_status.has_condition(job, "Failed"):
            yield Alarm(f"job:{name}", priority=1, text=f"The Job {name} has failed. See `kubectl logs job/{name}`.")
