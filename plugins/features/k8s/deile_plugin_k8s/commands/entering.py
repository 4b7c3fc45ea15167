"""Reaching into pods. It goes through kubectl, whose tunnels no NetworkPolicy stands in the way of."""

import asyncio
import base64
import os
import re
import shutil

import click

from deile.api import App, DeileError, UsageError, run, run_command, scratch_folder, talking
from deile_plugin_k8s import config, plan
from deile_plugin_k8s.cluster import Cluster
from deile_plugin_k8s.commands.options import deployments, plan_options, with_cluster
from deile_plugin_k8s.stack import names

_ADMIN, _BUNDLE_BYTES = "DEILE_PIPELINE_ADMIN_TOKEN", 500_000_000
_UNPACK = 'cat > /tmp/sent.bundle && git clone --quiet /tmp/sent.bundle "$1"; code=$?; rm /tmp/sent.bundle; exit $code'


@click.command()
@with_cluster
async def panel(app: App, cluster: Cluster) -> int:
    """Open the panel on the cluster's pipeline."""
    await deployments(cluster)
    if not (secret := await cluster.get("Secret", names.ADMIN_TOKEN)):
        raise UsageError(f"The Secret {names.ADMIN_TOKEN} is missing. Run `deile k8s up`.")
    os.environ[_ADMIN] = base64.b64decode(secret["data"][_ADMIN]).decode()
    app.reload()
    port = asyncio.get_running_loop().create_future()
    tunnel = asyncio.create_task(_forward(app, _kubectl(app, cluster), port))
    try:
        return await run_command(app, "panel", f"--url=http://127.0.0.1:{await port}")
    finally:
        tunnel.cancel()
        await asyncio.wait([tunnel])


@click.command()
@click.argument("repository")
@plan_options
@with_cluster
async def clone(app: App, cluster: Cluster, repository: str, dry_run: bool) -> None:
    """Put a copy of a repository into the shell's pod, to read. It is fetched here, so that pod needs no token."""
    await deployments(cluster)
    kubectl, remote = (
        _kubectl(app, cluster),
        await (await app.derive(settings={"forge.repo": repository}).forge()).remote(),
    )
    name = remote.url.rstrip("/").rpartition("/")[2].removesuffix(".git")

    async def send() -> None:
        with scratch_folder() as scratch:
            for words in (("clone", "--bare", "--", remote.url, "."), ("bundle", "create", "all.bundle", "--all")):
                if not (
                    ran := await run(["git", *words], cwd=scratch, env={**app.env, **remote.variables}, timeout=1800)
                ).ok:
                    raise DeileError(ran.text.strip())
            if (bundle := scratch / "all.bundle").stat().st_size > _BUNDLE_BYTES:
                raise UsageError(f"{name} has more than the {_BUNDLE_BYTES // 1_000_000} MB that can be sent.")
            argv = [*kubectl, "exec", "-i", f"deployment/{names.SHELL}", "--", "sh", "-c", _UNPACK, "sh", f"./{name}"]
            if not (ran := await run(argv, cwd=app.folder, env=os.environ, timeout=1800, stdin=bundle.read_bytes())).ok:
                raise DeileError(ran.text.strip())

    step = plan.Step(
        f"copy {remote.url} to {names.HOME}/{name} in {names.SHELL}", frozenset({("create", "", "pods/exec", "")}), send
    )
    await plan.carry_out(app, cluster, [step], dry_run)


def _kubectl(app: App, cluster: Cluster) -> list[str]:
    if not shutil.which("kubectl"):
        raise UsageError("This command needs kubectl. Install it.")
    context = app.settings[config.CONTEXT]
    return ["kubectl", f"--namespace={cluster.namespace}", *[f"--context={context}"] * bool(context)]


async def _forward(app: App, kubectl: list[str], port: asyncio.Future[str]) -> None:
    """A tunnel ends with its pod, so it is opened again, on the same port."""
    while True:
        ports = f"{port.result() if port.done() else ''}:{names.PIPELINE_PORT}"
        argv = [*kubectl, "port-forward", "--address=127.0.0.1", f"deployment/{names.PIPELINE}", ports]
        async with talking(argv, cwd=app.folder, env=os.environ) as (process, lines, _):
            async for line in lines:
                if not port.done() and (found := re.search(rb"127\.0\.0\.1:(\d+)", line)):
                    port.set_result(found[1].decode())
            if not port.done():
                return port.set_exception(DeileError(f"kubectl opened no tunnel. {process.read().strip()}"))
        await asyncio.sleep(2)


COMMANDS = (panel, clone)
