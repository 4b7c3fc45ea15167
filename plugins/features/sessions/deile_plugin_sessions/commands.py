"""`deile sessions`."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, with_app
from deile.internal import LeaseHeld, one_line
from deile_plugin_sessions.lookup import SessionInfo, all_sessions, find_session, project_sessions
from deile_plugin_sessions.records import SessionHeld
from deile_support.capabilities import Snapshots
from deile_support.sessions import Sessions

_all_option = click.option("--all", "all_projects", is_flag=True, help="Include other projects' sessions.")


@click.group()
def sessions() -> None:
    """List, search and prune sessions. Times are UTC."""


@sessions.command("list")
@_all_option
@with_app
async def list_sessions(app: App, all_projects: bool) -> None:
    """Show this project's sessions, latest first."""
    listed = await all_sessions(app.runtime) if all_projects else await project_sessions(app.active_project)
    app.out.result(_as_data(listed), _table(listed) if listed else "There are no sessions yet.")


@sessions.command()
@click.argument("words", nargs=-1, required=True)
@_all_option
@with_app
async def search(app: App, words: tuple[str, ...], all_projects: bool) -> None:
    """Find the sessions whose name or messages contain this text, in any letter case."""
    wanted = " ".join(words).casefold()
    candidates = await all_sessions(app.runtime) if all_projects else await project_sessions(app.active_project)
    excerpts = {}
    for session in candidates:
        transcript = await Sessions(app.runtime).transcript(session.id)
        for text in (session.name, *(stored.message.text for stored in transcript)):
            position = text.casefold().find(wanted)
            if text and position >= 0:
                excerpts[session.id] = one_line(text[max(0, position - 20) :], 70)
                break
    matches = [session for session in candidates if session.id in excerpts]
    app.out.result(_as_data(matches), _table(matches, excerpts) if matches else "No session contains that text.")


@sessions.command()
@click.option(
    "--older-than",
    "days",
    required=True,
    type=click.IntRange(0, 36_500),
    metavar="DAYS",
    help="How many days a session must have been idle.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be deleted, without deleting it.")
@with_app
async def prune(app: App, days: int, dry_run: bool) -> None:
    """Delete the messages and undo's checkpoints of idle sessions, in all projects.

    Costs and the audit trail are kept. Sessions that are held or open are skipped.
    """
    cutoff = datetime.now(UTC) - timedelta(days=days)
    pruned = []
    for session in await all_sessions(app.runtime, include_workers=True):
        if session.held or session.summary.last >= cutoff:
            continue
        if not dry_run:
            try:
                await Sessions(app.runtime).erase(session.id)
            except LeaseHeld:
                continue  # Another process has the session open.
        pruned.append(session)
    if not dry_run:
        await app.store.query("PRAGMA wal_checkpoint(TRUNCATE)")  # The write-ahead log still has the deleted text.
        for snapshots in app.capabilities(Snapshots):
            await snapshots.prune({session.id for session in pruned})
    verb = "Would delete" if dry_run else "Deleted"
    text = f"{verb} the messages and checkpoints of {len(pruned)} sessions."
    app.out.result({**_as_data(pruned), "text": text}, _table(pruned) if pruned else "No session is that old.")
    app.out.progress(text)


@sessions.command()
@click.argument("name", metavar="SESSION")
@click.option("--release", is_flag=True, help="Let the session be pruned again.")
@with_app
async def hold(app: App, name: str, release: bool) -> None:
    """Protect a session from pruning."""
    session = await find_session(app.runtime, name)
    await app.ledger.append(SessionHeld(held=not release), session=session.id)
    text = f"Session {session.id} is no longer held." if release else f"Session {session.id} is held."
    app.out.result({"session_id": session.id, "held": not release}, text)


def _as_data(listed: Sequence[SessionInfo]) -> dict[str, object]:
    return {"sessions": [session.as_data() for session in listed]}


def _table(listed: Sequence[SessionInfo], excerpts: Mapping[str, str] | None = None) -> Table:
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column("Id", no_wrap=True)
    table.add_column("Last used", no_wrap=True)
    table.add_column("Title")
    for session in listed:
        title = Text(session.title)
        if session.held:
            title.append(" (held)", "dim")
        if excerpts:
            title.append(f"\n{excerpts[session.id]}", "dim")
        table.add_row(Text(session.id, "cyan"), Text(f"{session.summary.last:%Y-%m-%d %H:%M}", "dim"), title)
    return table
