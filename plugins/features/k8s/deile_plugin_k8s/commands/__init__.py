"""`deile k8s`."""

import click

from deile_plugin_k8s.commands import deploying, entering, looking, pod_entries, rendering, steering, workers


@click.group()
def k8s() -> None:
    """Run DEILE on Kubernetes. Each change shows its plan first."""


for _module in (rendering, deploying, looking, steering, workers, entering, pod_entries):
    for _command in _module.COMMANDS:
        k8s.add_command(_command)
