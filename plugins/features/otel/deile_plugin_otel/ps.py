"""`deile ps`."""

from datetime import UTC, datetime
from typing import Any

import click
from rich.table import Table

from deile.api import App, format_usd, span_of, to_micros, with_app
from deile_plugin_otel.instance import living

_SILENT_S = 10
_HEADINGS = {"instance_id": "Process", "id": "Id", "up": "Up", "doing": "Doing", "cost": "Cost", "project": "In"}


@click.command()
@with_app
async def ps(app: App) -> None:
    """Show each agent, pipeline, worker's server and monitor that runs with this DEILE home."""
    rows, table = [*map(_row, living(app))], Table(*_HEADINGS.values(), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(str(row[field]) for field in _HEADINGS))
    app.out.result({"processes": rows}, table if rows else "No process of DEILE is running.")


def _row(state: dict[str, Any]) -> dict[str, object]:
    action, stats, silent_s = state["current_action"], state["stats"], _since(state["last_heartbeat_at"])
    doing = f"{action['detail'] or action['kind']}, {span_of(_since(action['started_at']))}" if action else "idle"
    return state | {
        "id": str(state["pid"]),
        "up": span_of(_since(state["started_at"])),
        "doing": f"silent for {span_of(silent_s)}" if silent_s > _SILENT_S else doing,
        "turns": stats["turns"],
        "cost": format_usd(to_micros(stats["cost_usd"])),
    }


def _since(stamp: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(stamp)).total_seconds()
