"""When DEILE was set up on a repository: the earlier of when this store first knew it, and a marker on the forge.

The marker is a ref whose name holds the time. It is there for CI jobs, which start with an empty store.
"""

import re
from datetime import UTC, datetime

from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.state.queue import WorkQueue

_PREFIX = "refs/deile/setup/"
_MARKER = re.compile(rf"{_PREFIX}([0-9]{{1,10}})")


async def set_up_at(queue: WorkQueue) -> datetime:
    """In whole seconds, as forges give their times. What happened within that second counts as later."""
    times = [queue.first_seen.replace(microsecond=0), await marked_at(queue)]
    return min(filter(None, times))


async def marked_at(queue: WorkQueue) -> datetime | None:
    """The time of the earliest marker that this store has found on the forge."""
    sql = "SELECT min(seconds) FROM pipeline_setup_markers WHERE repo = ?"
    [(seconds,)] = await queue.runtime.store.query(sql, queue.repo)
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


async def read_markers(queue: WorkQueue, mirror: Mirror) -> list[int]:
    """Store the forge's markers, and return their times."""
    matches = map(_MARKER.fullmatch, await mirror.remote_refs(f"{_PREFIX}*"))
    times = [int(match[1]) for match in matches if match]
    for seconds in times:
        sql = "INSERT OR IGNORE INTO pipeline_setup_markers VALUES (?, ?)"
        await queue.runtime.store.query(sql, queue.repo, seconds)
    return times


async def leave_marker(queue: WorkQueue, mirror: Mirror) -> None:
    """Make sure that the forge has a marker with the time of set-up."""
    on_forge = await read_markers(queue, mirror)
    seconds = int((await set_up_at(queue)).timestamp())
    if seconds not in on_forge:
        await mirror.initialise()
        commit = await mirror.bookkeeping_commit(await mirror.empty_tree(), "DEILE was set up")
        await mirror.push(commit, f"{_PREFIX}{seconds}", replacing=None)  # If another was first, it has the same name.


async def request_issue(queue: WorkQueue, number: int) -> None:
    """Keep the issue out of the backlog, whatever the forge's clock says."""
    await queue.runtime.store.query("INSERT OR IGNORE INTO pipeline_requested VALUES (?, ?)", queue.repo, number)


async def requested_issues(queue: WorkQueue) -> frozenset[int]:
    rows = await queue.runtime.store.query("SELECT number FROM pipeline_requested WHERE repo = ?", queue.repo)
    return frozenset(number for (number,) in rows)
