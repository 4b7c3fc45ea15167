"""DEILE on Kubernetes: the manifests (`stack`), the commands that apply them, and the code that runs in pods."""

from __future__ import annotations

from typing import TYPE_CHECKING

from deile.hookspecs import Action, CapabilitySpec, CommandSpec, Pane, Setting, Tables, WorkerSpec, hookimpl
from deile_plugin_k8s import config

if TYPE_CHECKING:
    from deile.api import Settings

DEILE_API = 1

# For each work directory and worker: the server that last had its task, and whether that task may still be running.
_TABLES = """
CREATE TABLE k8s_places (
    folder TEXT NOT NULL, worker TEXT NOT NULL, server TEXT NOT NULL, open INTEGER NOT NULL, at REAL NOT NULL,
    PRIMARY KEY (folder, worker)
) WITHOUT ROWID;
"""
_ALIASES: dict[str, tuple[str, ...]] = {
    "": ("status",),
    "create-namespace": ("setup",),
    "claude-login": ("worker", "login", "claude"),
    "claude-renew": ("worker", "login", "claude"),
    "test": ("status", "--check"),
}
_PANES = (
    Pane(
        screen="k",
        title="Cluster",
        words=("k8s", "status"),
        columns={"name": "Deployment", "ready": "Ready", "replicas": "Wanted", "note": ""},
        actions=(
            Action(
                key="s",
                label="scale",
                words=("k8s", "scale", "--yes", "--", "{name}", "{}"),
                ask="The minimum number of pods of {name}",
            ),
            Action(
                key="i", label="install", words=("k8s", "worker", "install", "--yes", "--", "{}"), ask="Which worker?"
            ),
        ),
        every_s=5,
        here=True,
    ),
    Pane(
        screen="k",
        title="Pods",
        words=("pods",),
        columns={"name": "Pod", "state": "State", "restarts": "Restarts", "age": "Age"},
        every_s=5,
        here=True,
    ),
)


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return config.ALL


@hookimpl
def deile_tables() -> list[Tables]:
    return [Tables("k8s", (_TABLES,))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            "k8s",
            f"{__name__}.commands:k8s",
            "Run DEILE on Kubernetes.",
            words=_ALIASES,
            panes=_PANES,
            section="operations",
            position=5,
        ),
        CommandSpec("pods", f"{__name__}.commands.status:pods", "List DEILE's pods on Kubernetes."),
    ]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [
        CapabilitySpec("scaler", f"{__name__}.in_pod.capabilities:Scaler", ("Companion",)),
        CapabilitySpec("cluster", f"{__name__}.in_pod.capabilities:ClusterHealth", ("Watcher",)),
    ]


@hookimpl
def deile_resolve_worker(spec: WorkerSpec, settings: Settings) -> str | None:
    """In the pipeline's pod, which has the forge's token, every worker is replaced by one that runs in another pod."""
    return f"{__name__}.in_pod.worker:PodWorker" if settings[config.ROLE] == "pipeline" else None
