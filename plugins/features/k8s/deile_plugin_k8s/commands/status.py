"""`deile k8s status`, `list` and `logs`, and `deile pods`."""

from collections.abc import Mapping, Sequence

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, DeileError
from deile_plugin_k8s import pod_status
from deile_plugin_k8s.cluster import Cluster, name_of
from deile_plugin_k8s.commands.options import require_deployments, with_cluster
from deile_plugin_k8s.in_pod.pool import min_replicas
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object
from deile_support.text import format_duration


@click.command()
@click.option("--check", is_flag=True, help="Exit 1 unless the pipeline is running and every wanted pod is ready.")
@with_cluster
async def status(app: App, cluster: Cluster, check: bool) -> int:
    """Show each Deployment, and which pod is the leader."""
    deployments = await require_deployments(cluster)
    all_pods = await cluster.find("Pod")
    rows = [
        {"name": name, **_replica_counts(deployment), "note": _note(deployment, all_pods)}
        for name, deployment in deployments.items()
    ]
    lease = await cluster.get("Lease", names.PIPELINE)
    leader = lease.get("spec", {}).get("holderIdentity") if lease else None
    leader_text = f"{leader} holds the Lease." if leader else "No pod holds the Lease."
    text = f"{cluster.namespace} at {cluster.server}. {leader_text}"

    all_ready = all(row["ready"] == row["replicas"] for row in rows)
    pipeline_is_stopped = any(row["name"] == names.PIPELINE and not row["ready"] for row in rows)
    failed = check and (pipeline_is_stopped or not all_ready)
    table = _table(rows, {"name": "Deployment", "ready": "Ready", "replicas": "Wanted", "note": ""})
    app.out.result(
        {"rows": rows, "leader": leader, "text": text, "status": "failed" if failed else "done"}, text, table
    )
    return 1 if failed else 0


@click.command()
@with_cluster
async def pods(app: App, cluster: Cluster) -> None:
    """List DEILE's pods on Kubernetes. For the processes on this machine, use `deile ps`."""
    rows = [
        {
            "name": name_of(pod),
            "state": pod_status.describe(pod),
            "restarts": pod_status.restarts(pod),
            "age": format_duration(pod_status.age_s(pod)),
        }
        for pod in await cluster.find("Pod")
    ]
    table = _table(rows, {"name": "Pod", "state": "State", "restarts": "Restarts", "age": "Age"})
    app.out.result({"rows": rows}, table if rows else f"DEILE has no pod in {cluster.namespace}.")


@click.command("list")
@with_cluster
async def list_stacks(app: App, cluster: Cluster) -> None:
    """Show each namespace that has a pipeline."""
    rows = [
        {"namespace": deployment["metadata"]["namespace"], **_replica_counts(deployment)}
        for deployment in await cluster.find("Deployment", all_namespaces=True)
        if name_of(deployment) == names.PIPELINE
    ]
    table = _table(rows, {"namespace": "Namespace", "ready": "Ready", "replicas": "Wanted"})
    app.out.result({"rows": rows}, table if rows else "DEILE is not deployed in any namespace.")


@click.command()
@click.argument("part", default="pipeline")
@click.option("--tail", default=100, type=click.IntRange(0, 100_000), show_default=True, help="Lines to show per pod.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing the newest pod's lines.")
@with_cluster
async def logs(app: App, cluster: Cluster, part: str, tail: int, follow: bool) -> None:
    """Show the log of a part of the stack: pipeline, monitor, verifier or a worker."""
    name = names.resolve_deployment(part, await require_deployments(cluster))
    oldest_first = sorted(await cluster.find("Pod", {"app": name}), key=pod_status.age_s, reverse=True)
    if not oldest_first:
        raise DeileError(f"{name} has no pod at the moment. See `deile k8s status`.")
    for pod in oldest_first:
        app.out.progress(Text(name_of(pod), "bold"))
        async for line in cluster.log(name_of(pod), tail, follow=follow and pod is oldest_first[-1]):
            app.out.result({"type": "line", "pod": name_of(pod), "text": line}, line)
    app.out.result({})


def _replica_counts(deployment: Object) -> dict[str, object]:
    return {"ready": deployment["status"].get("readyReplicas", 0), "replicas": deployment["spec"]["replicas"]}


def _note(deployment: Object, all_pods: Sequence[Object]) -> str:
    """Why a Deployment's pods are not ready, and its minimum size."""
    # If admission rejects the pods, the Deployment is still accepted, and only this condition shows the reason.
    conditions = deployment["status"].get("conditions", ())
    notes = [condition["message"] for condition in conditions if condition["type"] == "ReplicaFailure"]
    states = {pod_status.describe(pod) for pod in all_pods if pod["metadata"]["labels"]["app"] == name_of(deployment)}
    notes += sorted(states - {"Ready"})
    if min_replicas(deployment):
        notes.append(f"at least {min_replicas(deployment)}")
    return "; ".join(notes)


def _table(rows: Sequence[Mapping[str, object]], headings: Mapping[str, str]) -> Table:
    table = Table(*headings.values(), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(row[field])) for field in headings))
    return table


COMMANDS = (status, list_stacks, logs)
