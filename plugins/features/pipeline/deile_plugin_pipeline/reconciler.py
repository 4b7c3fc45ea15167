"""Observe the forge and the ledger, decide, act; and again, until an item has to wait."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from deile.api import App, BaseUnusable, DeileError, Forge, UsageError
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.claims import Claims, Taken
from deile_plugin_pipeline.decide import HEAVY, Act, Step, Wait, decide
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.narration import Narrator
from deile_plugin_pipeline.observing.observe import Observation, observe
from deile_plugin_pipeline.policy import Policy, policy_of
from deile_plugin_pipeline.remit import Remit
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.journal import Journal
from deile_plugin_pipeline.state.place import Place, issue_behind
from deile_plugin_pipeline.steps import delivering, environment, implementing, landing, reviewing, scoping, telling
from deile_plugin_pipeline.steps.job import Halt, Job

_STEPS_AT_A_STRETCH = 500
_ACTS: Mapping[Act, Callable[[Job], Awaitable[Wait | None]]] = {
    Act.REFUSE: telling.refuse,
    Act.CLASSIFY: scoping.classify,
    Act.REFINE: scoping.refine,
    Act.REWORD: scoping.reword,
    Act.ASK: scoping.ask,
    Act.RESUME: scoping.resume,
    Act.SPLIT: scoping.split,
    Act.IMPLEMENT: implementing.implement,
    Act.DELIVER: delivering.deliver,
    Act.REPLY: telling.reply,
    Act.OBEY: telling.obey,
    Act.VERIFY: landing.verify_unless_merged,
    Act.READ_CI: reviewing.read_ci,
    Act.REVIEW: reviewing.review,
    Act.SUM_UP: telling.sum_up,
    Act.UPDATE: landing.update,
    Act.MERGE: landing.merge,
    Act.FINISH: landing.finish,
    Act.FOLLOW_UP: landing.follow_up,
    Act.SHOW_BLOCK: telling.show_block,
}


async def check_routes(app: App, policy: Policy) -> None:
    for rung in dict.fromkeys(rung for route in policy.routes.values() for rung in (route, *route.fallbacks)):
        await app.worker(rung.worker).check(rung)


@asynccontextmanager
async def open_reconciler(app: App, *, alone: bool) -> AsyncIterator[Reconciler]:
    """Check everything that can be checked for free, before anything is made, and take the repository's lease."""
    policy, forge = policy_of(app), await app.forge()
    await forge.default_branch()
    await check_routes(app, policy)
    confined = app.sandbox(app.home, []).backend
    if forge.hosted and not (alone or confined or app.settings[app.catalog.settings["sandbox.mode"]] == "off"):
        raise UsageError("Nothing here can confine workers. Install bubblewrap, or accept that with sandbox.mode=off.")
    board = await Board.open(app, forge)
    held = f"A pipeline is already running on this repository. Give it work: deile issue new --label '{labels.NEW}'."
    with app.lease(f"pipeline {board.name}", held=held):
        await app.telemetry.announce("cli" if alone else "pipeline")
        yield Reconciler(app, forge, board, Mirror(app, forge, board.folder), Narrator(app, alone, Journal(board)))


