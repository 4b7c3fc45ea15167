"""Putting the stack into a namespace, and taking it out."""

import json
from collections.abc import Collection

import click

from deile.api import App
from deile_plugin_k8s import inputs, plan
from deile_plugin_k8s.cluster import KINDS, Cluster, name_of, right
from deile_plugin_k8s.commands.options import plan_options, with_cluster
from deile_plugin_k8s.stack import names, whole
from deile_plugin_k8s.stack.names import Object

LEFT_OUT = "deile-left-out"
_KEPT = ("PersistentVolumeClaim", "Secret")


@click.command()
@plan_options
@with_cluster
async def up(app: App, cluster: Cluster, dry_run: bool) -> None:
    """Make or update the stack. Secrets, settings, live routing and replica counts that are there stay."""
    await plan.carry_out(app, cluster, await steps_up(app, cluster), dry_run, "See `deile k8s status`.")


@click.command()
@plan_options
@with_cluster
async def setup(app: App, cluster: Cluster, dry_run: bool) -> None:
    """As `up`, but the cluster's keys and settings are replaced by those in force here."""
    await plan.carry_out(app, cluster, await steps_up(app, cluster, renew=True), dry_run, "See `deile k8s status`.")


@click.command()
@click.option("--keep-data", is_flag=True, help="Leave the volumes, the Secrets and the settings.")
@plan_options
@with_cluster
async def down(app: App, cluster: Cluster, keep_data: bool, dry_run: bool) -> None:
    """Delete the stack and its data. The namespace stays, with whatever else is in it."""
    found = [one for kind in KINDS for one in await cluster.find(kind) if not (keep_data and _is_data(one))]
    await plan.carry_out(app, cluster, [plan.deleting(cluster, one) for one in found], dry_run)


async def steps_up(
    app: App, cluster: Cluster, *, renew: bool = False, add: Collection[str] = (), drop: Collection[str] = ()
) -> list[plan.Step]:
    """`add` and `drop` name workers. One that is dropped stays out until it is added."""
    await cluster.require({right(verb, kind) for kind in KINDS for verb in ("get", "list", "patch")})
    space, noted = await cluster.get("Namespace", cluster.namespace), await cluster.get("ConfigMap", LEFT_OUT)
    without = {*json.loads(noted["data"]["workers"] if noted else "[]"), *drop} - {*add}
    wanted = [
        *await inputs.gather(app, cluster, whole.workers_of(app, without), renew=renew),
        *whole.stack(app, without),
    ]
    if noted or without:
        wanted.append(names.new("v1", "ConfigMap", LEFT_OUT, data={"workers": json.dumps(sorted(without))}))
    if not (space and whole.RESTRICTED.items() <= space["metadata"]["labels"].items()):
        wanted.insert(0, whole.namespace(cluster.namespace))
    known = {(one["kind"], name_of(one)) for one in wanted}
    stale = [one for kind in KINDS for one in await cluster.find(kind) if (kind, name_of(one)) not in known]
    steps = await plan.applying(cluster, wanted, fresh=not space)
    return steps + [plan.deleting(cluster, one) for one in stale if not _is_data(one)]


def _is_data(one: Object) -> bool:
    return one["kind"] in _KEPT or name_of(one) in (names.SETTINGS, LEFT_OUT)


COMMANDS = (setup, up, down)
