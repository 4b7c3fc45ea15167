"""Checkpoints for other plugins."""

from collections.abc import Collection

from deile.api import Snapshots
from deile_plugin_undo import restore
from deile_plugin_undo.checkpoints import Recording
from deile_plugin_undo.vault import Snapshot, Vault


class Marks(Snapshots):
    async def take(self) -> str:
        async with (vault := Vault(self.app, self.app.project)).locked():
            return (await vault.snapshot()).model_dump_json()

    async def changed(self, mark: str) -> list[str]:
        then = Snapshot.model_validate_json(mark)
        async with (vault := Vault(self.app, self.app.project)).locked():
            changes = await vault.changes(then, await vault.snapshot())
            if any(path.endswith(".gitignore") for path in changes):  # What was ignored then only looks new.
                for path in await vault.ignored_in(then, [path for path, letter in changes.items() if letter == "A"]):
                    del changes[path]
        return sorted(changes)

    async def restore(self, mark: str, paths: Collection[str], label: str) -> None:
        if not paths:
            return
        vault = Vault(self.app, self.app.project)
        await (recording := Recording(vault, label)).cover(())
        assert recording.began
        try:
            async with vault.locked():
                then = recording.began.model_copy(update={"before": Snapshot.model_validate_json(mark)})
                await restore.abandon(vault, then, paths)
        finally:
            await recording.end()
