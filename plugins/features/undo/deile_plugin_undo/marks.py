"""Checkpoints for other plugins."""

from collections.abc import Collection
from datetime import UTC, datetime

from pydantic import BaseModel

from deile.api import Snapshots, a_few
from deile_plugin_undo import restore
from deile_plugin_undo.checkpoints import Recording
from deile_plugin_undo.history import Began
from deile_plugin_undo.vault import Snapshot, Vault


class _Mark(BaseModel):
    then: Snapshot
    at: datetime


class Marks(Snapshots):
    async def take(self) -> str:
        async with (vault := Vault(self.app, self.app.project)).locked():
            return _Mark(then=await vault.snapshot(), at=datetime.now(UTC)).model_dump_json()

    async def changed(self, mark: str) -> list[str]:
        async with (vault := Vault(self.app, self.app.project)).locked():
            return sorted(await _originals(vault, _Mark.model_validate_json(mark)))

    async def restore(self, mark: str, paths: Collection[str], label: str) -> None:
        if not paths:
            return
        vault = Vault(self.app, self.app.project)
        await (recording := Recording(vault, label)).cover(())
        assert recording.began
        if large := sorted(vault.notes(recording.began.before).left_out.intersection(paths)):
            self.app.out.warn(f"These are too large to keep a copy of, and so stay as they are: {a_few(large)}.")
        try:
            async with vault.locked():
                originals = await _originals(vault, _Mark.model_validate_json(mark))
                for source in set(originals.values()):
                    held = [path for path in paths if originals.get(path) == source and path not in large]
                    await restore.abandon(vault, recording.began.model_copy(update={"before": source}), held)
        finally:
            await recording.end()


async def _originals(vault: Vault, mark: _Mark) -> dict[str, Snapshot]:
    """Each path that has changed, with the snapshot that has it as it was.

    An ignored file is not in the mark, and only looks new. If a tool has named it since, that turn's checkpoint has it.
    """
    named: dict[str, Snapshot] = {}
    for entry in await vault.app.ledger.read(Began, subject=vault.key, since=mark.at):
        named = dict.fromkeys(entry.record.named, entry.record.before) | named
    changes = await vault.changes(mark.then, now := await vault.snapshot(named))
    unknown = {path for path in [*changes, *named] if changes.get(path, "A") == "A"}
    ignored = await vault.ignored_in(mark.then, unknown) if unknown else set()
    found = dict.fromkeys(changes.keys() - ignored, mark.then)
    for source in {named[path] for path in ignored & named.keys()}:
        edits = await vault.changes(source, now)
        found |= {path: source for path in ignored if named.get(path) == source and edits.get(path, "A") != "A"}
    return found
