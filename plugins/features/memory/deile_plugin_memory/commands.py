"""`deile memory`."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

import click
from rich.table import Table

from deile.api import App, UsageError, with_app
from deile_plugin_memory import WORKING_HOURS
from deile_plugin_memory.bank import LAYERS, Bank, Layer, Memory
from deile_plugin_memory.consolidation import consolidate, import_preferences

_ID = click.IntRange(1, 2**62)
_USER = "the user"
_layer = click.option("--layer", type=click.Choice(LAYERS, case_sensitive=False), help="Only this layer.")


@click.group()
def memory() -> None:
    """Show, edit and forget what the agent remembers of this project, and your preferences."""


@memory.command("list")
@_layer
@click.option("--last", default=50, type=click.IntRange(0, 10**9), help="So many of each layer; 0 is all.")
@with_app
async def list_memories(app: App, layer: Layer | None, last: int) -> None:
    """Show the memories. Episodes are shown only with --layer."""
    bank, layers = await _open(app, episodes=layer == "episodic"), [one for one in LAYERS if one != "episodic"]
    found = [one for each in ([layer] if layer else layers) for one in reversed(await bank.newest(each, last or -1))]
    _show(app, found, 'Nothing is remembered here yet. Ask the agent to, or use `deile memory add "TEXT"`.')


@memory.command()
@click.argument("words", nargs=-1, required=True)
@_layer
@with_app
async def search(app: App, words: tuple[str, ...], layer: Layer | None) -> None:
    """Find memories and past turns. Accents, case and English endings make no difference."""
    bank = await _open(app, episodes=layer in (None, "episodic"))
    _show(app, await bank.search(" ".join(words), [layer] if layer else LAYERS, 20), "Nothing matches.")


@memory.command()
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@click.option("--layer", default="semantic", type=click.Choice(["semantic", "procedural", "working"], False))
@with_app
async def add(app: App, words: tuple[str, ...], layer: Layer) -> None:
    """Keep a fact, a way of doing something, or a note that expires."""
    expires = time.time() + app.settings[WORKING_HOURS] * 3600 if layer == "working" else None
    kept = await Bank(app).keep(layer, " ".join(words), _USER, expires=expires)
    app.out.result({"id": kept}, f"Kept as memory {kept}.")


@memory.command()
@click.argument("number", type=_ID, metavar="ID")
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@with_app
async def edit(app: App, number: int, words: tuple[str, ...]) -> None:
    """Replace a memory's text. It gets a new id."""
    bank = Bank(app)
    (old,) = await _named(bank, [number])
    layer, key = (
        "semantic" if old.layer == "episodic" else old.layer,
        old.key * (old.layer in ("preference", "procedural")),
    )
    async with app.store.transaction():
        kept = await bank.keep(layer, " ".join(words), _USER, key=key, expires=old.expires)
        await bank.forget(old)
    app.out.result({"id": kept}, f"Kept as memory {kept}.")


@memory.command()
@click.argument("numbers", nargs=-1, required=True, type=_ID, metavar="ID...")
@with_app
async def forget(app: App, numbers: tuple[int, ...]) -> None:
    """Delete these memories."""
    await _forget(app, await _named(Bank(app), numbers))


@memory.command()
@_layer
@click.option("--force", is_flag=True, help="Do not ask.")
@with_app
async def clear(app: App, layer: Layer | None, force: bool) -> None:
    """Delete this project's memories. Preferences stay, unless --layer names them."""
    bank = await _open(app, episodes=True)
    layers = [layer] if layer else [one for one in LAYERS if one != "preference"]
    found = [one for each in layers for one in await bank.newest(each)]
    unsure = found and not (force or app.yes)
    typed = await app.out.ask(f"Delete {len(found):,} for good? [y/N] ") if unsure and app.out.interactive else ""
    if unsure and typed.lower() not in ("y", "yes"):
        raise UsageError("Nothing was deleted. Pass --force to delete without a question.")
    await _forget(app, found)


@memory.command()
@with_app
async def status(app: App) -> None:
    """Count the memories of each layer."""
    counts = await (await _open(app, episodes=True)).counts()
    app.out.result({"counts": counts}, *(f"{layer:<11} {count:,}" for layer, count in counts.items()))


@memory.command()
@with_app
async def compact(app: App) -> None:
    """Turn finished turns into episodes, drop expired notes, and rewrite the index."""
    done = await consolidate(app)
    await Bank(app).tidy_index()
    app.out.result(done, f"New episodes: {done['episodes']:,}. Expired notes: {done['expired']:,}.")


async def _open(app: App, *, episodes: bool) -> Bank:
    await import_preferences(app)
    if episodes:
        await consolidate(app)
    return Bank(app)


async def _named(bank: Bank, numbers: Sequence[int]) -> list[Memory]:
    found = await bank.get(*set(numbers))
    if missing := set(numbers) - {one.id for one in found}:
        raise UsageError(f"There is no memory {min(missing)} here. `deile memory` lists them.")
    return found


async def _forget(app: App, found: Sequence[Memory]) -> None:
    await app.store.query("PRAGMA secure_delete = ON")
    await Bank(app).forget(*found)
    await Bank(app).tidy_index()
    app.out.result({"forgotten": [one.id for one in found]}, f"Forgotten: {len(found):,}.")


def _show(app: App, found: Sequence[Memory], empty: str) -> None:
    table, rows = Table("", "Layer", "Memory", "From", box=None, pad_edge=False), []
    for one in found:
        at, expires = (moment and datetime.fromtimestamp(moment, UTC).isoformat() for moment in (one.at, one.expires))
        rows.append(asdict(one) | {"at": at, "expires": expires})
        table.add_row(str(one.id), one.layer, str(one) if one.layer == "preference" else one.text, one.source[:16])
    app.out.result({"memories": rows}, table if found else empty)