@dataclass(frozen=True)
class Reconciler:
    app: App
    forge: Forge
    board: Board
    mirror: Mirror
    narrator: Narrator
    remit: Remit = field(default_factory=Remit)
    _merging: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def drive(
        self, place: Place, *, slot: bool = True, call: records.Admitted | None = None
    ) -> tuple[Observation, Wait]:
        """Take an item as far as it can go now. `call` starts a round on the user's own word."""
        with (
            self.app.lease(f"item {place.subject(self.forge)}", held=f"Another pipeline here is at work on {place}."),
            self.app.telemetry.span("pipeline.item", {"vcs.repository.name": self.forge.key, "deile.item": str(place)}),
        ):
            for _ in range(_STEPS_AT_A_STRETCH):
                policy = policy_of(self.app)
                seen = await observe(self.forge, self.board, policy, place, call)
                call = None if seen.progress.live else call
                job = Job(self.app, self.forge, self.board, self.mirror, self.narrator, policy, seen)
                if isinstance(step := decide(seen, policy), Act) and step in HEAVY and not slot:
                    return seen, Wait("slot", "Queued.", 0)
                try:
                    if wait := await self._take(job, self.remit.holds_back(place, seen, step) or step):
                        return seen, wait
                except Halt as halt:
                    await job.record(records.Blocked(reason=str(halt), limit=halt.limit))
                except BaseUnusable as error:
                    await job.record(records.Blocked(reason=str(error)))
                except Taken as taken:
                    await self.mirror.forget(place.slug)
                    await job.record(*([records.Settled(text=str(taken))] if seen.progress.live else []))
                    return seen, Wait("pipeline", str(taken), taken.silent_in_s)
        raise DeileError(f"It goes round in circles, lately at {step}. See `deile pipeline explain {place.slug}`.")

    async def _take(self, job: Job, step: Step) -> Wait | None:
        if not isinstance(step, Act | Wait):
            await job.record(step)
            return None
        if not (job.progress.live or step is Act.ADMIT):
            return await self._act(job, step)
        await self.mirror.ready()
        if not self.forge.hosted:
            return await self._act(job, step)
        claims = Claims(self.board, self.mirror)
        reaped = await claims.take(job.seen.item)
        async with claims.renewed(job.seen.item):
            wait = await self._act(job, step, reaped)
        # A pipeline that waits must not pass for a silent one. Nobody takes over what is blocked.
        if wait and labels.BLOCKED not in job.seen.labels and (wait.again_s is None or wait.again_s > claims.renew_s):
            return replace(wait, again_s=claims.renew_s)
        return wait

    async def _act(self, job: Job, step: Act | Wait, reaped: bool = False) -> Wait | None:
        seen = job.seen
        await landing.withdraw_unless_due(job, step)
        await telling.show(job, step)
        if isinstance(step, Wait):
            return step
        await self.board.working(job.place, step.value)
        if step in (Act.ADMIT, Act.SETTLE):
            await (self._admit(job, reaped) if step is Act.ADMIT else self._settle(job))
            return None
        if seen.base and job.progress.live:
            await self.mirror.fetch(f"refs/heads/{job.round.base}", seen.base)
        if seen.pull and seen.head and seen.head == seen.tip:
            await self.mirror.fetch(seen.pull.ref if seen.pull.fork else f"refs/heads/{seen.pull.branch}", seen.head)
        if step in (Act.CLASSIFY, Act.REFINE):
            await environment.baseline(job)  # A base that cannot be set up must cost nothing.
        if step is not Act.MERGE:
            return await _ACTS[step](job)
        async with self._merging:
            return await _ACTS[step](job)

    async def _admit(self, job: Job, reaped: bool) -> None:
        round = job.seen.call
        assert isinstance(round, records.Admitted)
        # Between the look and the claim, another pipeline may have done all of it.
        if self.forge.hosted and await job.place.fetch(self.forge) != job.seen.item:
            return await Claims(self.board, self.mirror).release(job.place)
        await telling.welcome(job, round)
        taken_over = round.role == "issue" and any(label.startswith(labels.OWNER) for label in job.seen.labels)
        branch = (await self._begun_elsewhere(job.place) if taken_over else None) or round.branch
        await job.record(round.model_copy(update={"releases": round.releases + reaped, "branch": branch}))
        return None

    async def _begun_elsewhere(self, place: Place) -> str | None:
        """The branch of the issue's open pull request, which bears the name of the pipeline that opened it."""
        for ref in await self.mirror.remote_refs(f"refs/heads/auto/*issue-{place.number}*"):
            pull = await self.forge.pull_request(ref.removeprefix("refs/heads/"))
            if pull and pull.state == "open" and issue_behind(pull) == place:
                return pull.branch
        return None

    async def _settle(self, job: Job) -> None:
        progress = job.progress
        if progress.merged:
            text = f"Merged as {progress.merged.commit[:8]}."
        elif progress.key("parts") in progress.shown:
            text = f"It goes on in {', '.join(f'#{number}' for number in progress.opened)}."
        else:
            text = "The issue is closed." if job.round.role == "issue" else "Its requests have been answered."
        pull = job.seen.pull
        await self.mirror.forget(job.place.slug, *([pull.ref, f"refs/heads/{pull.branch}"] if pull else []))
        if self.forge.hosted:
            await Claims(self.board, self.mirror).release(job.place)
        await self.board.wake(waiting_on=("issue",))
        await job.record(records.Settled(text=text))
