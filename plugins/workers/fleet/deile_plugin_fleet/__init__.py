"""Runs coding CLIs as workers, meters their spending, and serves any worker over HTTP."""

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
    return [CapabilitySpec("logins", f"{__name__}.watcher:LoginWatcher", ("Watcher",))]


@hookimpl
def deile_commands() -> list[CommandSpec]:
    # The two names are easily confused, so both have every sub-command.
    target = f"{__name__}.commands:workers"
    words = {"": ("list",)}
    return [
        CommandSpec(
            "workers",
            target,
            "List the workers, log in to one, or serve one.",
            words=words,
            panes=(_PANE,),
            section="operations",
            position=4,
        ),
        CommandSpec("worker", target, "The same as `workers`.", words=words),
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
