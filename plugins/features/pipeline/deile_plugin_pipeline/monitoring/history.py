"""Queued items together with their histories."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from deile.api import App, UsageError
from deile.internal import core_settings
from deile_plugin_pipeline.commands.repository import open_repository
from deile_plugin_pipeline.state.progress import Progress, read_history
from deile_plugin_pipeline.state.queue import QueueEntry, WorkQueue


@dataclass(frozen=True)
class ActiveItem:
    entry: QueueEntry
    progress: Progress
    last_activity: datetime

    @property
    def idle_s(self) -> float:
        return (datetime.now(UTC) - self.last_activity).total_seconds()


async def find_queue(app: App) -> WorkQueue | None:
    """None if no pipeline has ever used this store, or if the current directory has no repository."""
    if not await app.store.query("SELECT 1 FROM pipeline_repos LIMIT 1"):
        return None
    try:
        return (await open_repository(app)).queue
    except UsageError:
        if app.settings.source(core_settings.REPO.key) or (app.project / ".git").exists():
            raise
        return None


async def active_items(queue: WorkQueue, entries: Sequence[QueueEntry]) -> list[ActiveItem]:
    """Those of the entries that have an active round."""
    items = []
    for entry in entries:
        history = await read_history(queue.runtime.ledger, entry.ref.subject(queue.repo))
        progress = Progress.of(history)
        if progress.active_round:
            items.append(ActiveItem(entry, progress, history[-1].at))
    return items
