"""DEILE on Kubernetes: its manifests, the commands that apply them, and what the pods do there."""

from __future__ import annotations

from typing import TYPE_CHECKING

from deile.hookspecs import Action, CapabilitySpec, CommandSpec, Pane, Setting, Tables, WorkerSpec, hookimpl
from deile_plugin_k8s import config

if TYPE_CHECKING:
    from deile.api import Settings

DEILE_API = 1

_TABLES = """
CREATE TABLE k8s_places (
    folder TEXT NOT NULL, worker TEXT NOT NULL, server TEXT NOT NULL, open INTEGER NOT NULL, at REAL NOT NULL,
    PRIMARY KEY (folder, worker)
) WITHOUT ROWID;
"""
_WORDS: dict[str, tuple[str, ...] | str] = {
    "": ("status",),
    "create-namespace": ("setup",),
    "claude-login": ("worker", "login", "claude"),
    "claude-renew": ("worker", "login", "claude"),
    "test": ("status", "--check"),
}
_PANES = (
    Pane(
        "k",
        "Cluster",
        ("k8s", "status"),
        columns={"name": "Deployment", "ready": "Ready", "replicas": "Wanted", "note": ""},
        actions=(
            Action("s", "scale", ("k8s", "scale", "--yes", "--", "{name}", "{}"), ask="The fewest pods of {name}"),
            Action("i", "install", ("k8s", "worker", "install", "--yes", "--", "{}"), ask="Which worker?"),
        ),
        every_s=5,
        here=True,
    ),
    Pane(
        "k",
        "Pods",
        ("pods",),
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
        CommandSpec("k8s", f"{__name__}.commands:k8s", "Run DEILE on Kubernetes.", words=_WORDS, panes=_PANES),
        CommandSpec("pods", f"{__name__}.commands.looking:pods", "Show DEILE's pods."),
    ]


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [
        CapabilitySpec("scaler", f"{__name__}.inside.duties:Scaler", ("Companion",)),
        CapabilitySpec("cluster", f"{__name__}.inside.duties:ClusterHealth", ("Watcher",)),
    ]


@hookimpl
def deile_resolve_worker(spec: WorkerSpec, settings: Settings) -> str | None:
    """For every worker, so that none can ever run in the pod that holds the forge's token."""
    return f"{__name__}.inside.worker:PodWorker" if settings[config.ROLE] == "pipeline" else None
