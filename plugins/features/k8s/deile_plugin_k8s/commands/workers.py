"""`deile k8s worker`."""

import base64
import io
import os
import tarfile
from functools import partial

import click

from deile.api import App, DeileError, Settings, UsageError, run
from deile.hookspecs import Program
from deile.internal import Output, Project, install_plugin, silenced, temporary_directory
from deile_plugin_k8s import config, credentials, plan
from deile_plugin_k8s.cluster import Cluster, Permission
from deile_plugin_k8s.commands.deploy import UNINSTALLED_WORKERS, plan_update
from deile_plugin_k8s.commands.options import DEILE_ARGV, plan_options, require_deployments, with_cluster
from deile_plugin_k8s.commands.scaling import restart_step
from deile_plugin_k8s.stack import manifests, names
from deile_support.processes import run_interactively

_MAX_LOGIN_BYTES = 500_000


@click.group()
def worker() -> None:
    """Add a worker to the cluster, log it in, or remove it."""


@worker.command()
@click.argument("kind")
@click.option("--again", "plugin_was_installed", is_flag=True, hidden=True)
@plan_options
@with_cluster
async def install(app: App, cluster: Cluster, kind: str, plugin_was_installed: bool, dry_run: bool) -> None:
    """Create a worker's Deployment. If the worker is an optional plugin, it is first installed on this machine."""
    deployments = await require_deployments(cluster)
    kind = names.validated(kind.strip().lower(), "a worker")
    is_known = any(kind in (spec.name, *spec.aliases) for spec in app.catalog.workers.values())
    if not is_known and not plugin_was_installed:
        text = f"install the plugin {kind} on this machine, then create its objects"
        step = plan.Step(text, frozenset(), partial(_install_plugin_and_retry, app, cluster.namespace, kind))
        await plan.execute(app, cluster, [step], dry_run, "Build its image with `deile k8s build --push`.")
        return
    spec = app.catalog.worker(kind)
    if spec not in manifests.deployed_workers(app.active_project):
        raise UsageError(f"{config.PROFILE.key} excludes {spec.name}. Set it to full.")
    # Plan as if this worker were not wanted. Any step in that plan is an unrelated change.
    not_yet_deployed = [] if names.deployment(spec) in deployments else [spec.name]
    unrelated_steps = await plan_update(app, cluster, uninstall=not_yet_deployed)
    if any(UNINSTALLED_WORKERS not in step.text for step in unrelated_steps):
        raise UsageError("The cluster also differs from this machine's stack in other ways. Run `deile k8s up` first.")
    steps = await plan_update(app, cluster, install=[spec.name])
    await plan.execute(app, cluster, steps, dry_run, f"The worker needs the image {names.image(app.settings, spec)}.")


@worker.command()
@click.argument("kind")
@plan_options
@with_cluster
async def uninstall(app: App, cluster: Cluster, kind: str, dry_run: bool) -> None:
    """Remove a worker, with its volume and its login. `up` does not bring it back."""
    deployments = await require_deployments(cluster)
    name = names.resolve_deployment(kind, deployments)
    coding_clis = {
        names.deployment(spec): spec for spec in manifests.deployed_workers(app.active_project) if spec.program
    }
    if name not in coding_clis:
        raise UsageError(f"{name} is not a coding CLI whose plugin is installed on this machine.")
    if deployments[name]["spec"]["replicas"]:
        raise UsageError(f"{name} has pods. Route its stages elsewhere, and wait until `deile k8s status` shows none.")
    spec = coding_clis[name]
    volume = await cluster.get("PersistentVolumeClaim", name)
    login_secret = await cluster.get("Secret", names.login_secret(spec))
    steps = await plan_update(app, cluster, uninstall=[spec.name])
    steps += [plan.delete_step(cluster, live) for live in (volume, login_secret) if live]
    await plan.execute(app, cluster, steps, dry_run)


@worker.command()
@click.argument("kind")
@plan_options
@with_cluster
async def login(app: App, cluster: Cluster, kind: str, dry_run: bool) -> None:
    """Give a worker your subscription: a token such as that of `claude setup-token`, or a new login made here."""
    spec = app.catalog.worker(kind)
    name = names.resolve_deployment(names.deployment(spec), await require_deployments(cluster))
    if not spec.program or not (spec.secrets or spec.program.log_in):
        raise UsageError(f"{spec.name} has no login that DEILE can start. `deile k8s setup` gives it your keys.")
    needed = [("create", "Secret"), ("patch", "Secret"), ("patch", "Deployment")]
    await cluster.require({Permission.on_kind(verb, object_kind) for verb, object_kind in needed})
    if dry_run:
        values = {}
    elif spec.secrets:
        values = await _read_token(app.settings, app.out, spec.secrets[0])
    else:
        values = await _log_in_and_archive(app.active_project, app.out, spec.program)
    secret = credentials.new_secret(names.login_secret(spec), values)
    steps = await plan.apply_steps(cluster, [secret], assume_missing=dry_run)
    if steps and not spec.secrets:  # A pod unpacks a login directory only when it starts.
        steps.append(restart_step(cluster, name))
    await plan.execute(app, cluster, steps, dry_run)


async def _read_token(settings: Settings, out: Output, variable: str) -> dict[str, str]:
    token = settings.variables("").get(variable, "")
    if not token and out.interactive:
        token = await out.ask(f"{variable}: ", hidden=True)
    if len(token.split()) != 1:
        raise UsageError(f"Nothing was changed. Set {variable} to the token, or paste it in one piece on a terminal.")
    return {variable: token.strip()}


async def _log_in_and_archive(project: Project, out: Output, program: Program) -> dict[str, str]:
    """Run the CLI's login in a new directory, and return that directory as the values of a Secret.

    The cluster needs its own login: two machines that refresh the same token log each other out.
    """
    if not out.interactive:
        raise UsageError("Nothing was changed. A login needs a terminal. Run the command again from a terminal.")
    with temporary_directory() as directory, io.BytesIO() as buffer:
        env = {**project.env, "PROFILE": str(directory)}
        exit_code = await run_interactively(["sh", "-c", program.log_in], env=env)
        if exit_code:
            raise DeileError(
                f"The login exited with the status {exit_code}. It needs the CLI on this machine: {program.install}"
            )
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            archive.add(directory, ".", filter=lambda entry: entry if entry.isfile() or entry.isdir() else None)
        if buffer.tell() > _MAX_LOGIN_BYTES:
            raise DeileError(
                f"Nothing was changed. The login's files are larger than the {_MAX_LOGIN_BYTES:,} bytes that fit in a "
                "Secret. Give the worker an API key instead, with `deile k8s setup`."
            )
        return {names.LOGIN_ARCHIVE_VARIABLE: base64.b64encode(buffer.getvalue()).decode()}


async def _install_plugin_and_retry(app: App, namespace: str, kind: str) -> None:
    """Install a worker's plugin, then repeat the command in a new process, because this one cannot see the plugin."""
    await install_plugin(app.active_project, silenced(app).out, kind)
    argv = [*DEILE_ARGV, "k8s", "worker", "install", "--yes", "--again", "-n", namespace, kind]
    result = await run(argv, cwd=app.folder, env=os.environ, timeout=600)
    if not result.ok:
        raise DeileError(result.text.strip().rpartition("error: ")[2])


COMMANDS = (worker,)
