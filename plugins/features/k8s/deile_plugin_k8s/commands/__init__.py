"""`deile k8s`."""

import click

from deile_plugin_k8s.commands import build, deploy, entrypoints, scaling, status, tunnels, workers


@click.group()
def k8s() -> None:
    """Run DEILE on Kubernetes. Every command that changes the cluster shows its plan first."""


for _module in (build, deploy, status, scaling, workers, tunnels, entrypoints):
    for _command in _module.COMMANDS:
        k8s.add_command(_command)
