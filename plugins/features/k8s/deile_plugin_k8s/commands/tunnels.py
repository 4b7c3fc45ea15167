"""`deile k8s panel` and `clone`. They reach pods through kubectl, whose tunnels no NetworkPolicy blocks."""

import asyncio
import base64
import os
import re
import shutil

import click

from deile.api import App, DeileError, Settings, UsageError, run
from deile.internal import Project, core_settings, temporary_directory
from deile_plugin_k8s import config, plan
from deile_plugin_k8s.cluster import Cluster, Permission
from deile_plugin_k8s.commands.options import plan_options, require_deployments, with_cluster
from deile_plugin_k8s.stack import names
from deile_support.capabilities import Dashboard
from deile_support.processes import start_with_pipes

_ADMIN_TOKEN_VARIABLE = "DEILE_PIPELINE_ADMIN_TOKEN"
_MAX_BUNDLE_BYTES = 500_000_000
_TIMEOUT_S = 1800
_CLONE_FROM_STDIN = (
    'cat > /tmp/sent.bundle && git clone --quiet /tmp/sent.bundle "$1"; code=$?; rm /tmp/sent.bundle; exit $code'
)


@click.command()
@with_cluster
async def panel(app: App, cluster: Cluster) -> None:
    """Open the panel for the cluster's pipeline."""
    await require_deployments(cluster)
    secret = await cluster.get("Secret", names.ADMIN_TOKEN)
    if not secret:
        raise UsageError(f"The Secret {names.ADMIN_TOKEN} is missing. Run `deile k8s up`.")
    token = base64.b64decode(secret["data"][_ADMIN_TOKEN_VARIABLE]).decode()
    app.redact.learn([token])
    local_port = asyncio.get_running_loop().create_future()
    tunnel = asyncio.create_task(_forward_port(app.active_project, _kubectl(app.settings, cluster), local_port))
    try:
        await Dashboard.of(app).open_remote(f"http://127.0.0.1:{await local_port}", token)
    finally:
        tunnel.cancel()
        await asyncio.wait([tunnel])


@click.command()
@click.argument("repository")
@plan_options
@with_cluster
async def clone(app: App, cluster: Cluster, repository: str, dry_run: bool) -> None:
    """Copy a repository into the shell pod, for reading. It is fetched on this machine, so the pod needs no token."""
    await require_deployments(cluster)
    kubectl = _kubectl(app.settings, cluster)
    forge = await app.derive(settings={core_settings.REPO.key: repository}).forge()
    remote = await forge.remote()
    name = remote.url.rstrip("/").rpartition("/")[2].removesuffix(".git")

    async def copy_to_pod() -> None:
        with temporary_directory() as scratch:
            for arguments in (("clone", "--bare", "--", remote.url, "."), ("bundle", "create", "all.bundle", "--all")):
                env = {**app.env, **remote.variables}
                result = await run(["git", *arguments], cwd=scratch, env=env, timeout=_TIMEOUT_S)
                if not result.ok:
                    raise DeileError(result.text.strip())
            bundle = scratch / "all.bundle"
            if bundle.stat().st_size > _MAX_BUNDLE_BYTES:
                raise UsageError(
                    f"{name} is larger than the {_MAX_BUNDLE_BYTES // 1_000_000} MB that can be sent to a pod."
                )
            in_pod = ["sh", "-c", _CLONE_FROM_STDIN, "sh", f"./{name}"]
            argv = [*kubectl, "exec", "-i", f"deployment/{names.SHELL}", "--", *in_pod]
            result = await run(argv, cwd=app.folder, env=os.environ, timeout=_TIMEOUT_S, stdin=bundle.read_bytes())
            if not result.ok:
                raise DeileError(result.text.strip())

    text = f"copy {remote.url} to {names.HOME}/{name} in {names.SHELL}"
    step = plan.Step(text, frozenset({Permission(verb="create", group="", resource="pods/exec")}), copy_to_pod)
    await plan.execute(app, cluster, [step], dry_run)


def _kubectl(settings: Settings, cluster: Cluster) -> list[str]:
    if not shutil.which("kubectl"):
        raise UsageError("This command needs kubectl. Install it.")
    argv = ["kubectl", f"--namespace={cluster.namespace}"]
    if settings[config.CONTEXT]:
        argv.append(f"--context={settings[config.CONTEXT]}")
    return argv


async def _forward_port(project: Project, kubectl: list[str], local_port: asyncio.Future[str]) -> None:
    """Keep a tunnel open to the pipeline, and set `local_port`. When the pod is replaced, reopen the same port."""
    while True:
        wanted_port = local_port.result() if local_port.done() else ""
        ports = f"{wanted_port}:{names.PIPELINE_PORT}"
        argv = [*kubectl, "port-forward", "--address=127.0.0.1", f"deployment/{names.PIPELINE}", ports]
        async with start_with_pipes(argv, cwd=project.directory, env=os.environ) as (process, lines, _):
            async for line in lines:
                address = re.search(rb"127\.0\.0\.1:(\d+)", line)
                if address and not local_port.done():
                    local_port.set_result(address[1].decode())
            if not local_port.done():
                local_port.set_exception(DeileError(f"kubectl could not open a tunnel. {process.read().strip()}"))
                return
        await asyncio.sleep(2)


COMMANDS = (panel, clone)
