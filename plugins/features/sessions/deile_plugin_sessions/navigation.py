"""The commands that switch or name the current session: `resume`, `rename`, `fork`, `rewind` and `clear`."""

import re

import click

from deile.api import App, Foreground, UsageError, run_command, with_app
from deile.internal import Output, Project, Runtime, first_line, one_line
from deile_plugin_sessions.lookup import SessionInfo, find_session, project_sessions
from deile_plugin_sessions.records import SessionNamed
from deile_support.capabilities import Snapshots
from deile_support.sessions import Sessions

_MAX_CHOICES = 20
_REWIND_TARGETS = ("conversation", "files", "both")
_REWIND_ARGUMENTS = re.compile(r"(?P<number>[1-9][0-9]{0,8})? ?(?P<target>conversation|files|both)?")


@click.command()
@click.argument("words", nargs=-1, metavar="[ID | NAME]")
@with_app
async def resume(app: App, words: tuple[str, ...]) -> int:
    """Resume a session. Without an argument, pick one of this project's.

    To resume spending after `deile pause`, use `deile unpause`.
    """
    if app.pause.on:
        app.out.warn("Spending is paused, and `resume` only reopens a session. To end the pause, run `deile unpause`.")
    if words:
        session = await _find_to_resume(app.runtime, " ".join(words))
    else:
        session = await _pick_session(app.active_project, app.out)
    foreground = Foreground.of(app)
    await foreground.switch(session.id)
    repl_command = next((spec.name for spec in app.catalog.commands.values() if spec.default), None)
    if repl_command and not foreground.live and app.out.interactive and not app.out.json:
        return await run_command(app, repl_command)
    _report_switch(app, session.id, f"Resumed {session.title}.")
    return 0


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="NAME")
@with_app
async def rename(app: App, words: tuple[str, ...]) -> None:
    """Give this session a name, which `resume` accepts."""
    session_id = await Foreground.of(app).required()
    name = one_line(" ".join(words))
    await app.ledger.append(SessionNamed(name=name), session=session_id)
    app.out.result({"session_id": session_id, "name": name}, f"This session is now called {name}.")


@click.command()
@click.argument("words", nargs=-1, metavar="[NAME]")
@with_app
async def fork(app: App, words: tuple[str, ...]) -> None:
    """Continue in a copy of this session. The original is unchanged."""
    parent_id = await Foreground.of(app).required()
    session_id = await Sessions(app.runtime).fork(parent_id)
    if words:
        await app.ledger.append(SessionNamed(name=one_line(" ".join(words))), session=session_id)
    await Foreground.of(app).switch(session_id)
    _report_switch(app, session_id, f"This session is a copy of {parent_id}.")


@click.command()
@click.argument("words", nargs=-1, metavar="[NUMBER] [conversation | files | both]")
@click.option("--force", is_flag=True, help="Overwrite files that you have edited since.")
@with_app
async def rewind(app: App, words: tuple[str, ...], force: bool) -> None:
    """Go back to just before your message NUMBER, counted from 1: the conversation, the files, or both.

    Nothing is lost: the conversation continues in a copy, and `undo --redo` brings the files back.
    """
    arguments = _REWIND_ARGUMENTS.fullmatch(" ".join(words).lower())
    if not arguments:
        raise UsageError("Give the number of a message, what to rewind, or both, as in `rewind 2 files`.")
    number = int(arguments["number"]) if arguments["number"] else None
    target = arguments["target"]
    parent_id = await Foreground.of(app).required()
    user_messages = [stored for stored in await Sessions(app.runtime).transcript(parent_id) if stored.is_from_user]
    if not user_messages or (number and number > len(user_messages)):
        raise UsageError(f"Nothing was rewound. This session has {len(user_messages)} messages of yours.")
    if number:
        rewind_point = user_messages[number - 1]
    else:
        choices = [first_line(stored.message.text, 70) for stored in user_messages]
        rewind_point = user_messages[await app.out.choose("Go back to before", choices)]
        if not target:
            target = _REWIND_TARGETS[await app.out.choose("Rewind", _REWIND_TARGETS)]

    if target in ("files", "both"):
        await Snapshots.of(app).undo_since(rewind_point.at, app.out, force=force)
    if target != "files":
        session_id = await Sessions(app.runtime).fork(parent_id, before=rewind_point)
        await Foreground.of(app).switch(session_id)
        quoted = first_line(rewind_point.message.text, 40)
        _report_switch(app, session_id, f'Rewound to before "{quoted}". Session {parent_id} keeps the rest.')


@click.command()
@with_app
async def clear(app: App) -> None:
    """Start a new session. The current one is kept."""
    foreground = Foreground.of(app)
    # The REPL creates a session with its first message. Outside it, one must exist for `--continue` to find.
    session_id = None if foreground.live else await Sessions(app.runtime).create(app.folder)
    await foreground.switch(session_id)
    app.out.result({"session_id": session_id}, "Started a new session. Use `resume` to return to an earlier one.")


async def _find_to_resume(runtime: Runtime, text: str) -> SessionInfo:
    try:
        return await find_session(runtime, text)
    except UsageError as error:
        number = text.removeprefix("#")
        if not number.isdecimal():
            raise
        raise UsageError(
            f"{error} To resume an issue, run `deile solve {number}`; for a plan, `deile run {number}`."
        ) from None


async def _pick_session(project: Project, out: Output) -> SessionInfo:
    sessions = (await project_sessions(project))[:_MAX_CHOICES]
    if not sessions:
        raise UsageError("This project has no sessions yet. `deile sessions list --all` shows other projects'.")
    choices = [f"{session.summary.last:%m-%d %H:%M}  {session.title}" for session in sessions]
    return sessions[await out.choose("Session", choices)]


def _report_switch(app: App, session_id: str, text: str) -> None:
    lines = [text]
    if not Foreground.of(app).live:
        lines.append(f"Continue with `deile --resume {session_id}`.")
    app.out.result({"session_id": session_id}, *lines)
