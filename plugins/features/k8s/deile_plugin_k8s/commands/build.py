"""`deile k8s render`, `dockerfile` and `build`, which need no cluster."""

import shlex
import shutil
from pathlib import Path

import click
import yaml

from deile.api import App, DeileError, UsageError, with_app
from deile.internal import temporary_directory
from deile_plugin_k8s.commands.options import dry_run_option
from deile_plugin_k8s.stack import image, manifests, names
from deile_support.processes import run_interactively


class _DumperWithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


@click.command()
@click.option("-n", "--namespace", help="Add this Namespace, and put everything in it.")
@with_app
async def render(app: App, namespace: str | None) -> None:
    """Print the manifests. They contain no secret and no repository: docs/kubernetes.md lists what to add."""
    objects = manifests.stack(app.active_project)
    if namespace is not None:
        for manifest in objects:
            manifest["metadata"]["namespace"] = names.validated(namespace, "a namespace")
        objects.insert(0, manifests.namespace(namespace))
    if app.out.json:
        app.out.result({"objects": objects})
    else:  # Not through `app.out`, whose redaction would mistake `secret: {name: ...}` for a secret.
        click.echo(yaml.dump_all(objects, Dumper=_DumperWithoutAliases, sort_keys=False), nl=False)


@click.command()
@with_app
async def dockerfile(app: App) -> None:
    """Print the Dockerfile, with a target for each installed worker."""
    text = image.dockerfile(app.catalog.workers.values())
    app.out.result({"text": text}, text.rstrip("\n"))


@click.command()
@click.argument("source", default=".", type=click.Path(path_type=Path, exists=True, file_okay=False))
@click.option("--push", is_flag=True, help="Push the images too.")
@click.option("--plugin", "plugins", multiple=True, help="Another plugin to include, as a pip requirement.")
@dry_run_option
@with_app
async def build(app: App, source: Path, push: bool, plugins: tuple[str, ...], dry_run: bool) -> None:
    """Build the images with docker or podman. SOURCE is a checkout of DEILE."""
    if not (source / "hookspecs.py").exists():
        raise UsageError(f"{source.resolve()} is not a checkout of DEILE. Give the path of one.")
    engines = [name for name in ("docker", "podman") if shutil.which(name)]
    if not engines and not dry_run:
        raise UsageError("Install docker or podman. `deile k8s dockerfile` prints the file for another builder.")
    engine = engines[0] if engines else "docker"
    specs = [None, *manifests.deployed_workers(app.active_project)]  # None stands for the base image.
    tags_by_target = {names.docker_target(spec): names.image(app.settings, spec) for spec in specs}
    tags = list(tags_by_target.values())
    with temporary_directory() as scratch:
        file = scratch / "Dockerfile"
        file.write_text(image.dockerfile(app.catalog.workers.values()), "utf-8")
        options = ["--file", str(file), "--build-arg", f"PLUGINS={' '.join(plugins)}", str(source.resolve())]
        commands = [
            [engine, "build", "--target", target, "--tag", tag, *options] for target, tag in tags_by_target.items()
        ]
        if push:
            commands += [[engine, "push", tag] for tag in tags]
        plan = [shlex.join(command) for command in commands]
        app.out.progress(*plan, data={"type": "plan", "plan": plan})
        if not dry_run:
            for command in commands:
                exit_code = await run_interactively(command, env=app.env)
                if exit_code:
                    raise DeileError(f"`{shlex.join(command[:4])}` exited with the status {exit_code}.")
    app.out.result({"images": tags, "changed": not dry_run}, *tags)


COMMANDS = (render, dockerfile, build)
