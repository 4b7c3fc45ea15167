"""The fleet runs coding CLIs, meters them, and serves any worker over HTTP."""

from __future__ import annotations

from typing import TYPE_CHECKING

from deile.hookspecs import Action, CapabilitySpec, CommandSpec, Pane, Setting, Tables, ToolSpec, WorkerSpec, hookimpl
from deile_plugin_fleet import config

if TYPE_CHECKING:
    from deile.api import Settings

DEILE_API = 1

_TABLES = """
CREATE TABLE fleet_rests (
    worker TEXT NOT NULL,
    account TEXT NOT NULL,
    failure TEXT NOT NULL,
    reason TEXT NOT NULL,
    until REAL NOT NULL,
    PRIMARY KEY (worker, account)
) WITHOUT ROWID;
CREATE TABLE fleet_tickets (task TEXT PRIMARY KEY, data TEXT NOT NULL) WITHOUT ROWID;
"""
_PANE = Pane(
    "1",
    "Workers",
    ("workers", "list"),
    rows="workers",
    columns={"name": "Worker", "runs": "Version", "login": "Login", "stages": "Stages", "notes": ""},
    actions=(
        Action("l", "log in", ("workers", "login", "--", "{name}"), terminal=True),
        Action("w", "wake", ("workers", "wake", "--", "{name}")),
    ),
    every_s=60,
)


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("logins", f"{__name__}.watcher:Logins", ("Watcher",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            "workers",
            f"{__name__}.commands:workers",
            "Show each worker, and what it is set up to do.",
            words={"": ("list",)},
            panes=(_PANE,),
        ),
        CommandSpec("worker", f"{__name__}.commands:worker", "Serve one worker over HTTP."),
    ]


@hookimpl
def deile_tools() -> list[ToolSpec]:
    return [
        ToolSpec(
            "dispatch_deile_task",
            f"{__name__}.tool:Dispatch",
            risk="execute",
            for_workers=False,
            summary="a task for the remote worker",
        )
    ]


@hookimpl
def deile_settings() -> list[Setting[object]]:
    return config.ALL


@hookimpl
def deile_tables() -> list[Tables]:
    return [Tables("fleet", (_TABLES,))]


@hookimpl(trylast=True)
def deile_resolve_worker(spec: WorkerSpec, settings: Settings) -> str | None:
    if config.endpoint(settings, spec):
        return f"{__name__}.remote.client:RemoteWorker"
    return f"{__name__}.cli.worker:CliWorker" if spec.program else None
