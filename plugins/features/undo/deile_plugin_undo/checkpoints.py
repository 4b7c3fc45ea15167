"""Follows a session: records each turn's changes, and has the user asked before a loss that undo could not reverse."""

import asyncio
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from deile.api import Execute, Need, Observer, ToolContext, ToolResult, UserMessage, Write
from deile.internal import first_line
from deile_plugin_undo import retention
from deile_plugin_undo.recorder import BackgroundJobs, ChangeRecorder, Step
from deile_plugin_undo.store import SnapshotStore
from deile_support.text import summarise_list

_SPARE_BYTES = 1_000_000


class Checkpoints(Observer):
    """Records the file changes of each of the user's turns, so that `deile undo` can revert them.

    Pipeline workers are skipped, because their work is kept as commits. Sub-agents are skipped, because their changes
    belong to their parent's turn.
    """

    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._enabled = not context.unattended and not context.delegated
        self._store = self._open_store()
        self._label: str | None = None
        """None between turns."""
        self._recorder: ChangeRecorder | None = None
        self._jobs = BackgroundJobs()
        self._jobs_before_call = 0
        self._step = Step(open_ended=True)
        """The call that was last judged."""

    async def turn_started(self, message: UserMessage) -> None:
        if self._store.settings is not self.context.app.settings:
            self._store = self._open_store()
        if self._enabled:
            self._label = first_line(self.context.app.redact(message.text), 60)

    async def reason_to_ask(self, needs: Sequence[Need]) -> str:
        if not self._enabled:
            return ""
        self._step = self._describe(needs)
        destroyed = self._relative(path for need in needs if isinstance(need, Execute) for path in need.destroys)
        overwritten = [need.path for need in needs if isinstance(need, Write) and not need.appends]
        destroyed |= self._step.writes & named_files(self._store.root, overwritten)
        survey = await asyncio.to_thread(self._store.surveyor.named, destroyed)
        if at_risk := sorted(survey.uncovered.keys() - survey.generated):
            return f"undo could not restore {summarise_list(at_risk)}"
        home = self.context.app.home
        if survey.covered and home.exists() and shutil.disk_usage(home).free < survey.covered_bytes + _SPARE_BYTES:
            return f"the disk is too full for undo to copy {summarise_list(sorted(survey.covered))}"
        return ""

    async def before_change(self, paths: Sequence[Path]) -> None:
        if self._label is None:
            return
        # After a failure the recorder is dropped. The next step then starts a change of its own.
        recorder, self._recorder = self._recorder, None
        recorder = recorder or ChangeRecorder(self._store, self._label, self.context.session, self._jobs)
        self._jobs_before_call = self.context.running_programs
        await recorder.begin_step(self._step)
        self._recorder = recorder

    async def call_ended(self, needs: Sequence[Need], result: ToolResult) -> None:
        recorder = self._recorder
        if recorder is None or not recorder.in_step:
            return
        is_file_tool = not self._step.open_ended and not any(isinstance(need, Execute) for need in needs)
        self._recorder = None
        await recorder.end_step(had_effect=result.ok or not is_file_tool)
        self._recorder = recorder
        if self.context.running_programs > self._jobs_before_call:
            self._jobs.paths |= self._step.paths
        self._note_jobs()

    async def turn_ended(self) -> None:
        recorder, self._recorder = self._recorder, None
        self._label = None
        if recorder:
            await recorder.end()
            await retention.prune_if_due(self.context.app, self._store)
        elif self._enabled:
            await retention.prune_all(self.context.app, sessions=(), only_due=True)
        self._note_jobs()

    def _open_store(self) -> SnapshotStore:
        return SnapshotStore(self.context.app.active_project, self.context.app.out, self.context.root)

    def _note_jobs(self) -> None:
        self._jobs.running = self.context.running_programs > 0
        if not self._jobs.running:
            self._jobs.paths.clear()

    def _describe(self, needs: Sequence[Need]) -> Step:
        commands = [need for need in needs if isinstance(need, Execute)]
        written = [need.path for need in needs if isinstance(need, Write)]
        files = [path for path in written if os.path.islink(path) or not os.path.isdir(path)]  # noqa: PTH112, PTH114
        is_known = bool(commands or written) and all(need.harmless or need.changes_nothing_else for need in commands)
        return Step(
            writes=named_files(self._store.root, files),
            changes=self._relative(path for need in commands for path in need.changes),
            open_ended=not is_known or files != written,
        )

    def _relative(self, paths: Iterable[Path]) -> frozenset[str]:
        """The paths relative to the root. Those outside it stay absolute, and temporary ones are left out."""
        root = self._store.root
        scratch = self.context.scratch.resolve()
        names = set()
        for path in paths:
            if path.is_relative_to(root):
                names.add(str(path.relative_to(root)))
            elif not path.is_relative_to(scratch):
                names.add(str(path))
            if path in root.parents:
                names.add(".")
        return frozenset(names)


def named_files(root: Path, paths: Iterable[Path]) -> frozenset[str]:
    """These files, and their targets if they are links, relative to the root.

    Those outside it or inside `.git` are left out. The permission rules already ask before those are written.
    """
    forms = set()
    for path in paths:
        forms.add(Path(os.path.realpath(path.parent), path.name))
        if not os.path.isdir(path):  # noqa: PTH112  Path.is_dir can raise.
            forms.add(Path(os.path.realpath(path)))
    relative_paths = {path.relative_to(root) for path in forms if path.is_relative_to(root)}
    return frozenset(str(path) for path in relative_paths if path.parts and ".git" not in path.parts)
