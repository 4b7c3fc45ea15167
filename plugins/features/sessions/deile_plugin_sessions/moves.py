"""Moving between sessions: `resume`, `rename`, `fork`, `rewind` and `clear`."""

import re

import click

from deile.api import App, Foreground, Sessions, UsageError, UserMessage, first_line, one_line, run_command, with_app
from deile_plugin_sessions.index import cards, find, here
from deile_plugin_sessions.records import Named

_OFFERED = 20
_PARTS = ("conversation", "files", "both")


@click.command()
@click.argument("words", nargs=-1, metavar="[ID | NAME]")
@with_app
async def resume(app: App, words: tuple[str, ...]) -> int:
    """Go back to a session. Without an argument, pick one of this project's."""
    if words:
        card = await find(app, " ".join(words))
    elif recent := [card for card in await cards(app) if here(app, card)][:_OFFERED]:
        card = recent[await app.out.choose("Session", [f"{c.summary.last:%m-%d %H:%M}  {c.title}" for c in recent])]
    else:
        raise UsageError("There are no sessions here yet. `deile sessions list --all` shows other projects'.")
    foreground = Foreground.of(app)
    await foreground.switch(card.id)
    default = next((spec.name for spec in app.catalog.commands.values() if spec.default), None)
    if default and not foreground.live and app.out.interactive and not app.out.json:
        return await run_command(app, default)
    _arrive(app, card.id, f"Resumed {card.title}.")
    return 0


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="NAME")
@with_app
async def rename(app: App, words: tuple[str, ...]) -> None:
    """Give this session a name, by which `resume` finds it."""
    session, name = await Foreground.of(app).required(), one_line(" ".join(words))
    await app.ledger.append(Named(name=name), session=session)
    app.out.result({"session_id": session, "name": name}, f"This session is now called {name}.")


@click.command()
@click.argument("words", nargs=-1, metavar="[NAME]")
@with_app
async def fork(app: App, words: tuple[str, ...]) -> None:
    """Go on in a copy of this session. The original stays as it is."""
    parent = await Foreground.of(app).required()
    session = await Sessions(app).fork(parent)
    if words:
        await app.ledger.append(Named(name=one_line(" ".join(words))), session=session)
    await Foreground.of(app).switch(session)
    _arrive(app, session, f"This is a copy of {parent}.")


@click.command()
@click.argument("words", nargs=-1, metavar="[NUMBER] [conversation | files | both]")
@click.option("--force", is_flag=True, help="Overwrite files that you have edited since.")
@with_app
async def rewind(app: App, words: tuple[str, ...], force: bool) -> None:
    """Go back to just before your message NUMBER, counted from 1: the conversation, the files, or both.

    The conversation goes on in a copy, and `undo --redo` brings the files back, so nothing is lost.
    """
    if not (given := re.fullmatch(rf"([1-9][0-9]{{0,8}})? ?({'|'.join(_PARTS)})?", " ".join(words).lower())):
        raise UsageError("Give the number of a message, what to rewind, or the two, as in `rewind 2 both`.")
    number, part = int(given[1] or 0), given[2]
    parent = await Foreground.of(app).required()
    asked = [
        stored
        for stored in await Sessions(app).transcript(parent)
        if isinstance(stored.message, UserMessage) and not stored.message.text.startswith("[From DEILE] ")
    ]
    if not asked or number > len(asked):
        raise UsageError(f"This session has {len(asked)} messages of yours.")
    if not number:
        number = await app.out.choose("Go back to before", [first_line(s.message.text, 70) for s in asked]) + 1
        part = part or _PARTS[await app.out.choose("Rewind", _PARTS)]
    point = asked[number - 1]
    if part in ("files", "both"):
        await run_command(app, "undo", "--since", point.at.isoformat(), *["--force"] * force)
    if part != "files":
        session = await Sessions(app).fork(parent, before=point)
        await Foreground.of(app).switch(session)
        _arrive(
            app, session, f'Back to before "{first_line(point.message.text, 40)}". Session {parent} keeps the rest.'
        )


@click.command()
@with_app
async def clear(app: App) -> None:
    """Start a new session. The one that you leave is kept."""
    foreground = Foreground.of(app)
    session = None if foreground.live else await Sessions(app).create(app.folder)
    await foreground.switch(session)
    app.out.result({"session_id": session}, "A new session starts here. Earlier ones are kept, for `resume`.")


def _arrive(app: App, session: str, text: str) -> None:
    how = [] if Foreground.of(app).live else [f"Go on with `deile --resume {session}`."]
    app.out.result({"session_id": session}, text, *how)
