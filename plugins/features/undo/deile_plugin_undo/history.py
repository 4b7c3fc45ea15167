"""A folder's changes, folded from the ledger into what can be undone and what can be redone."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from deile.api import Record
from deile_plugin_undo.vault import Snapshot, Vault


class Began(Record):
    """Stored before anything changes. A later one with the same id amends it."""

    kind = "undo.began"
    body = frozenset({"label"})

    id: str
    before: Snapshot
    label: str = ""
    named: tuple[str, ...] = ()
    """Paths that are covered even if they are ignored."""
    folders: tuple[str, ...] = ()
    """Those to keep although an undo empties them, for they were there before."""


class Ended(Record):
    kind = "undo.ended"

    id: str
    after: Snapshot


class Undone(Record):
    """Stored before the files are put back, with the state that a redo returns to."""

    kind = "undo.undone"

    id: str
    before: Snapshot


class Redone(Record):
    kind = "undo.redone"

    id: str
    before: Snapshot | None = None
    """If it overwrites edits, the state that holds them. The change starts anew from there, and an `Ended` follows."""


@dataclass
class Change:
    """One turn, or one patch."""

    began: Began
    at: datetime
    after: Snapshot | None = None
    ended: bool = False
    """False while it goes on, or if its process was killed. `after` is then the next change's start, if any."""
    undone_from: Snapshot | None = None


@dataclass
class History:
    done: list[Change] = field(default_factory=list)
    undone: list[Change] = field(default_factory=list)

    @classmethod
    async def of(cls, vault: Vault) -> History:
        done: dict[str, Change] = {}
        undone: dict[str, Change] = {}
        for entry in await vault.app.ledger.read(Began, Ended, Undone, Redone, subject=vault.key):
            match entry.record:
                case Began(id=key) as began if key in done:
                    done[key].began = began
                case Began() as began:
                    if last := next(reversed(done.values()), None):
                        last.after = last.after or began.before
                    done[began.id] = Change(began, entry.at)
                case Ended(id=key, after=after) if key in done:
                    done[key].after, done[key].ended = after, True
                case Undone(id=key, before=before) if key in done:
                    undone[key] = done.pop(key)
                    undone[key].undone_from = before
                case Redone(id=key, before=before) if key in undone:
                    done[key] = change = undone.pop(key)
                    if before:
                        done[key] = Change(change.began.model_copy(update={"before": before}), change.at)
        return cls([change for change in done.values() if change.after != change.began.before], [*undone.values()])
