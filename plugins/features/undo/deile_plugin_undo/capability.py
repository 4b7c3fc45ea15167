"""The `Snapshots` capability, through which other plugins snapshot and roll back the project's files."""

from collections.abc import Collection
from datetime import UTC, datetime

from pydantic import BaseModel

from deile.internal import Output
from deile_plugin_undo import restore, retention
from deile_plugin_undo.command import undo_turns
from deile_plugin_undo.history import ChangeBegan, SnapshotTaken
from deile_plugin_undo.recorder import ChangeRecorder, Step
from deile_plugin_undo.snapshot import ADDED, Snapshot
from deile_plugin_undo.store import MissingSnapshot, SnapshotStore
from deile_support.capabilities import Snapshots
from deile_support.text import summarise_list


class _SavedSnapshot(BaseModel):
    """As JSON, this is the `mark` that callers store."""

    then: Snapshot
    at: datetime


class ProjectSnapshots(Snapshots):
    async def take(self) -> str:
        store = SnapshotStore(self.app.active_project, self.app.out)
        async with store.locked():
            snapshot = await store.snapshot()
            await store.ledger.append(SnapshotTaken(snapshot=snapshot), subject=store.subject)
        return _SavedSnapshot(then=snapshot, at=datetime.now(UTC)).model_dump_json()

    async def changed(self, mark: str) -> list[str]:
        store = SnapshotStore(self.app.active_project, self.app.out)
        saved = _SavedSnapshot.model_validate_json(mark)
        async with store.locked():
            try:
                await store.require(saved.then)
            except MissingSnapshot as error:
                store.warn(f"{error} The files are left as they are.")
                return []
            return sorted(await _find_originals(store, saved))

    async def restore(self, mark: str, paths: Collection[str], label: str) -> None:
        if not paths:
            return
        store = SnapshotStore(self.app.active_project, self.app.out)
        recorder = ChangeRecorder(store, label)
        await recorder.begin_step(Step(writes=frozenset(paths)))
        too_large = sorted(store.surveyor.named(paths).uncovered)
        if too_large:
            store.warn(
                f"These files are too large to keep a copy of, so they were not restored: {summarise_list(too_large)}."
            )
        try:
            async with store.locked():
                originals = await _find_originals(store, _SavedSnapshot.model_validate_json(mark))
                for source in set(originals.values()):
                    source_paths = [path for path in paths if originals.get(path) == source and path not in too_large]
                    await restore.reset_paths(store, source_paths, source, keep_directories=())
        finally:
            await recorder.end_step()

    async def undo_since(self, moment: datetime, out: Output, *, force: bool) -> None:
        await undo_turns(SnapshotStore(self.app.active_project, self.app.out), out, since=moment, force=force)

    async def prune(self, sessions: Collection[str]) -> None:
        await retention.prune_all(self.app, sessions)


async def _find_originals(store: SnapshotStore, saved: _SavedSnapshot) -> dict[str, Snapshot]:
    """Each path that has changed since `saved`, with the snapshot that has its original content.

    An ignored file counts only if the user's repository tracks it, or if a tool has named it since. In that case the
    checkpoint of that turn has the original.
    """
    first_checkpoints: dict[str, Snapshot] = {}
    latest_records: dict[str, ChangeBegan] = {}
    for entry in await store.ledger.read(ChangeBegan, subject=store.subject, since=saved.at):
        latest_records[entry.record.id] = entry.record
    for record in latest_records.values():
        for path in record.named:
            first_checkpoints.setdefault(path, record.before)
    now = await store.snapshot(first_checkpoints)
    diff = await store.diff(saved.then, now)
    candidates = {*diff, *first_checkpoints}
    ignored = await store.ignored_in(saved.then, candidates) if candidates else set()
    if ignored:
        ignored.difference_update(await store.tracked_but_ignored())

    originals = dict.fromkeys(diff.keys() - ignored, saved.then)
    ignored_checkpoints = {path: checkpoint for path, checkpoint in first_checkpoints.items() if path in ignored}
    for checkpoint in set(ignored_checkpoints.values()):
        for path, status in (await store.diff(checkpoint, now)).items():
            if ignored_checkpoints.get(path) == checkpoint and status != ADDED:
                originals[path] = checkpoint
    return originals
