"""What needs no cluster: the manifests, the Dockerfile and the images."""

import shlex
import shutil
from pathlib import Path

import click
import yaml

from deile.api import App, DeileError, UsageError, on_terminal, scratch_folder, with_app
from deile_plugin_k8s.commands.options import dry_run_option
from deile_plugin_k8s.stack import image, names, whole


class _Plain(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


@click.command()
@click.option("-n", "--namespace", help="Add this Namespace, and put everything in it.")
@with_app
async def render(app: App, namespace: str | None) -> None:
    """Print the manifests. They hold no secret and no repository: see docs/kubernetes.md for what goes beside them."""
    objects = whole.stack(app)
    if namespace is not None:
        for one in objects:
            one["metadata"]["namespace"] = names.checked(namespace, "a namespace")
        objects.insert(0, whole.namespace(namespace))
    if app.out.json:
        app.out.result({"objects": objects})
    else:  # Not through the console, whose redaction would take `secret: {name: ...}` for one.
        click.echo(yaml.dump_all(objects, Dumper=_Plain, sort_keys=False), nl=False)


@click.command()
@with_app
async def dockerfile(app: App) -> None:
    """Print the Dockerfile, with a target for each installed worker."""
    app.out.result({"text": (text := image.dockerfile(app.catalog.workers.values()))}, text.rstrip("\n"))


@click.command()
@click.argument("source", default=".", type=click.Path(path_type=Path, exists=True, file_okay=False))
@click.option("--push", is_flag=True, help="Push the images too.")
@click.option("--plugin", "plugins", multiple=True, help="A requirement for pip that names another plugin to include.")
@dry_run_option
@with_app
async def build(app: App, source: Path, push: bool, plugins: tuple[str, ...], dry_run: bool) -> None:
    """Build the images with docker or podman. SOURCE is a checkout of DEILE."""
    if not (source / "hookspecs.py").exists():
        raise UsageError(f"{source.resolve()} is not a checkout of DEILE. Name one.")
    engine = next(filter(shutil.which, ("docker", "podman")), None)
    if not (engine or dry_run):
        raise UsageError("Install docker or podman. `deile k8s dockerfile` prints the file for another builder.")
    images = {names.target(spec): names.image(app.settings, spec) for spec in (None, *whole.workers_of(app))}
    with scratch_folder() as scratch:
        (file := scratch / "Dockerfile").write_text(image.dockerfile(app.catalog.workers.values()), "utf-8")
        options = ["--file", str(file), "--build-arg", f"PLUGINS={' '.join(plugins)}", str(source.resolve())]
        steps = [["build", "--target", target, "--tag", tag, *options] for target, tag in images.items()]
        steps = [[engine or "docker", *step] for step in steps + [["push", tag] for tag in images.values()] * push]
        app.out.progress(*map(shlex.join, steps), data={"type": "plan", "plan": [*map(shlex.join, steps)]})
        for step in [] if dry_run else steps:
            if code := await on_terminal(step, env=app.env):
                raise DeileError(f"`{shlex.join(step[:4])}` ended with the status {code}.")
    app.out.result({"images": list(images.values()), "changed": not dry_run}, *images.values())


COMMANDS = (render, dockerfile, build)
