"""One step on one item: what it works with."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from deile.api import App, Attributes, Forge, Issue, PullRequest, Record, Sandbox, scratch_folder
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.narration import Narrator
from deile_plugin_pipeline.observing.observe import Observation
from deile_plugin_pipeline.policy import Policy
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.place import Place
from deile_plugin_pipeline.state.progress import Progress


class Halt(Exception):
    """The item cannot go on without a person."""

    def __init__(self, reason: str, *, limit: bool = False) -> None:
        super().__init__(reason)
        self.limit = limit


@dataclass(frozen=True)
class Job:
    app: App
    forge: Forge
    board: Board
    mirror: Mirror
    narrator: Narrator
    policy: Policy
    seen: Observation

    @property
    def place(self) -> Place:
        return self.seen.place

    @property
    def progress(self) -> Progress:
        return self.seen.progress

    @property
    def subject(self) -> str:
        return self.place.subject(self.forge)

    @property
    def round(self) -> records.Admitted:
        assert self.progress.round
        return self.progress.round

    @property
    def title(self) -> str:
        """One that a writer has vouched for."""
        wording = self.progress.scope.wording
        return wording.title if wording else f"A request on {self.place.number}"

    @property
    def folder(self) -> Path:
        return self.mirror.folder / self.place.slug

    @property
    def issue(self) -> Issue:
        assert isinstance(self.seen.item, Issue)
        return self.seen.item

    @property
    def pull(self) -> PullRequest:
        assert self.seen.pull
        return self.seen.pull

    @property
    def base(self) -> str:
        assert self.seen.base
        return self.seen.base

    @property
    def head(self) -> str:
        assert self.seen.head
        return self.seen.head

    async def record(self, *facts: Record) -> None:
        """All of them, or none."""
        async with self.app.store.transaction():
            for fact in facts:
                await self.app.ledger.append(fact, subject=self.subject)

    def span(self, name: str, more: Attributes | None = None) -> AbstractContextManager[Attributes]:
        about: Attributes = {"vcs.repository.name": self.forge.key, "deile.item": str(self.place)}
        if round := self.progress.round:
            about |= {"vcs.ref.head.name": round.branch, "vcs.ref.base.name": round.base}
        if pull := self.seen.pull:
            about |= {"vcs.change.id": str(pull.number), "vcs.ref.head.revision": pull.head}
        return self.app.telemetry.span(name, about | (more or {}))

    def say(self, stage: str, text: str, outcome: str = "") -> None:
        self.narrator.say(self.place, stage, text, outcome)

    @contextmanager
    def sandbox(self, folder: Path) -> Iterator[Sandbox]:
        with scratch_folder() as scratch:
            yield self.app.sandbox(scratch, [folder])
