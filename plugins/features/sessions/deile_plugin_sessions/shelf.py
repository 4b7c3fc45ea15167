"""`deile sessions`."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

import click
from rich.table import Table
from rich.text import Text

from deile.api import App, LeaseHeld, Sessions, one_line, with_app
from deile_plugin_sessions.index import Card, cards, find, here
from deile_plugin_sessions.records import Held

_everywhere = click.option("--all", "everywhere", is_flag=True, help="Those of other projects too.")


@click.group()
def sessions() -> None:
    """List, search and prune sessions. Times are UTC."""


@sessions.command("list")
@_everywhere
@with_app
async def list_sessions(app: App, everywhere: bool) -> None:
    """Show this project's sessions, latest first."""
    _show(app, [card for card in await cards(app) if everywhere or here(app, card)], "No sessions here yet.")


@sessions.command()
@click.argument("words", nargs=-1, required=True)
@_everywhere
@with_app
async def search(app: App, words: tuple[str, ...], everywhere: bool) -> None:
    """Find the sessions in whose name or messages this text appears, in any letter case."""
    wanted, found, excerpts = " ".join(words).casefold(), [], {}
    for card in [card for card in await cards(app) if everywhere or here(app, card)]:
        texts = [card.name, *(stored.message.text for stored in await Sessions(app).transcript(card.id))]
        if text := next((text for text in texts if wanted in text.casefold()), None):
            found.append(card)
            excerpts[card.id] = one_line(text[max(0, text.casefold().index(wanted) - 20) :], 70)
    _show(app, found, "No session holds that.", excerpts)


@sessions.command()
@click.option("--older-than", "days", required=True, type=click.IntRange(0, 36_500), metavar="DAYS")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@with_app
async def prune(app: App, days: int, dry_run: bool) -> None:
    """Delete the messages of every session, in any project, that has lain idle so long.

    Costs and the audit trail stay. Sessions that are held or open are left alone.
    """
    limit = datetime.now(UTC) - timedelta(days)
    old = [card for card in await cards(app, workers=True) if card.summary.last < limit and not card.held]
    if not dry_run:
        for card in list(old):
            try:
                await Sessions(app).erase(card.id)
            except LeaseHeld:
                old.remove(card)
        await app.store.query("PRAGMA wal_checkpoint(TRUNCATE)")  # The log holds copies of what was deleted.
    text = f"{'Would delete' if dry_run else 'Deleted'} the messages of {len(old)} sessions."
    _show(app, old, "No session is that old.", text=text)
    app.out.progress(text)


@sessions.command()
@click.argument("session")
@click.option("--release", is_flag=True, help="Lift the hold.")
@with_app
async def hold(app: App, session: str, release: bool) -> None:
    """Keep a session from being pruned."""
    card = await find(app, session)
    await app.ledger.append(Held(held=not release), session=card.id)
    app.out.result({"session_id": card.id, "held": not release}, f"{card.id} is {'not ' * release}held.")


def _show(
    app: App, found: Sequence[Card], nothing: str, excerpts: Mapping[str, str] | None = None, **more: str
) -> None:
    table = Table(box=None, show_header=False, pad_edge=False)
    for _ in range(2):
        table.add_column(no_wrap=True)
    for card in found:
        title = Text.assemble(card.title, (" (held)" * card.held, "dim"))
        if excerpts:
            title.append(f"\n{excerpts[card.id]}", "dim")
        table.add_row(Text(card.id, "cyan"), Text(f"{card.summary.last:%Y-%m-%d %H:%M}", "dim"), title)
    app.out.result({"sessions": [card.as_data() for card in found], **more}, table if found else nothing)
