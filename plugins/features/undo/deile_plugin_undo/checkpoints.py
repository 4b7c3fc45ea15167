"""Taking a checkpoint before a turn's first change, and another when the turn ends."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from uuid import uuid4

from deile.api import Observer, ToolContext, UserMessage, first_line
from deile_plugin_undo.history import Began, Ended
from deile_plugin_undo.vault import LARGEST_FILE, Vault


class Recording:
    """One change in the making."""

    def __init__(self, vault: Vault, label: str, session: str | None = None) -> None:
        self._vault, self._label, self._session = vault, label, session
        self.began: Began | None = None
        self._named: set[str] = set()

    async def cover(self, paths: Iterable[Path]) -> None:
        """Call before each step that may change files."""
        vault = self._vault
        real = {Path(os.path.realpath(path)) for path in paths}
        inside = {path.relative_to(vault.root) for path in real if path.is_relative_to(vault.root)}
        fresh = {str(path) for path in inside if path.parts and ".git" not in path.parts} - self._named
        if self.began and not fresh:
            return
        self._named |= fresh
        async with vault.locked():
            if not self.began:
                before, folders = await vault.snapshot(fresh), (*await vault.bare_folders(), *self._folders_of(fresh))
                began = Began(id=uuid4().hex, before=before, label=self._label, named=tuple(fresh), folders=folders)
            elif ignored := await vault.ignored(fresh):
                before = await vault.amend(self.began.before, ignored)
                named, folders = (*self.began.named, *ignored), (*self.began.folders, *self._folders_of(ignored))
                began = self.began.model_copy(update={"before": before, "named": named, "folders": folders})
            else:
                return
        await vault.app.ledger.append(began, session=self._session, subject=vault.key)
        self.began = began
        for path in sorted(fresh & vault.notes(began.before).left_out):
            vault.app.out.warn(f"Undo does not cover {path}, which is unreadable or over {LARGEST_FILE // 10**6} MB.")

    def _folders_of(self, paths: Iterable[str]) -> set[str]:
        """Those that exist. An ignored one is not among the bare ones."""
        return {str(up) for path in paths for up in Path(path).parents[:-1] if os.path.lexists(self._vault.root / up)}

    async def end(self) -> None:
        if self.began:
            async with self._vault.locked():
                ended = Ended(id=self.began.id, after=await self._vault.snapshot(self._named))
            await self._vault.app.ledger.append(ended, session=self._session, subject=self._vault.key)


class Checkpoints(Observer):
    """A worker's clone needs none: its work is kept as commits. A sub-agent's is part of its parent's turn."""

    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._vault = Vault(context.app, context.root)
        self._turn: Recording | None = None

    async def turn_started(self, message: UserMessage) -> None:
        if not (self.context.unattended or self.context.delegated):
            self._turn = Recording(
                self._vault, first_line(self.context.app.redact(message.text), 60), self.context.session
            )

    async def before_change(self, paths: Sequence[Path]) -> None:
        turn, self._turn = self._turn, None  # After a failure, a later checkpoint would be of a half-changed folder.
        if turn:
            await turn.cover(paths)
            self._turn = turn

    async def turn_ended(self) -> None:
        turn, self._turn = self._turn, None
        if turn:
            await turn.end()
