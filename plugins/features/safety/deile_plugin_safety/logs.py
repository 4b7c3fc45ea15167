"""`deile logs`."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, with_app
from deile.internal import Approval, Entry, ToolRun, one_line

_AuditRecord = Approval | ToolRun
_VIEWS: dict[str, Callable[[_AuditRecord], bool]] = {
    "recent": lambda record: True,
    "summary": lambda record: True,
    "tools": lambda record: isinstance(record, ToolRun),
    "errors": lambda record: isinstance(record, ToolRun) and not record.ok,
    "secrets": lambda record: isinstance(record, ToolRun) and record.redactions > 0,
    "permissions": lambda record: isinstance(record, Approval),
    "security": lambda record: isinstance(record, Approval) or record.redactions > 0,
}


@click.command()
@click.argument("view", default="recent", type=click.Choice(list(_VIEWS), case_sensitive=False))
@click.option("--session", default="", metavar="ID", help="Only this session; the start of its id will do.")
@click.option("--days", default=30, type=click.IntRange(1, 36_500), show_default=True, help="How far back to look.")
@click.option("--last", default=40, type=click.IntRange(min=0), show_default=True, help="Entries to show; 0 for all.")
@with_app
async def logs(app: App, view: str, session: str, days: int, last: int) -> None:
    """Show the audit trail: each tool call, and who allowed or refused it. Times are UTC."""
    since = datetime.now(UTC) - timedelta(days)
    recent: Sequence[Entry[_AuditRecord]] = await app.ledger.read(Approval, ToolRun, since=since)
    entries = [entry for entry in recent if (entry.session or "").startswith(session) and _VIEWS[view](entry.record)]
    table = Table(box=None, show_header=False, pad_edge=False)
    if view == "summary":
        counts = Counter((entry.record.tool, _outcome(entry.record)) for entry in entries)
        rows: list[dict[str, object]] = [
            {"tool": tool, "outcome": outcome, "count": count} for (tool, outcome), count in sorted(counts.items())
        ]
        for row in rows:
            table.add_row(*(one_line(str(value)) for value in row.values()))
    else:
        entries = entries[-last:]  # With 0, this keeps them all.
        rows = [
            {"at": entry.at, "session": entry.session, "kind": entry.record.kind, **entry.record.model_dump()}
            for entry in entries
        ]
        for entry in entries:
            record = entry.record
            detail = f"{record.tool} {record.caption}" + (f" ({record.why})" if isinstance(record, Approval) else "")
            table.add_row(
                Text(f"{entry.at:%m-%d %H:%M:%S}", "dim"),
                _outcome(record),
                Text(one_line(detail, 800), overflow="fold"),
            )
    app.out.result({"entries": rows}, table if rows else f"Nothing in the last {days} days.")


def _outcome(record: _AuditRecord) -> str:
    if isinstance(record, Approval):
        verdict = "refused" if record.answer == "no" else "allowed"
        return f"{verdict} unasked" if record.by == "nobody" else f"{verdict} by {record.by}"
    outcome = "ran" if record.ok else "failed"
    return f"{outcome}, redacted" if record.redactions else outcome
