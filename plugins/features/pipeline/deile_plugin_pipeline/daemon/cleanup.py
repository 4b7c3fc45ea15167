"""Removing the directories of items that are no longer in the queue. Their costs stay in the ledger."""

from contextlib import suppress

from deile.internal import LeaseHeld
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.state.item import ItemRef
from deile_plugin_pipeline.state.queue import WorkQueue


async def unused_directories(queue: WorkQueue) -> dict[str, ItemRef]:
    """The name of each such directory, with the item that it was for."""
    queued = await queue.refs()
    names = sorted(path.name for path in queue.directory.iterdir()) if queue.directory.is_dir() else []
    refs = {name: ItemRef.parse(name) for name in names}
    return {name: ref for name, ref in refs.items() if ref and ref not in queued}


async def remove_unused_directories(queue: WorkQueue, mirror: Mirror) -> int:
    """Returns how many were removed."""
    removed = 0
    for name, ref in (await unused_directories(queue)).items():
        with suppress(LeaseHeld), queue.runtime.lease(f"item {ref.subject(queue.repo)}", held=""):
            if name in await unused_directories(queue):  # A running pipeline may have queued the item since.
                await mirror.initialise()
                await mirror.remove_item(name)
                removed += 1
    return removed
