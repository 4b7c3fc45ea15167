"""Taking one snapshot before a turn's first file change, and another when the turn ends."""

import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from uuid import uuid4

from deile.api import Observer, ToolContext, UserMessage
from deile.internal import first_line
from deile_plugin_undo.history import ChangeBegan, ChangeEnded
from deile_plugin_undo.store import MAX_FILE_BYTES, SnapshotStore


class ChangeRecorder:
    """Records one change that can be undone, as a snapshot before it and a snapshot after it."""

    def __init__(self, store: SnapshotStore, label: str, session: str | None = None) -> None:
        self._store = store
        self._label = label
        self._session = session
        self._checkpoint: ChangeBegan | None = None
        """The record of the state before the change. None until `before_change` is first called."""
        self._paths_from_tools: set[str] = set()
        """The paths given to `before_change` so far. The snapshots include them even if git ignores them."""

    async def before_change(self, paths: Iterable[Path]) -> ChangeBegan:
        """Take the first snapshot, or add new paths to it. Returns the record of that snapshot.

        Call this before each step that may change files. `paths` are snapshotted even if git ignores them.
        """
        store = self._store
        new_paths = self._relative_paths(paths) - self._paths_from_tools
        if self._checkpoint and not new_paths:
            return self._checkpoint
        self._paths_from_tools |= new_paths
        async with store.locked():
            if self._checkpoint is None:
                checkpoint = await self._begin(new_paths)
            else:
                ignored = await store.ignored_now(new_paths)
                if not ignored:
                    return self._checkpoint  # The first snapshot has every file that is not ignored.
                checkpoint = await self._add_ignored_paths(self._checkpoint, ignored)
        await store.ledger.append(checkpoint, session=self._session, subject=store.subject)
        self._checkpoint = checkpoint
        for path in sorted(new_paths & store.metadata(checkpoint.before).skipped):
            store.warn(f"Undo does not cover {path}, which is unreadable or over {MAX_FILE_BYTES // 10**6} MB.")
        return checkpoint

    async def end(self) -> None:
        """Take the final snapshot. If `before_change` was never called, there is nothing to record."""
        if self._checkpoint is None:
            return
        async with self._store.locked():
            ended = ChangeEnded(id=self._checkpoint.id, after=await self._store.snapshot(self._paths_from_tools))
        await self._store.ledger.append(ended, session=self._session, subject=self._store.subject)

    async def _begin(self, paths: Collection[str]) -> ChangeBegan:
        before = await self._store.snapshot(paths)
        directories = (*await self._store.empty_directories(), *self._existing_parents(paths))
        return ChangeBegan(id=uuid4().hex, before=before, label=self._label, named=tuple(paths), folders=directories)

    async def _add_ignored_paths(self, checkpoint: ChangeBegan, paths: Collection[str]) -> ChangeBegan:
        update = {
            "before": await self._store.extend(checkpoint.before, paths),
            "named": (*checkpoint.named, *paths),
            "folders": (*checkpoint.folders, *self._existing_parents(paths)),
        }
        return checkpoint.model_copy(update=update)

    def _relative_paths(self, paths: Iterable[Path]) -> set[str]:
        """The paths relative to the root, without those outside it or inside a `.git` directory."""
        root = self._store.root
        real_paths = {Path(os.path.realpath(path)) for path in paths}
        relative_paths = {path.relative_to(root) for path in real_paths if path.is_relative_to(root)}
        return {str(path) for path in relative_paths if path.parts and ".git" not in path.parts}

    def _existing_parents(self, paths: Iterable[str]) -> set[str]:
        """The parent directories of these paths that exist now, and that an undo must keep.

        These are recorded separately, because `empty_directories` leaves out ignored directories.
        """
        parents = {parent for path in paths for parent in Path(path).parents[:-1]}
        return {str(parent) for parent in parents if os.path.lexists(self._store.root / parent)}


class Checkpoints(Observer):
    """Records the file changes of each of the user's turns, so that `deile undo` can revert them.

    Pipeline workers are skipped, because their work is kept as commits. Sub-agents are skipped, because their changes
    belong to their parent's turn.
    """

    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._store = SnapshotStore(context.app.active_project, context.app.out, context.root)
        self._recorder: ChangeRecorder | None = None

    async def turn_started(self, message: UserMessage) -> None:
        if not self.context.unattended and not self.context.delegated:
            label = first_line(self.context.app.redact(message.text), 60)
            self._recorder = ChangeRecorder(self._store, label, self.context.session)

    async def before_change(self, paths: Sequence[Path]) -> None:
        recorder = self._recorder
        if recorder:
            # If the snapshot fails, recording stays off for this turn: a later one would capture half of its changes.
            self._recorder = None
            await recorder.before_change(paths)
            self._recorder = recorder

    async def turn_ended(self) -> None:
        recorder = self._recorder
        self._recorder = None
        if recorder:
            await recorder.end()
