"""`deile inbox`."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import click

from deile.api import App, UsageError, with_app
from deile_plugin_inbox import digest, queue


@click.group()
def inbox() -> None:
    """See and answer questions, merges that wait for a yes, and blocked items. None is ever answered for you."""


@inbox.command("list")
@with_app
async def list_asks(app: App) -> None:
    """Show what waits, and what was decided without you in the last day."""
    asks, decisions = list(await queue.waiting(app)), await queue.decided(app, datetime.now(UTC) - timedelta(days=1))
    how = f"Answer with an option, its number or your own words: deile inbox answer {asks[0].id} ANSWER" if asks else ""
    told, none = queue.decisions_as_text(decisions), "" if asks else "Nothing waits for you."
    data = {
        "asks": [*map(queue.as_data, asks)],
        "decisions": [*map(asdict, decisions)],
        "text": f"{none}\n{told}".strip(),
    }
    app.out.result(data, "\n\n".join(filter(None, [*(queue.as_text(ask, 400) for ask in asks), how, none, told])))


@inbox.command()
@click.argument("name", metavar="ID")
@with_app
async def show(app: App, name: str) -> None:
    """Show one in full."""
    ask, _ = await queue.find(app, name)
    app.out.result({"ask": queue.as_data(ask), "text": queue.as_text(ask)}, queue.as_text(ask))


@inbox.command(context_settings={"ignore_unknown_options": True})
@click.argument("name", metavar="ID")
@click.argument("words", nargs=-1, metavar="ANSWER")
@with_app
async def answer(app: App, name: str, words: tuple[str, ...]) -> None:
    """Answer with an option or its number. `reject` and `retry` may be followed by a reason or a hint."""
    app.out.result({"text": (text := await queue.answer(app, name, " ".join(words)))}, text)


@inbox.command("digest")
@with_app
async def send_digest(app: App) -> None:
    """Send the digest if one is due. The daemon does that by itself."""
    if not digest.has_notifier(app):
        raise UsageError("No notifier is set up. See `deile notify`.")
    sent = await digest.send_if_due(app)
    app.out.result({"sent": sent}, f"Questions sent: {sent}." if sent else "No digest is due.")
