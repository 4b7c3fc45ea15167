"""Seeing what runs."""

from collections.abc import Mapping, Sequence

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, DeileError, span_of
from deile_plugin_k8s import pods as pod_state
from deile_plugin_k8s.cluster import Cluster, name_of
from deile_plugin_k8s.commands.options import deployments, with_cluster
from deile_plugin_k8s.inside.pool import floor_of
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object


@click.command()
@click.option("--check", is_flag=True, help="Exit 1 unless the pipeline runs and every pod that is wanted is ready.")
@with_cluster
async def status(app: App, cluster: Cluster, check: bool) -> int:
    """Show each Deployment, and who leads."""
    found, pods = await deployments(cluster), await cluster.find("Pod")
    rows = [{"name": name, **_counts(one), "note": _note(one, pods)} for name, one in found.items()]
    leader = (await cluster.get("Lease", names.PIPELINE) or {}).get("spec", {}).get("holderIdentity")
    well = all(row["ready"] == row["replicas"] and (row["ready"] or row["name"] != names.PIPELINE) for row in rows)
    text = f"{cluster.namespace} at {cluster.server}. " + (f"{leader} holds the Lease." if leader else "Nobody leads.")
    table = _table(rows, {"name": "Deployment", "ready": "Ready", "replicas": "Wanted", "note": ""})
    data = {"rows": rows, "leader": leader, "text": text, "status": "failed" if check and not well else "done"}
    app.out.result(data, text, table)
    return int(check and not well)


@click.command()
@with_cluster
async def pods(app: App, cluster: Cluster) -> None:
    """Show DEILE's pods."""
    rows = [
        {"name": name_of(pod), "state": pod_state.state(pod), "restarts": pod_state.restarts(pod)}
        | {"age": span_of(pod_state.age_s(pod))}
        for pod in await cluster.find("Pod")
    ]
    table = _table(rows, {"name": "Pod", "state": "State", "restarts": "Restarts", "age": "Age"})
    app.out.result({"rows": rows}, table if rows else f"DEILE has no pod in {cluster.namespace}.")


@click.command("list")
@with_cluster
async def list_stacks(app: App, cluster: Cluster) -> None:
    """Show each namespace that has a pipeline."""
    found = [one for one in await cluster.find("Deployment", everywhere=True) if name_of(one) == names.PIPELINE]
    rows = [{"namespace": one["metadata"]["namespace"], **_counts(one)} for one in found]
    table = _table(rows, {"namespace": "Namespace", "ready": "Ready", "replicas": "Wanted"})
    app.out.result({"rows": rows}, table if rows else "DEILE is in no namespace.")


@click.command()
@click.argument("part", default="pipeline")
@click.option("--tail", default=100, type=click.IntRange(0, 100_000), show_default=True, help="Lines of each pod.")
@click.option("-f", "--follow", is_flag=True, help="Go on with the newest pod's lines.")
@with_cluster
async def logs(app: App, cluster: Cluster, part: str, tail: int, follow: bool) -> None:
    """Show the log of a part: pipeline, monitor, verifier or a worker."""
    name = names.meant(part, await deployments(cluster))
    if not (found := sorted(await cluster.find("Pod", {"app": name}), key=pod_state.age_s, reverse=True)):
        raise DeileError(f"{name} has no pod now.")
    for pod in found:
        app.out.progress(Text(name_of(pod), "bold"))
        async for line in cluster.log(name_of(pod), tail, follow=follow and pod is found[-1]):
            app.out.result({"type": "line", "pod": name_of(pod), "text": line}, line)
    app.out.result({})


def _counts(deployment: Object) -> dict[str, object]:
    return {"ready": deployment["status"].get("readyReplicas", 0), "replicas": deployment["spec"]["replicas"]}


def _note(deployment: Object, pods: Sequence[Object]) -> str:
    """A Deployment whose pods are refused is accepted all the same, and only its condition tells."""
    conditions, floor = deployment["status"].get("conditions", ()), floor_of(deployment)
    refused = [one["message"] for one in conditions if one["type"] == "ReplicaFailure"]
    states = {pod_state.state(pod) for pod in pods if pod["metadata"]["labels"]["app"] == name_of(deployment)}
    return "; ".join([*refused, *sorted(states - {"Ready"}), *[f"at least {floor}"] * bool(floor)])


def _table(rows: Sequence[Mapping[str, object]], headings: Mapping[str, str]) -> Table:
    table = Table(*headings.values(), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(row[field])) for field in headings))
    return table


COMMANDS = (status, list_stacks, logs)
