"""Running the daemon: in this process, or in the background."""

import asyncio
from contextlib import nullcontext, suppress
from dataclasses import replace

import click
from rich.table import Table

from deile.api import App, DeileError, UsageError, model_options, one_line, with_app
from deile_plugin_pipeline import config, labels
from deile_plugin_pipeline.commands.arguments import item_option
from deile_plugin_pipeline.commands.project import in_project, open_project
from deile_plugin_pipeline.commands.views import standing
from deile_plugin_pipeline.daemon import presence, reaper
from deile_plugin_pipeline.daemon.feed import of_interest
from deile_plugin_pipeline.daemon.loop import Daemon, Mode
from deile_plugin_pipeline.decide import Wait, decide
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.observing.observe import observe
from deile_plugin_pipeline.policy import policy_of
from deile_plugin_pipeline.reconciler import open_reconciler
from deile_plugin_pipeline.remit import ACTIONS, Remit
from deile_plugin_pipeline.state.place import Missing, Place

_FLAGS = {"--model": "model.preferred", "--effort": "model.reasoning_effort", "--max-cost": "budget.run_usd"}
_dry_run = click.option("--dry-run", is_flag=True, help="Show the next step of each item, and change nothing.")
_identity = click.option("--identity", help="This pipeline's name, as pipeline.monitor_id.")


@click.command()
@click.option("--once", is_flag=True, help="Take the items that are there now as far as they go, then exit.")
@click.option("--until-idle", is_flag=True, help="Exit when nothing can move without a person.")
@click.option("--rescan", is_flag=True, help="Look at every open item, and not only at those that changed.")
@click.option("--only", type=click.Choice(list(ACTIONS), case_sensitive=False), help="Do no other work than this.")
@item_option
@_dry_run
@_identity
@model_options
@with_app
async def run(
    app: App,
    once: bool,
    until_idle: bool,
    rescan: bool,
    only: str | None,
    item: Place | None,
    dry_run: bool,
    identity: str | None,
) -> int:
    """Work on every queued issue. Exits non-zero if an error, rather than a verdict, stopped one."""
    if once and until_idle:
        raise UsageError("Choose one of --once and --until-idle.")
    app = app.derive(settings={config.IDENTITY.key: identity}) if identity else app
    if dry_run:
        return await _plan(app)
    mode: Mode = "once" if once else "until_idle" if until_idle else "forever"
    return await _run(in_project(app), mode, rescan, Remit(only, item))


@click.command()
@_identity
@model_options
@with_app
async def start(app: App, identity: str | None) -> None:
    """Start the daemon in the background."""
    settings = app.settings
    given = {
        flag: settings[app.catalog.settings[key]] for flag, key in _FLAGS.items() if settings.source(key) == "flag"
    }
    options = [f"{flag}={value}" for flag, value in (given | {"--identity": identity}).items() if value is not None]
    text = await presence.start((await open_project(app))[1], app.folder, options)
    app.out.result({"text": text}, text)


@click.command()
@with_app
async def stop(app: App) -> None:
    """Stop the daemon. It costs no issue an attempt."""
    board = None
    with suppress(DeileError):  # A forge that cannot be reached must not keep it running.
        board = (await open_project(app))[1]
    text = await presence.stop(in_project(app), board)
    app.out.result({"text": text}, text)


@click.command()
@_dry_run
@model_options
@with_app
async def tick(app: App, dry_run: bool) -> int:
    """Have the daemon look at the forge now. Without a daemon, it is `run --once`."""
    if dry_run:
        return await _plan(app)
    if not presence.wake(board := (await open_project(app))[1]):
        return await _run(in_project(app), "once", False, Remit())
    paused = presence.pause(board) and f" At its last look it started no new work: {presence.pause(board)}"
    app.out.result({"text": (text := f"The running pipeline is looking now.{paused}")}, text)
    return 0


@click.command()
@with_app
async def clean(app: App) -> None:
    """Remove the folders that no item needs. The daemon does that too, when it is idle."""
    forge, board = await open_project(app)
    gone = await reaper.clear(board, Mirror(board.app, forge, board.folder))
    app.out.result({"removed": gone, "text": (text := f"Folders removed: {gone}.")}, text)


async def _run(app: App, mode: Mode, rescan: bool, remit: Remit) -> int:
    async with open_reconciler(app, alone=False) as reconciler:
        daemon, board = Daemon(replace(reconciler, remit=remit), mode, rescan), reconciler.board
        if mode == "forever":
            from deile_plugin_pipeline.daemon.routes import served  # The web server is slow to import.

        async with (
            served(daemon) if mode == "forever" else nullcontext() as address,
            presence.present(board, daemon.woken, daemon=True, address=address),
        ):
            if mode == "forever":
                text = f"Watching {board.name}" + (f", with its status on {address}." if address else ".")
                app.out.progress(f"{text} Ctrl-C stops.", data={"type": "watching", "text": text, "address": address})
            try:
                await daemon.run()
            except asyncio.CancelledError as signal:
                if mode != "forever" or signal.args != ("SIGTERM",):
                    raise
                app.out.result({"text": (text := "Stopped. Work in progress goes on at the next start.")}, text)
                return 0
        cards = [card for card in await board.cards() if board.owns(card.place) and card.waits_on != "look"]
        waiting = {card.place: card.reason for card in cards}
    return _report(app, daemon.standing, waiting)


def _report(app: App, states: dict[Place, Wait | DeileError], waiting: dict[Place, str]) -> int:
    errors = {place: state for place, state in states.items() if isinstance(state, DeileError)}
    finished = sorted(states.keys() - errors.keys() - waiting.keys())
    waiting = {place: reason for place, reason in waiting.items() if place not in errors}
    code = min((error.exit_code for error in errors.values()), default=0)
    text = f"{len(finished)} finished, {len(waiting)} waiting, {len(errors)} stopped by an error."
    text = text if states or waiting else f"No issue is queued. Label one {labels.NEW}, or use `deile solve`."
    data = {
        "status": {0: "done", 3: "limit"}.get(code, "failed"),
        "text": text,
        "finished": [place.number for place in finished if not place.pull],
        "waiting": {place.slug: reason for place, reason in waiting.items()},
        "errors": {place.slug: str(error) for place, error in errors.items()},
    }
    app.out.result(data, *(f"{place} {error}" for place, error in errors.items()), text)
    return code


async def _plan(app: App) -> int:
    forge, board = await open_project(app)
    policy, rows = policy_of(board.app), []
    places = {Place.of(item) for item in (await forge.changes(None))[0] if of_interest(item, board, policy)}
    table = Table("", "Title", "What would happen", box=None, pad_edge=False)
    for place in sorted(filter(board.owns, places | await board.places())):
        try:
            seen = await observe(forge, board, policy, place)
        except Missing as error:
            app.out.warn(str(error))
            continue
        if not (isinstance(step := decide(seen, policy), Wait) and step.on == "nothing"):
            rows.append({"item": str(place), "title": seen.item.title, "text": standing(seen, policy)})
            table.add_row(str(place), one_line(seen.item.title, 40), standing(seen, policy))
    app.out.result({"items": rows}, table if rows else "There is nothing to do.")
    return 0
