"""`deile memory`."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

import click
from rich.table import Table

from deile.api import App, UsageError, with_app
from deile.internal import Output, Project
from deile_plugin_memory.consolidation import consolidate
from deile_plugin_memory.store import LAYERS, Layer, Memory, MemoryStore, expiry_time

_MEMORY_ID = click.IntRange(1, 2**62)
_USER_SOURCE = "the user"
_MAX_SEARCH_RESULTS = 20
_layer_option = click.option("--layer", type=click.Choice(LAYERS, case_sensitive=False), help="Only this layer.")


@click.group()
def memory() -> None:
    """Show, edit and forget what the agent remembers about this project, and your preferences."""


@memory.command("list")
@_layer_option
@click.option("--last", default=50, type=click.IntRange(0, 10**9), help="How many to show of each layer. 0 shows all.")
@with_app
async def list_memories(app: App, layer: Layer | None, last: int) -> None:
    """Show the memories. Past turns are shown only with --layer episodic."""
    if layer == "episodic":
        await consolidate(app.active_project)
    store = MemoryStore(app.active_project)
    layers = [layer] if layer else [name for name in LAYERS if name != "episodic"]
    memories: list[Memory] = []
    for name in layers:
        memories += reversed(await store.newest(name, limit=last if last > 0 else None))
    _show(app.out, memories, 'This project has no memories yet. Ask the agent, or run `deile memory add "TEXT"`.')


@memory.command()
@click.argument("words", nargs=-1, required=True)
@_layer_option
@with_app
async def search(app: App, words: tuple[str, ...], layer: Layer | None) -> None:
    """Search memories and past turns, ignoring accents, letter case and English word endings."""
    layers = (layer,) if layer else LAYERS
    if "episodic" in layers:
        await consolidate(app.active_project)
    memories = await MemoryStore(app.active_project).search(" ".join(words), layers, _MAX_SEARCH_RESULTS)
    _show(app.out, memories, "No memory matches.")


@memory.command()
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@click.option(
    "--layer",
    default="semantic",
    type=click.Choice(["semantic", "procedural", "working"], case_sensitive=False),
    help="A fact (the default), a way of doing something, or a note that expires.",
)
@with_app
async def add(app: App, words: tuple[str, ...], layer: Layer) -> None:
    """Save a memory."""
    store = MemoryStore(app.active_project)
    memory_id = await store.save(layer, " ".join(words), _USER_SOURCE, expires=expiry_time(layer, app.settings))
    app.out.result({"id": memory_id}, f"Saved as memory {memory_id}.")


@memory.command()
@click.argument("memory_id", type=_MEMORY_ID, metavar="ID")
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
@with_app
async def edit(app: App, memory_id: int, words: tuple[str, ...]) -> None:
    """Replace a memory's text. The memory gets a new id."""
    store = MemoryStore(app.active_project)
    (old,) = await _get_all(store, [memory_id])
    layer: Layer = "semantic" if old.layer == "episodic" else old.layer
    key = old.key if old.layer in ("preference", "procedural") else ""  # Other layers are keyed by their wording.
    async with app.store.transaction():
        new_id = await store.save(layer, " ".join(words), _USER_SOURCE, key=key, expires=old.expires)
        await store.forget(old)
    app.out.result({"id": new_id}, f"Saved as memory {new_id}.")


@memory.command()
@click.argument("memory_ids", nargs=-1, required=True, type=_MEMORY_ID, metavar="ID...")
@with_app
async def forget(app: App, memory_ids: tuple[int, ...]) -> None:
    """Delete these memories."""
    await _erase(app.active_project, app.out, await _get_all(MemoryStore(app.active_project), memory_ids))


@memory.command()
@_layer_option
@click.option("--force", is_flag=True, help="Do not ask for confirmation.")
@with_app
async def clear(app: App, layer: Layer | None, force: bool) -> None:
    """Delete this project's memories. Preferences are deleted only with --layer preference."""
    await consolidate(app.active_project)
    store = MemoryStore(app.active_project)
    layers = [layer] if layer else [name for name in LAYERS if name != "preference"]
    memories = [found for name in layers for found in await store.newest(name)]
    if memories and not force and not app.yes:
        answer = ""
        if app.out.interactive:
            answer = await app.out.ask(f"Permanently delete {len(memories):,} memories? [y/N] ")
        if answer.lower() not in ("y", "yes"):
            raise UsageError("Nothing was deleted. Pass --force to delete without confirmation.")
    await _erase(app.active_project, app.out, memories)


@memory.command()
@with_app
async def status(app: App) -> None:
    """Count the memories in each layer."""
    await consolidate(app.active_project)
    counts = await MemoryStore(app.active_project).counts()
    app.out.result({"counts": counts}, *(f"{layer:<11} {count:,}" for layer, count in counts.items()))


@memory.command()
@with_app
async def compact(app: App) -> None:
    """Save finished turns as episodes, delete expired notes, and rewrite the search index."""
    counts = await consolidate(app.active_project)
    await MemoryStore(app.active_project).purge_index()
    app.out.result(counts, f"New episodes: {counts['episodes']:,}. Expired notes: {counts['expired']:,}.")


async def _get_all(store: MemoryStore, memory_ids: Sequence[int]) -> list[Memory]:
    memories = await store.get(*set(memory_ids))
    missing = set(memory_ids) - {found.id for found in memories}
    if missing:
        raise UsageError(f"This project has no memory {min(missing)}. Run `deile memory` to list them.")
    return memories


async def _erase(project: Project, out: Output, memories: Sequence[Memory]) -> None:
    """Delete memories so that their text is also gone from the database file."""
    store = MemoryStore(project)
    await project.runtime.store.query("PRAGMA secure_delete = ON")
    await store.forget(*memories)
    await store.purge_index()
    out.result({"forgotten": [erased.id for erased in memories]}, f"Memories deleted: {len(memories):,}.")


def _show(out: Output, memories: Sequence[Memory], empty_message: str) -> None:
    table = Table("", "Layer", "Memory", "From", box=None, pad_edge=False)
    rows = []
    for item in memories:
        rows.append(asdict(item) | {"at": _iso_time(item.at), "expires": _iso_time(item.expires)})
        text = str(item) if item.layer == "preference" else item.text
        table.add_row(str(item.id), item.layer, text, item.source[:16])
    out.result({"memories": rows}, table if memories else empty_message)


def _iso_time(timestamp: float | None) -> str | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC).isoformat()
