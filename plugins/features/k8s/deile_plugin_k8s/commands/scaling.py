"""`deile k8s scale`, `stop`, `start` and `restart`."""

from collections.abc import Mapping
from datetime import UTC, datetime

import click

from deile.api import App, UsageError
from deile_plugin_k8s import plan
from deile_plugin_k8s.cluster import Cluster
from deile_plugin_k8s.commands.options import plan_options, require_deployments, with_cluster
from deile_plugin_k8s.in_pod.pool import min_replicas
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object

_SINGLETONS = (names.PIPELINE, names.MONITOR, names.BOT)
_NOT_AUTOSCALED = (*_SINGLETONS, names.SHELL)


@click.command()
@click.argument("part")
@click.argument("count", type=click.IntRange(0, 1000))
@plan_options
@with_cluster
async def scale(app: App, cluster: Cluster, part: str, count: int, dry_run: bool) -> None:
    """Set a part's number of pods. For a worker this is the minimum: the pipeline adds pods while there is work."""
    deployments = await require_deployments(cluster)
    name = names.resolve_deployment(part, deployments)
    if name in _SINGLETONS and count > 1:
        raise UsageError(f"{name} can have at most one pod.")
    is_autoscaled = name not in _NOT_AUTOSCALED
    steps = []
    if is_autoscaled and min_replicas(deployments[name]) != count:
        patch = {"metadata": {"annotations": {names.MIN_REPLICAS_ANNOTATION: str(count)}}}
        steps.append(plan.patch_step(cluster, f"keep at least {count} of {name}", name, patch))
    # Only the pipeline knows which pods are busy, so while it runs, it does the scaling down.
    if is_autoscaled and count < _replicas(deployments[name]) and _replicas(deployments[names.PIPELINE]) > 0:
        app.out.progress(f"The pipeline will remove the extra pods of {name} when all of them are idle.")
    else:
        steps += _resize_steps(cluster, deployments, {name: count})
    await plan.execute(app, cluster, steps, dry_run)


@click.command()
@plan_options
@with_cluster
async def stop(app: App, cluster: Cluster, dry_run: bool) -> None:
    """Stop every pod. Data is kept, and work in progress resumes after `start`."""
    deployments = await require_deployments(cluster)
    # The monitor stops first, so that it raises no alarm; then the pipeline, so that it restarts no worker.
    order = sorted(deployments, key=lambda name: (name != names.MONITOR, name != names.PIPELINE))
    await plan.execute(app, cluster, _resize_steps(cluster, deployments, dict.fromkeys(order, 0)), dry_run)


@click.command()
@plan_options
@with_cluster
async def start(app: App, cluster: Cluster, dry_run: bool) -> None:
    """Start the stack after `stop`. Workers start when there is work."""
    deployments = await require_deployments(cluster)
    stopped = [name for name in deployments if name in _NOT_AUTOSCALED and _replicas(deployments[name]) == 0]
    await plan.execute(app, cluster, _resize_steps(cluster, deployments, dict.fromkeys(stopped, 1)), dry_run)


@click.command()
@click.argument("part", default="pipeline")
@plan_options
@with_cluster
async def restart(app: App, cluster: Cluster, part: str, dry_run: bool) -> None:
    """Replace the pods of one part, or of `all`. Work in progress resumes in the new pods."""
    deployments = await require_deployments(cluster)
    chosen = list(deployments) if part.lower() == "all" else [names.resolve_deployment(part, deployments)]
    await plan.execute(app, cluster, [restart_step(cluster, name) for name in chosen], dry_run)


def restart_step(cluster: Cluster, name: str) -> plan.Step:
    annotations = {"kubectl.kubernetes.io/restartedAt": datetime.now(UTC).isoformat()}
    patch = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
    return plan.patch_step(cluster, f"restart {name}", name, patch)


def _resize_steps(cluster: Cluster, deployments: Mapping[str, Object], counts: Mapping[str, int]) -> list[plan.Step]:
    steps = []
    for name, count in counts.items():
        current = _replicas(deployments[name])
        if current != count:
            patch = {"spec": {"replicas": count}}
            steps.append(plan.patch_step(cluster, f"scale {name} from {current} to {count}", name, patch))
    return steps


def _replicas(deployment: Object) -> int:
    return int(deployment["spec"]["replicas"])


COMMANDS = (scale, stop, start, restart)
