"""`deile context`, `compact`, `reasoning` and `persona`."""

import json
from collections import Counter
from contextlib import suppress

import click
from rich.table import Table

from deile._agent.foreground import Foreground
from deile._agent.personas import all_personas, find_persona
from deile._agent.session import Session, Steered
from deile._app.app import App
from deile._cli.options import model_options, with_app
from deile._contracts.errors import UsageError
from deile._contracts.messages import ToolResult
from deile._models.models import Models
from deile._models.tokens import BYTES_PER_TOKEN, weight
from deile._settings import declared

_COMPACTED_SHARE = 0.2
_ROLES = {"user": "your messages", "assistant": "replies"}


@click.command()
@with_app
async def context(app: App) -> None:
    """Show what fills the model's window, at four bytes a token."""
    foreground = Foreground.of(app)
    history = Session(app, await foreground.session() or "", None)
    if history.id:
        await history.load()
    history.freeze(app.folder)
    prompt = history.prompt
    sizes = Counter({"system prompt": len(prompt.system), "tool list": len(json.dumps([*map(vars, prompt.tools)]))})
    for message in prompt.messages:
        sizes[f"{message.name} results" if isinstance(message, ToolResult) else _ROLES[message.role]] += weight(message)
    parts = {name: size // BYTES_PER_TOKEN for name, size in sizes.most_common()}
    total, window = sum(parts.values()), None
    with suppress(UsageError):
        agent, named = foreground.agent, (await history.steering()).model
        window = (agent.model if agent else Models(app).route(named)[0]).window
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column()
    table.add_column(justify="right")
    for name, tokens in parts.items():
        table.add_row(name, f"{tokens:,}", "█" * round(30 * tokens / total))
    room = f" of {window:,} ({total / window:.0%})" if window else ""
    app.out.result({"parts": parts, "tokens": total, "window": window}, table, f"About {total:,} tokens{room}.")


@click.command()
@click.argument("focus", nargs=-1)
@model_options
@with_app
async def compact(app: App, focus: tuple[str, ...]) -> None:
    """Replace the older part of the conversation with a summary that dwells on FOCUS. It costs one call."""
    foreground = Foreground.of(app)
    if foreground.live and app is not foreground._app:
        raise UsageError("In the REPL, /compact goes by the session's model and caps. Change those with /model.")
    await foreground.required()
    agent = await foreground.open()
    await agent._catch_up()
    done = await agent._compact(_COMPACTED_SHARE, " ".join(focus))
    app.out.result({"compacted": done}, *([] if done else ["The conversation is as small as it can be."]))


@click.command()
@click.argument("words", nargs=-1, metavar="[LEVEL | use LEVEL | use clear]")
@with_app
async def reasoning(app: App, words: tuple[str, ...]) -> None:
    """Show the effort, or set it for this session: low, medium, high, xhigh, max, ultracode or auto.

    `use LEVEL` forces it for every session until you leave, as --effort does, and `use clear` lifts that.
    """
    foreground, key = Foreground.of(app), declared.EFFORT.key
    match [word.lower() for word in words]:
        case []:
            pass
        case ["use", _] if not foreground.live:
            raise UsageError(f"Outside the REPL, force it with --effort, or set {key} for good.")
        case ["use", "clear"]:
            app._flags.pop(key, None)
        case ["use", level] if level in declared.EFFORTS:
            app._flags[key] = level
        case [level] if level in declared.EFFORTS:
            await foreground._steer(effort=level)
        case given:
            raise UsageError(f"'{' '.join(given)}' is not a level. Use one of {', '.join(declared.EFFORTS)}.")
    app.reload()
    level, origin = effort_in_force(app, await foreground._steering())
    app.out.result({"effort": level, "origin": origin}, f"Effort: {level} ({origin})")


@click.command()
@click.argument("name", required=False)
@with_app
async def persona(app: App, name: str | None) -> None:
    """List the personas, or take NAME for this session from its next message on."""
    foreground, key = Foreground.of(app), declared.PERSONA.key
    if name and name != "list":
        chosen = find_persona(app, name)
        await foreground._steer(persona=chosen.name)
        app._flags.pop(key, None)
        app.reload()
        app.out.result({"persona": chosen.name}, f"Persona: {chosen.name}" + ", which only reads" * chosen.read_only)
        return
    own = None if app.settings.source(key) == "flag" else (await foreground._steering()).persona
    current, known = (own or app.settings[declared.PERSONA]).lower(), all_personas(app)
    table = Table(box=None, show_header=False, pad_edge=False)
    for one in known.values():
        table.add_row("*" * (one.name == current), one.name, "reads" if one.read_only else "writes", one.summary)
    listed = [{"name": one.name, "summary": one.summary, "read_only": one.read_only} for one in known.values()]
    app.out.result({"persona": current, "personas": listed}, table)


def effort_in_force(app: App, own: Steered) -> tuple[str, str]:
    if app.settings.source(declared.EFFORT.key) == "flag":
        return app.settings[declared.EFFORT], "forced"
    return (own.effort, "session") if own.effort else (app.settings[declared.EFFORT], "global")
