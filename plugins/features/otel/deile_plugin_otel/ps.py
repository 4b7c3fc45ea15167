"""`deile ps`."""

from datetime import UTC, datetime
from typing import Any

import click
from rich.table import Table

from deile.api import App, with_app
from deile.internal import format_usd, to_micros
from deile_plugin_otel.processes import running_processes
from deile_support.text import format_duration

_UNRESPONSIVE_AFTER_S = 10
_HEADINGS = {"instance_id": "Process", "id": "Id", "up": "Up", "doing": "Doing", "cost": "Cost", "project": "In"}


@click.command()
@with_app
async def ps(app: App) -> None:
    """List the agents, pipelines, worker servers and monitors that are running with this DEILE_HOME.

    To see which issues the pipeline is working on, use `deile tasks`.
    """
    rows = [_row(state) for state in running_processes(app.active_project)]
    table = Table(*_HEADINGS.values(), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(str(row[field]) for field in _HEADINGS))
    app.out.result({"processes": rows}, table if rows else "No DEILE process is running.")


def _row(state: dict[str, Any]) -> dict[str, object]:
    return state | {
        "id": str(state["pid"]),
        "up": format_duration(_seconds_since(state["started_at"])),
        "doing": _describe_activity(state),
        "turns": state["stats"]["turns"],
        "cost": format_usd(to_micros(state["stats"]["cost_usd"])),
    }


def _describe_activity(state: dict[str, Any]) -> str:
    heartbeat_age_s = _seconds_since(state["last_heartbeat_at"])
    if heartbeat_age_s > _UNRESPONSIVE_AFTER_S:
        return f"no heartbeat for {format_duration(heartbeat_age_s)}"
    action = state["current_action"]
    if not action:
        return "idle"
    return f"{action['detail'] or action['kind']}, {format_duration(_seconds_since(action['started_at']))}"


def _seconds_since(timestamp: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
