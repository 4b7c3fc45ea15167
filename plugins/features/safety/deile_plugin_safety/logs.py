"""`deile logs`."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, with_app
from deile.internal import Approval, Entry, ToolRun, one_line

_Fact = Approval | ToolRun
_VIEWS: dict[str, Callable[[_Fact], bool]] = {
    "recent": lambda fact: True,
    "summary": lambda fact: True,
    "tools": lambda fact: isinstance(fact, ToolRun),
    "errors": lambda fact: isinstance(fact, ToolRun) and not fact.ok,
    "secrets": lambda fact: isinstance(fact, ToolRun) and fact.redactions > 0,
    "permissions": lambda fact: isinstance(fact, Approval),
    "security": lambda fact: isinstance(fact, Approval) or fact.redactions > 0,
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
    read: Sequence[Entry[_Fact]] = await app.ledger.read(Approval, ToolRun, since=since)
    entries = [entry for entry in read if (entry.session or "").startswith(session) and _VIEWS[view](entry.record)]
    table = Table(box=None, show_header=False, pad_edge=False)
    if view == "summary":
        counts = Counter((entry.record.tool, _outcome(entry.record)) for entry in entries)
        rows: list[dict[str, object]] = [
            {"tool": tool, "outcome": outcome, "count": count} for (tool, outcome), count in sorted(counts.items())
        ]
        for row in rows:
            table.add_row(*(one_line(str(value)) for value in row.values()))
    else:
        entries = entries[-last:]
        rows = [{"at": e.at, "session": e.session, "kind": e.record.kind, **e.record.model_dump()} for e in entries]
        for entry in entries:
            fact = entry.record
            detail = f"{fact.tool} {fact.caption}" + (f" ({fact.why})" if isinstance(fact, Approval) else "")
            table.add_row(
                Text(f"{entry.at:%m-%d %H:%M:%S}", "dim"), _outcome(fact), Text(one_line(detail, 800), overflow="fold")
            )
    app.out.result({"entries": rows}, table if rows else f"Nothing in the last {days} days.")


def _outcome(fact: _Fact) -> str:
    if isinstance(fact, Approval):
        return f"{'refused' if fact.answer == 'no' else 'allowed'} by {fact.by}".replace("by nobody", "unasked")
    return ("ran" if fact.ok else "failed") + (", redacted" if fact.redactions else "")
