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
    """Records one undoable change."""

    def __init__(self, store: SnapshotStore, label: str, session: str | None = None) -> None:
        self._store = store
        self._label = label
        self._session = session
        self._began: ChangeBegan | None = None
        self._named_paths: set[str] = set()

    async def before_change(self, paths: Iterable[Path]) -> ChangeBegan:
        """Call this before each step that may change files. `paths` are snapshotted even if git ignores them."""
        store = self._store
        new_paths = self._relative_paths(paths) - self._named_paths
        if self._began and not new_paths:
            return self._began
        self._named_paths |= new_paths
        async with store.locked():
            if self._began is None:
                began = await self._begin(new_paths)
            else:
                ignored = await store.ignored_now(new_paths)
                if not ignored:
                    return self._began  # The first snapshot has every file that is not ignored.
                began = await self._add_ignored_paths(self._began, ignored)
        await store.ledger.append(began, session=self._session, subject=store.subject)
        self._began = began
        for path in sorted(new_paths & store.metadata(began.before).skipped):
            store.warn(f"Undo does not cover {path}, which is unreadable or over {MAX_FILE_BYTES // 10**6} MB.")
        return began

    async def end(self) -> None:
        if self._began is None:
            return
        async with self._store.locked():
            ended = ChangeEnded(id=self._began.id, after=await self._store.snapshot(self._named_paths))
        await self._store.ledger.append(ended, session=self._session, subject=self._store.subject)

    async def _begin(self, paths: Collection[str]) -> ChangeBegan:
        before = await self._store.snapshot(paths)
        directories = (*await self._store.empty_directories(), *self._existing_parents(paths))
        return ChangeBegan(id=uuid4().hex, before=before, label=self._label, named=tuple(paths), folders=directories)

    async def _add_ignored_paths(self, began: ChangeBegan, paths: Collection[str]) -> ChangeBegan:
        update = {
            "before": await self._store.extend(began.before, paths),
            "named": (*began.named, *paths),
            "folders": (*began.folders, *self._existing_parents(paths)),
        }
        return began.model_copy(update=update)

    def _relative_paths(self, paths: Iterable[Path]) -> set[str]:
        """The paths relative to the root, without those outside it or inside a `.git` directory."""
        root = self._store.root
        real_paths = {Path(os.path.realpath(path)) for path in paths}
        relative_paths = {path.relative_to(root) for path in real_paths if path.is_relative_to(root)}
        return {str(path) for path in relative_paths if path.parts and ".git" not in path.parts}

    def _existing_parents(self, paths: Iterable[str]) -> set[str]:
        """These are recorded separately, because `empty_directories` leaves out ignored directories."""
        parents = {parent for path in paths for parent in Path(path).parents[:-1]}
        return {str(parent) for parent in parents if os.path.lexists(self._store.root / parent)}


class Checkpoints(Observer):
    """A worker's clone needs no checkpoints: its work is kept as commits. A sub-agent is part of its parent's turn."""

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
