"""Deleting checkpoints that are too old, that take too much space, or whose sessions were pruned."""

import math
import os
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from deile.api import App, DeileError
from deile.internal import Project
from deile_plugin_undo import MAX_AGE_DAYS
from deile_plugin_undo.history import Change, ChangesPruned, History, SnapshotTaken
from deile_plugin_undo.keys import MAX_SEARCHED_BYTES, Key
from deile_plugin_undo.repository import PRUNED_FILE, find_root
from deile_plugin_undo.snapshot import Snapshot
from deile_plugin_undo.store import MissingSnapshot, SnapshotStore

_DAY_S = 86_400
_SHARE_AFTER_PRUNING = 0.75
"""Pruning goes this far below the limit, so that it is not due again after the next turn."""
_KEPT_MARKS = 5


async def prune_if_due(app: App, store: SnapshotStore) -> None:
    """Prune this project's checkpoints if they are over their size, and every project's once a day."""
    stamp = store.repository.pruned
    async with store.locked():
        text = stamp.read_text("latin-1") if stamp.exists() else ""
        copy_size = int(text) if text.isdecimal() else 0
        if store.repository.size() - copy_size > store.limits.total_bytes:
            await _prune(store, sessions=())
    await prune_all(app, sessions=(), only_due=True)


async def prune_all(app: App, sessions: Collection[str], *, only_due: bool = False) -> None:
    for directory in sorted(app.home.glob("checkpoints/*/")):
        if only_due and not _is_due(directory):
            continue
        try:
            root = await find_root(directory, app.git(app.home))
            if root is None:
                continue  # It is damaged, and is repaired when its project next uses it.
            # A project may have limits and keys of its own.
            project = Project.load(app.runtime, root, {}) if root.is_dir() else app.active_project
            store = SnapshotStore(project, app.out, root)
            if store.repository.directory == directory:
                async with store.locked():
                    await _prune(store, sessions)
        except (DeileError, OSError) as error:
            app.out.warn(f"The checkpoints in {directory} were not pruned: {error}")


def _is_due(directory: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - (directory / PRUNED_FILE).stat().st_mtime > _DAY_S
    return True


async def _prune(store: SnapshotStore, sessions: Collection[str]) -> None:
    repository = store.repository
    cutoff = datetime.now(UTC) - timedelta(days=store.settings[MAX_AGE_DAYS])
    stored = (await History.load(store)).stored
    marks = await store.ledger.read(SnapshotTaken, subject=store.subject, since=cutoff, last=_KEPT_MARKS)
    changes = [change for change in stored if change.last_used >= cutoff and change.session not in sessions]
    changes.sort(key=lambda change: (change.has_effect, change.last_used), reverse=True)
    if not changes and not marks:
        await _forget(store, stored)
        store.keys.delete_older_than(math.inf)
        repository.delete()
        return
    if not repository.holds_no_keys.exists():
        await _mask_old_copies(store, changes)

    disk_sizes = {name: on_disk for name, (_, _, on_disk) in (await repository.objects()).items()}
    listing = os.fsdecode((await repository.git.attempt("ls-files", "--stage", "-z")).stdout)
    current = {entry.split()[1] for entry in listing.split("\0")[:-1]}
    if not current <= disk_sizes.keys():
        await repository.repair()
        current = set()

    async def needed_by(count: int) -> tuple[list[Snapshot], set[str]]:
        snapshots = [snapshot for change in changes[:count] for snapshot in change.snapshots]
        snapshots += [mark.record.snapshot for mark in marks]
        return snapshots, set(await repository.reachable({snapshot.tree for snapshot in snapshots}))

    # Search for the most changes that fit. The latest is kept whatever its size.
    fitting = min(1, len(changes))
    at_most = count = len(changes)
    while fitting < at_most:
        snapshots, objects = await needed_by(count)
        notes = {repository.notes / snapshot.notes for snapshot in snapshots}
        size = sum(disk_sizes.get(name, 0) for name in objects - current)
        size += sum(file.stat().st_size for file in notes if file.exists())
        if size <= store.limits.total_bytes * _SHARE_AFTER_PRUNING:
            fitting = count
        else:
            at_most = count - 1
        count = (fitting + at_most + 1) // 2
    kept = changes[:fitting]
    kept_ids = {change.began.id for change in kept}
    await _forget(store, [change for change in stored if change.began.id not in kept_ids])

    snapshots, objects = await needed_by(fitting)
    await repository.delete_objects_except(objects | current)
    wanted_notes = {snapshot.notes for snapshot in snapshots}
    for file in repository.notes.iterdir():
        if file.name not in wanted_notes:
            file.unlink()
    store.keys.delete_older_than(min((change.at.timestamp() for change in kept), default=math.inf))
    repository.holds_no_keys.touch()
    repository.pruned.write_text(str(sum(disk_sizes.get(name, 0) for name in current)))


async def _forget(store: SnapshotStore, changes: Collection[Change]) -> None:
    if changes:
        await store.ledger.append(ChangesPruned(ids=tuple(one.began.id for one in changes)), subject=store.subject)


async def _mask_old_copies(store: SnapshotStore, changes: Collection[Change]) -> None:
    """Replace the blobs in which an earlier release stored a key. Trees stay, because the ledger names them."""
    repository = store.repository
    await repository.repair()  # It drops the index, which may name such blobs.
    paths = await repository.reachable({snapshot.tree for change in changes for snapshot in change.snapshots})
    replaced = repository.replacements()
    sizes = {
        name: size
        for name, (kind, size, _) in (await repository.objects()).items()
        if kind == "blob" and size <= MAX_SEARCHED_BYTES and name in paths and name not in replaced
    }
    with_keys = {name: data async for name, data in repository.read_blobs(sizes) if store.keys.find(paths[name], data)}
    for change in changes if with_keys else ():
        store.keys.keep_removed(await _keys_in_changed_files(store, change, with_keys))
    for name, data in with_keys.items():
        repository.replace_blob(name, store.keys.mask(paths[name], data))


async def _keys_in_changed_files(store: SnapshotStore, change: Change, with_keys: dict[str, bytes]) -> set[Key]:
    """The keys that undoing or redoing a change would have to write."""
    keys = set()
    before = change.began.before
    with suppress(MissingSnapshot):
        # A change that never ended may have touched any file.
        touched = await store.differences(before, change.after) if change.after else await store.blob_ids(before)
        for snapshot in change.snapshots if touched else ():
            for path, blob in (await store.blob_ids(snapshot)).items():
                if blob in with_keys and path in touched:
                    keys |= {Key(path, value) for value in store.keys.find(path, with_keys[blob])}
    return keys
