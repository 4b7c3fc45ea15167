"""How many pods there are."""

from collections.abc import Mapping
from datetime import UTC, datetime

import click

from deile.api import App, UsageError
from deile_plugin_k8s import plan
from deile_plugin_k8s.cluster import Cluster
from deile_plugin_k8s.commands.options import deployments, plan_options, with_cluster
from deile_plugin_k8s.inside.pool import floor_of
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object

_SINGLE = (names.PIPELINE, names.MONITOR, names.BOT)
_ALWAYS_ON = (*_SINGLE, names.SHELL)


@click.command()
@click.argument("part")
@click.argument("count", type=click.IntRange(0, 1000))
@plan_options
@with_cluster
async def scale(app: App, cluster: Cluster, part: str, count: int, dry_run: bool) -> None:
    """Set a part's pods. For a worker it is the fewest: the pipeline adds more, and removes them when all are idle."""
    name = names.meant(part, found := await deployments(cluster))
    if name in _SINGLE and count > 1:
        raise UsageError(f"{name} can have one pod at most.")
    steps = []
    if name not in _ALWAYS_ON and floor_of(found[name]) != count:
        floor = {"metadata": {"annotations": {names.FLOOR: str(count)}}}
        steps.append(plan.patching(cluster, f"keep at least {count} of {name}", name, floor))
    if name in _ALWAYS_ON or count >= found[name]["spec"]["replicas"] or not found[names.PIPELINE]["spec"]["replicas"]:
        steps += _resizing(cluster, found, {name: count})
    else:
        app.out.progress(f"The pipeline removes the other pods of {name} when all are idle.")
    await plan.carry_out(app, cluster, steps, dry_run)


@click.command()
@plan_options
@with_cluster
async def stop(app: App, cluster: Cluster, dry_run: bool) -> None:
    """End every pod. Data stays, and work in progress goes on after `start`."""
    found = await deployments(cluster)
    order = sorted(found, key=lambda name: (name != names.MONITOR, name != names.PIPELINE))
    await plan.carry_out(app, cluster, _resizing(cluster, found, dict.fromkeys(order, 0)), dry_run)


@click.command()
@plan_options
@with_cluster
async def start(app: App, cluster: Cluster, dry_run: bool) -> None:
    """Go on after `stop`. Workers start when there is work."""
    found = await deployments(cluster)
    stopped = [name for name in found if name in _ALWAYS_ON and not found[name]["spec"]["replicas"]]
    await plan.carry_out(app, cluster, _resizing(cluster, found, dict.fromkeys(stopped, 1)), dry_run)


@click.command()
@click.argument("part", default="pipeline")
@plan_options
@with_cluster
async def restart(app: App, cluster: Cluster, part: str, dry_run: bool) -> None:
    """Replace the pods of a part, or of `all`. Work in progress goes on in the new ones."""
    found = await deployments(cluster)
    chosen = list(found) if part.lower() == "all" else [names.meant(part, found)]
    await plan.carry_out(app, cluster, [restarting(cluster, name) for name in chosen], dry_run)


def restarting(cluster: Cluster, name: str) -> plan.Step:
    stamp = {"kubectl.kubernetes.io/restartedAt": datetime.now(UTC).isoformat()}
    return plan.patching(cluster, f"restart {name}", name, {"spec": {"template": {"metadata": {"annotations": stamp}}}})


def _resizing(cluster: Cluster, found: Mapping[str, Object], counts: Mapping[str, int]) -> list[plan.Step]:
    return [
        plan.patching(cluster, f"scale {name} from {now} to {count}", name, {"spec": {"replicas": count}})
        for name, count in counts.items()
        if (now := found[name]["spec"]["replicas"]) != count
    ]


COMMANDS = (scale, stop, start, restart)
