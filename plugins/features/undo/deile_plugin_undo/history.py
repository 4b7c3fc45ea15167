"""The undo and redo stacks of a directory, rebuilt from the ledger."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from deile.api import Record
from deile_plugin_undo.snapshot import Snapshot
from deile_plugin_undo.store import SnapshotStore


class ChangeBegan(Record):
    """The state of the files before a change.

    It is recorded before any file changes. A later record with the same id replaces it.
    """

    kind = "undo.began"
    body = frozenset({"label"})

    id: str
    before: Snapshot
    label: str = ""
    named: tuple[str, ...] = ()
    """Paths that a tool named. They are in the snapshots even if git ignores them."""
    folders: tuple[str, ...] = ()
    """Directories that existed before, and so are kept even if an undo leaves them empty."""


class ChangeEnded(Record):
    """The state of the files after a change."""

    kind = "undo.ended"

    id: str
    after: Snapshot


class ChangeUndone(Record):
    """Marks a change as undone. It is recorded before the files are reverted."""

    kind = "undo.undone"

    id: str
    before: Snapshot
    """The state that a redo returns to."""


class ChangeRedone(Record):
    """Marks an undone change as applied again."""

    kind = "undo.redone"

    id: str
    before: Snapshot | None = None
    """Set if the redo overwrote edits: the state with those edits. It becomes the change's new starting point."""


@dataclass
class Change:
    """The file changes of one turn, or of one applied patch."""

    began: ChangeBegan
    at: datetime
    after: Snapshot | None = None
    ended: bool = False
    """False while it is in progress, or if its process was killed. `after` is then the next change's start, if any."""


@dataclass
class UndoneChange:
    change: Change
    redo_target: Snapshot


@dataclass
class History:
    """The changes that can be undone, and those that can be redone. The latest of each comes last."""

    done: list[Change] = field(default_factory=list)
    undone: list[UndoneChange] = field(default_factory=list)

    @classmethod
    async def load(cls, store: SnapshotStore) -> History:
        done: dict[str, Change] = {}
        undone: dict[str, UndoneChange] = {}
        for entry in await store.ledger.read(
            ChangeBegan, ChangeEnded, ChangeUndone, ChangeRedone, subject=store.subject
        ):
            match entry.record:
                case ChangeBegan(id=change_id) as began if change_id in done:
                    done[change_id].began = began
                case ChangeBegan() as began:
                    previous = next(reversed(done.values()), None)
                    if previous and previous.after is None:
                        previous.after = began.before
                    done[began.id] = Change(began, entry.at)
                case ChangeEnded(id=change_id, after=after) if change_id in done:
                    done[change_id].after = after
                    done[change_id].ended = True
                case ChangeUndone(id=change_id, before=before) if change_id in done:
                    undone[change_id] = UndoneChange(done.pop(change_id), redo_target=before)
                case ChangeRedone(id=change_id, before=before) if change_id in undone:
                    change = undone.pop(change_id).change
                    if before:
                        change = Change(change.began.model_copy(update={"before": before}), change.at)
                    done[change_id] = change
        with_effect = [change for change in done.values() if change.after != change.began.before]
        return cls(with_effect, list(undone.values()))
