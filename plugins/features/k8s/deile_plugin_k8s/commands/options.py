"""What the commands share."""

import functools
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import click

from deile.api import App, UsageError, with_app, yes_option
from deile_plugin_k8s import config
from deile_plugin_k8s.cluster import Cluster, connect, name_of
from deile_plugin_k8s.stack.names import Object

DEILE = (sys.executable, "-P", "-m", "deile")

dry_run_option = click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")


def plan_options(command: Callable[..., Any]) -> Callable[..., Any]:
    return dry_run_option(yes_option(command))


def with_cluster(body: Callable[..., Awaitable[int | None]]) -> Callable[..., Any]:
    """As `with_app`, with the cluster as a second argument."""

    @functools.wraps(body)
    async def connected(app: App, namespace: str | None, **options: object) -> int | None:
        app = app if namespace is None else app.derive(settings={config.NAMESPACE.key: namespace})
        async with connect(app) as cluster:
            return await body(app, cluster, **options)

    return click.option("-n", "--namespace", help=f"As {config.NAMESPACE.key}.")(with_app(connected))


async def deployments(cluster: Cluster) -> dict[str, Object]:
    if not (found := {name_of(one): one for one in await cluster.find("Deployment")}):
        raise UsageError(f"DEILE is not in {cluster.namespace}. See `deile k8s list`, or run `deile k8s up`.")
    return found
