"""Observe the forge and the ledger, decide, act; and again, until an issue has to wait."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import assert_never

from deile.api import App, Forge, Recipe, UsageError
from deile_plugin_pipeline import config, evidence, implementing, judging, labels, landing, proof, records
from deile_plugin_pipeline.decide import Act, Observation, Policy, Step, Wait, decide
from deile_plugin_pipeline.dispatch import route_of
from deile_plugin_pipeline.job import Halt, Job, branch_of, subject_of
from deile_plugin_pipeline.markdown import block
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.narration import Narrator
from deile_plugin_pipeline.progress import Progress

_LABELS = {
    Act.CLASSIFY: labels.CLASSIFYING,
    Act.IMPLEMENT: labels.IMPLEMENTING,
    Act.VERIFY: labels.IN_REVIEW,
}


def policy_of(app: App) -> Policy:
    settings = app.settings
    return Policy(settings[config.RETRIES], settings[config.CI], settings[config.MERGE], proof.terms_of(settings))


async def observe(app: App, forge: Forge, number: int) -> Observation:
    issue = await forge.issue(number)
    history = await app.ledger.read(*records.KINDS, subject=subject_of(forge, number))
    progress = Progress.of(entry.record for entry in history)
    if progress.base is None:
        return Observation(issue, progress)
    pull = await forge.pull_request(branch_of(number))
    ci = await forge.ci(pull.head) if pull and pull.state == "open" else "absent"
    return Observation(issue, progress, pull, await forge.tip(progress.base), ci)


@asynccontextmanager
async def open_reconciler(app: App, *, alone: bool) -> AsyncIterator[Reconciler]:
    """Check everything that can be checked for free, before anything is made, and take the repository's lease."""
    forge = await app.forge()
    await forge.default_branch()
    if ignored := sorted(key for key in app.settings.withheld if key.startswith("pipeline.")):
        # Going on without them could merge on a weaker proof than the project asks for.
        raise UsageError(f"This project sets {', '.join(ignored)}. Read its settings, then run `deile trust`.")
    for stage in config.STAGES:
        route = route_of(app, stage)
        await app.worker(route.worker).check(route)
    app.sandbox(app.home, [])
    held = f"A pipeline is already running on this repository. Give it work: deile issue new --label '{labels.NEW}'."
    with app.lease(f"pipeline {forge.key}", held=held):
        yield Reconciler(app, forge, Mirror(app, forge), Narrator(app, alone))


@dataclass(frozen=True)
class Reconciler:
    app: App
    forge: Forge
    mirror: Mirror
    narrator: Narrator
    _recipes: dict[str, Recipe] = field(default_factory=dict)
    _merging: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def drive(self, number: int) -> tuple[Observation, Wait]:
        """Take an issue as far as it can go now."""
        posted = None
        while True:
            seen = await observe(self.app, self.forge, number)
            if seen.pull and (found := evidence.findings(seen)) and (found, seen.progress.proof) != posted:
                spend = await evidence.spend_on(self.app, subject_of(self.forge, number))
                await self.forge.comment(seen.pull, evidence.as_comment(seen, spend), key="evidence")
                posted = found, seen.progress.proof
            job = Job(self.app, self.forge, self.mirror, self.narrator, seen, self._recipes)
            try:
                wait = await self._take(job, decide(seen, policy_of(self.app)))
            except Halt as halt:
                wait = await self._take(job, records.Blocked(reason=str(halt), limit=halt.limit))
            if wait:
                return seen, wait

    async def _take(self, job: Job, step: Step) -> Wait | None:
        if isinstance(step, Wait):
            return step
        if not isinstance(step, Act):
            await job.record(step)
            return None
        seen = job.seen
        if seen.progress.base and seen.base and step is not Act.SHOW_BLOCK:
            await self.mirror.fetch(seen.progress.base, seen.base)
            if seen.head:
                await self.mirror.fetch(job.branch, seen.head)
        if label := _LABELS.get(step):
            await self._relabel(job, [label], labels.STATES)
        return await self._act(job, step)

    async def _act(self, job: Job, act: Act) -> Wait | None:
        match act:
            case Act.ADMIT:
                await self._admit(job)
            case Act.CLASSIFY:
                await judging.classify(job)
            case Act.IMPLEMENT:
                await implementing.implement(job)
            case Act.DELIVER:
                await implementing.deliver(job)
            case Act.VERIFY:
                await proof.verify(job)
            case Act.REVIEW:
                await judging.review(job)
            case Act.MERGE:
                async with self._merging:
                    return await landing.merge(job)
            case Act.FINISH:
                await landing.finish(job)
                await self._relabel(job, [labels.DONE], {*labels.STATES, labels.BLOCKED})
                await self.forge.close_issue(job.number)  # Last: only open issues are looked at again after a crash.
            case Act.SHOW_BLOCK:
                await self._show_block(job)
            case _:
                assert_never(act)
        return None

    async def _admit(self, job: Job) -> None:
        issue, base = job.seen.issue, await self.forge.default_branch()
        async with self.app.store.transaction():
            await job.record(records.Admitted(base=base))
            if labels.READY in issue.labels and (kind := labels.stated_kind(issue)):
                await job.record(records.Classified(type=kind, reason="A person labelled it as ready."))

    async def _show_block(self, job: Job) -> None:
        assert job.seen.progress.blocked
        how = f"To let it go on, remove the label `{labels.BLOCKED}` or run `deile pipeline reset {job.number}`."
        await self.forge.comment(
            job.seen.issue, f"Blocked.\n\n{block(job.seen.progress.blocked.reason)}\n\n{how}", key="blocked"
        )
        await self.forge.relabel(job.number, add=[labels.BLOCKED])
        await job.record(records.Relabelled(added=(labels.BLOCKED,)))

    async def _relabel(self, job: Job, wanted: Collection[str], among: Collection[str]) -> None:
        have = job.seen.issue.labels
        added, removed = tuple(set(wanted) - have), tuple(sorted(have.intersection(among).difference(wanted)))
        if added or removed:
            await job.record(records.Relabelled(added=added, removed=removed))
            await self.forge.relabel(job.number, add=added, remove=removed)
