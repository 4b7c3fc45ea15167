"""`deile k8s worker`."""

import base64
import io
import os
import tarfile

import click

from deile.api import App, DeileError, UsageError, command_result, on_terminal, run, scratch_folder
from deile.hookspecs import WorkerSpec
from deile_plugin_k8s import config, inputs, plan
from deile_plugin_k8s.cluster import Cluster, right
from deile_plugin_k8s.commands.deploying import LEFT_OUT, steps_up
from deile_plugin_k8s.commands.options import DEILE, deployments, plan_options, with_cluster
from deile_plugin_k8s.commands.steering import restarting
from deile_plugin_k8s.stack import names, whole

_LOGIN_BYTES = 500_000


@click.group()
def worker() -> None:
    """Add a worker to the cluster, log it in, or remove it."""


@worker.command()
@click.argument("kind")
@click.option("--again", is_flag=True, hidden=True)
@plan_options
@with_cluster
async def install(app: App, cluster: Cluster, kind: str, again: bool, dry_run: bool) -> None:
    """Give a worker its Deployment. One of DEILE's optional plugins is first installed here."""
    found = await deployments(cluster)
    kind = names.checked(kind.strip().lower(), "a worker")
    if not (again or any(kind in (spec.name, *spec.aliases) for spec in app.catalog.workers.values())):
        step = plan.Step(
            f"install the plugin {kind} here, and then its objects", frozenset(), lambda: _anew(app, cluster, kind)
        )
        return await plan.carry_out(app, cluster, [step], dry_run, "Its image comes from `deile k8s build --push`.")
    if (spec := app.catalog.worker(kind)) not in whole.workers_of(app):
        raise UsageError(f"{config.PROFILE.key} leaves {spec.name} out. Set it to full.")
    absent = [spec.name] * (names.deployment(spec) not in found)
    if any(LEFT_OUT not in step.text for step in await steps_up(app, cluster, drop=absent)):
        raise UsageError("The cluster differs from this machine's stack in more than that. Run `deile k8s up` first.")
    steps = await steps_up(app, cluster, add=[spec.name])
    return await plan.carry_out(app, cluster, steps, dry_run, f"It needs the image {names.image(app.settings, spec)}.")


@worker.command()
@click.argument("kind")
@plan_options
@with_cluster
async def uninstall(app: App, cluster: Cluster, kind: str, dry_run: bool) -> None:
    """Remove a worker, with its volume and its login. `up` does not bring it back."""
    name = names.meant(kind, found := await deployments(cluster))
    if not (
        spec := next((one for one in whole.workers_of(app) if one.program and names.deployment(one) == name), None)
    ):
        raise UsageError(f"{name} is none of the coding CLIs whose plugins are installed here.")
    if found[name]["spec"]["replicas"]:
        raise UsageError(f"{name} has pods. Route its stages elsewhere, and wait until `deile k8s status` shows none.")
    data = [await cluster.get("PersistentVolumeClaim", name), await cluster.get("Secret", names.login(spec))]
    steps = await steps_up(app, cluster, drop=[spec.name])
    await plan.carry_out(app, cluster, steps + [plan.deleting(cluster, one) for one in data if one], dry_run)


@worker.command()
@click.argument("kind")
@plan_options
@with_cluster
async def login(app: App, cluster: Cluster, kind: str, dry_run: bool) -> None:
    """Give a worker a subscription: its token, as from `claude setup-token`, or else a fresh login made here."""
    spec = app.catalog.worker(kind)
    name = names.meant(names.deployment(spec), await deployments(cluster))
    if not (spec.program and (spec.secrets or spec.program.log_in)):
        raise UsageError(f"{spec.name} has no login that DEILE can start. `deile k8s setup` gives it your keys.")
    await cluster.require({right("create", "Secret"), right("patch", "Secret"), right("patch", "Deployment")})
    values = {"": ""} if dry_run else await _token(app, spec.secrets[0]) if spec.secrets else await _folder(app, spec)
    steps = await plan.applying(cluster, [inputs.secret(names.login(spec), values)], fresh=dry_run)
    await plan.carry_out(app, cluster, steps + [restarting(cluster, name)] * bool(steps and not spec.secrets), dry_run)


async def _token(app: App, variable: str) -> dict[str, str]:
    token = app.settings.variables("").get(variable, "")
    if not token and app.out.interactive:
        token = await app.out.ask(f"{variable}: ", hidden=True)
    if len(token.split()) != 1:
        raise UsageError(f"Nothing was changed. Set {variable} to the token, or paste it in one piece on a terminal.")
    return {variable: token.strip()}


async def _folder(app: App, spec: WorkerSpec) -> dict[str, str]:
    """A login for the cluster alone: two machines that renew one token log each other out."""
    assert spec.program
    if not app.out.interactive:
        raise UsageError("A login needs a terminal.")
    with scratch_folder() as folder, io.BytesIO() as packed:
        if code := await on_terminal(["sh", "-c", spec.program.log_in], env={**app.env, "PROFILE": str(folder)}):
            raise DeileError(f"The login ended with the status {code}. It needs the CLI here: {spec.program.install}")
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            archive.add(folder, ".", filter=lambda entry: entry if entry.isfile() or entry.isdir() else None)
        if packed.tell() > _LOGIN_BYTES:
            raise DeileError(f"The login has more than the {_LOGIN_BYTES:,} bytes that a Secret can carry.")
        return {names.LOGIN: base64.b64encode(packed.getvalue()).decode()}


async def _anew(app: App, cluster: Cluster, kind: str) -> None:
    """Only a new process sees a new plugin."""
    await command_result(app, "plugins", "install", "--", kind)
    argv = [*DEILE, "k8s", "worker", "install", "--yes", "--again", "-n", cluster.namespace, kind]
    if not (ran := await run(argv, cwd=app.folder, env=os.environ, timeout=600)).ok:
        raise DeileError(ran.text.strip().rpartition("error: ")[2])


COMMANDS = (worker,)
