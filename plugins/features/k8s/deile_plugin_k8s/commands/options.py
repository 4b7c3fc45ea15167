"""Options and helpers that the `k8s` commands share."""

import functools
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import click

from deile.api import App, UsageError, with_app
from deile.internal import yes_option
from deile_plugin_k8s import config
from deile_plugin_k8s.cluster import Cluster, connect, name_of
from deile_plugin_k8s.stack.names import Object

DEILE_ARGV = (sys.executable, "-P", "-m", "deile")

dry_run_option = click.option("--dry-run", is_flag=True, help="Show the plan without changing anything.")


def plan_options(command: Callable[..., Any]) -> Callable[..., Any]:
    return dry_run_option(yes_option(command))


def with_cluster(body: Callable[..., Awaitable[int | None]]) -> Callable[..., Any]:
    """Like `with_app`, but adds the option `--namespace`, and passes a connected `Cluster` as the second argument."""

    @functools.wraps(body)
    async def connected(app: App, namespace: str | None, **options: object) -> int | None:
        if namespace is not None:
            app = app.derive(settings={config.NAMESPACE.key: namespace})
        async with connect(app.settings) as cluster:
            return await body(app, cluster, **options)

    option = click.option("-n", "--namespace", help=f"The namespace. By default, the setting {config.NAMESPACE.key}.")
    return option(with_app(connected))


async def require_deployments(cluster: Cluster) -> dict[str, Object]:
    """The stack's Deployments by name. Raises `UsageError` if there are none."""
    deployments = {name_of(deployment): deployment for deployment in await cluster.find("Deployment")}
    if not deployments:
        raise UsageError(f"DEILE is not in {cluster.namespace}. See `deile k8s list`, or run `deile k8s up`.")
    return deployments
