"""What a step works with."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from deile.api import App, Forge, Issue, PullRequest, Record
from deile.internal import Attributes, Sandbox, temporary_directory
from deile_plugin_pipeline import config
from deile_plugin_pipeline.claims import Claims
from deile_plugin_pipeline.invariants import required
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.narration import Narrator
from deile_plugin_pipeline.observing.observation import Observation
from deile_plugin_pipeline.policy import Policy
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.item import ItemRef
from deile_plugin_pipeline.state.progress import Progress
from deile_plugin_pipeline.state.queue import WorkQueue


@dataclass(frozen=True)
class Job:
    """One step on one item. `observed` is from before the step, and does not show what the step records.

    Properties such as `pull` and `head` raise an error if the item has no such thing yet.
    """

    app: App
    forge: Forge
    queue: WorkQueue
    mirror: Mirror
    narrator: Narrator
    policy: Policy
    observed: Observation

    @property
    def ref(self) -> ItemRef:
        return self.observed.ref

    @property
    def progress(self) -> Progress:
        return self.observed.progress

    @property
    def subject(self) -> str:
        """The item's subject in the ledger."""
        return self.ref.subject(self.forge.key)

    @property
    def round(self) -> records.RoundStarted:
        return self.observed.round

    @property
    def title(self) -> str:
        """A title for commits and pull requests. It is never text that no writer has authorised."""
        text = self.progress.scope.text
        return text.title if text else f"A request on {self.ref.number}"

    @property
    def directory(self) -> Path:
        """Holds the item's clones."""
        return self.mirror.directory / self.ref.slug

    @property
    def issue(self) -> Issue:
        item = self.observed.item
        return required(item if isinstance(item, Issue) else None, "an issue")

    @property
    def pull(self) -> PullRequest:
        return required(self.observed.pull, "a pull request")

    @property
    def base(self) -> str:
        """The commit at the tip of the base branch."""
        return required(self.observed.base, "a base branch")

    @property
    def head(self) -> str:
        """The commit of the open pull request."""
        return required(self.observed.head, "an open pull request")

    @property
    def implementation(self) -> records.Implemented:
        return required(self.progress.implementation, "an implementation")

    @property
    def claims(self) -> Claims:
        lifetime_s = self.app.settings[config.TAKEOVER_AFTER]
        return Claims(self.mirror, self.queue.store_id, self.policy.pipeline_name, lifetime_s)

    async def record(self, *new_records: Record) -> None:
        """Append these to the item's history, in one transaction."""
        async with self.app.store.transaction():
            for record in new_records:
                await self.app.ledger.append(record, subject=self.subject)

    def span(self, name: str, extra: Attributes | None = None) -> AbstractContextManager[Attributes]:
        """A telemetry span with the item's attributes."""
        attributes: Attributes = {"vcs.repository.name": self.forge.key, "deile.item": str(self.ref)}
        if self.progress.round:
            attributes |= {"vcs.ref.head.name": self.round.branch, "vcs.ref.base.name": self.round.base}
        if self.observed.pull:
            attributes |= {"vcs.change.id": str(self.pull.number), "vcs.ref.head.revision": self.pull.head}
        return self.app.telemetry.span(name, attributes | (extra or {}))

    def say(self, stage: str, text: str, outcome: str = "") -> None:
        """Show a line of progress. `outcome` is a key of `OUTCOME_MARKS`."""
        self.narrator.say(self.ref, stage, text, outcome)

    @contextmanager
    def sandbox(self, writable: Path) -> Iterator[Sandbox]:
        with temporary_directory() as scratch:
            yield self.app.sandbox(scratch, [writable], profile="worker")
