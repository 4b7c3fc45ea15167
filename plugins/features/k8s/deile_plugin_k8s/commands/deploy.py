"""`deile k8s setup`, `up` and `down`: creating, updating and deleting the stack."""

import json
from collections.abc import Collection

import click

from deile.api import App
from deile_plugin_k8s import credentials, plan
from deile_plugin_k8s.cluster import STACK_KINDS, Cluster, Permission, name_of
from deile_plugin_k8s.commands.options import plan_options, with_cluster
from deile_plugin_k8s.stack import manifests, names
from deile_plugin_k8s.stack.names import Object

UNINSTALLED_WORKERS = "deile-left-out"
"""The ConfigMap that lists the workers which the user has uninstalled."""


@click.command()
@plan_options
@with_cluster
async def up(app: App, cluster: Cluster, dry_run: bool) -> None:
    """Create or update the stack. The cluster's Secrets, settings, live routing and replica counts are kept."""
    await plan.execute(app, cluster, await plan_update(app, cluster), dry_run, "See `deile k8s status`.")


@click.command()
@plan_options
@with_cluster
async def setup(app: App, cluster: Cluster, dry_run: bool) -> None:
    """Like `up`, but also replace the cluster's keys and settings with this machine's."""
    steps = await plan_update(app, cluster, replace_credentials=True)
    await plan.execute(app, cluster, steps, dry_run, "See `deile k8s status`.")


@click.command()
@click.option("--keep-data", is_flag=True, help="Keep the volumes, the Secrets and the settings.")
@plan_options
@with_cluster
async def down(app: App, cluster: Cluster, keep_data: bool, dry_run: bool) -> None:
    """Delete the stack and its data. The namespace is kept, with anything else that is in it."""
    objects = await _live_objects(cluster)
    if keep_data:
        objects = [live for live in objects if not _holds_data(live)]
    await plan.execute(app, cluster, [plan.delete_step(cluster, live) for live in objects], dry_run)


async def plan_update(
    app: App,
    cluster: Cluster,
    *,
    replace_credentials: bool = False,
    install: Collection[str] = (),
    uninstall: Collection[str] = (),
) -> list[plan.Step]:
    """The steps that make the cluster match this machine's stack. An uninstalled worker stays out until installed."""
    await cluster.require({Permission.on_kind(verb, kind) for kind in STACK_KINDS for verb in ("get", "list", "patch")})
    namespace = await cluster.get("Namespace", cluster.namespace)
    uninstalled_map = await cluster.get("ConfigMap", UNINSTALLED_WORKERS)
    uninstalled = set(json.loads(uninstalled_map["data"]["workers"])) if uninstalled_map else set()
    uninstalled = uninstalled.union(uninstall).difference(install)

    workers = manifests.deployed_workers(app.active_project, uninstalled)
    wanted = await credentials.secrets_and_settings(app, cluster, workers, replace=replace_credentials)
    wanted += manifests.stack(app.active_project, uninstalled)
    if uninstalled_map or uninstalled:
        data = {"workers": json.dumps(sorted(uninstalled))}
        wanted.append(names.new_object("v1", "ConfigMap", UNINSTALLED_WORKERS, data=data))
    is_restricted = namespace and manifests.RESTRICTED_LABELS.items() <= namespace["metadata"]["labels"].items()
    if not is_restricted:
        wanted.insert(0, manifests.namespace(cluster.namespace))

    wanted_keys = {(manifest["kind"], name_of(manifest)) for manifest in wanted}
    obsolete = [live for live in await _live_objects(cluster) if (live["kind"], name_of(live)) not in wanted_keys]
    steps = await plan.apply_steps(cluster, wanted, assume_missing=not namespace)
    return steps + [plan.delete_step(cluster, live) for live in obsolete if not _holds_data(live)]


async def _live_objects(cluster: Cluster) -> list[Object]:
    return [live for kind in STACK_KINDS for live in await cluster.find(kind)]


def _holds_data(live: Object) -> bool:
    return live["kind"] in ("PersistentVolumeClaim", "Secret") or name_of(live) in (names.SETTINGS, UNINSTALLED_WORKERS)


COMMANDS = (setup, up, down)
