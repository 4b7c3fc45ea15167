"""The loop for one item: observe it, decide the next step and take that step, until the item has to wait."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from deile.api import App, DeileError, Forge
from deile.internal import BaseUnusable
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.claims import ClaimedElsewhere
from deile_plugin_pipeline.decision.decide import decide
from deile_plugin_pipeline.decision.phase import Phase, phase_of
from deile_plugin_pipeline.decision.step import NEEDS_SLOT, Action, Step
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.narration import Narrator
from deile_plugin_pipeline.observing.merge_queue import MergeQueue, read_merge_queue, wake_first
from deile_plugin_pipeline.observing.observation import Observation
from deile_plugin_pipeline.observing.observe import observe
from deile_plugin_pipeline.policy import Policy, all_routes, read_policy
from deile_plugin_pipeline.run_filter import RunFilter
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.activity_log import ActivityLog
from deile_plugin_pipeline.state.item import ItemRef
from deile_plugin_pipeline.state.queue import WorkQueue
from deile_plugin_pipeline.state.values import BlockReason
from deile_plugin_pipeline.state.waits import WAIT_FOR_SLOT, Wait, WaitReason
from deile_plugin_pipeline.steps import (
    acceptance,
    batch,
    candidates,
    deliver,
    environment,
    follow_ups,
    implement,
    merge,
    publish,
    push_approval,
    replies,
    revert,
    review,
    rounds,
    triage,
)
from deile_plugin_pipeline.steps.errors import Halt
from deile_plugin_pipeline.steps.job import Job
from deile_support.confinement import require_sandbox_or_consent

_MAX_STEPS_WITHOUT_A_WAIT = 500
# START_ROUND and FINISH_ROUND are not here: `Reconciler._run` handles them before any commit is fetched.
_HANDLERS: Mapping[Action, Callable[[Job], Awaitable[Wait | None]]] = {
    Action.POST_REFUSAL: replies.post_refusal,
    Action.CLASSIFY: triage.classify,
    Action.REFINE: triage.refine,
    Action.POST_REWRITE: triage.post_rewrite,
    Action.POST_QUESTION: triage.post_question,
    Action.ACCEPT_ANSWER: triage.accept_answer,
    Action.SPLIT: triage.split,
    Action.WRITE_TESTS: acceptance.write_tests,
    Action.IMPLEMENT: implement.implement,
    Action.CHOOSE_CANDIDATE: candidates.choose,
    Action.DELIVER: deliver.deliver,
    Action.POST_HELD_PUSH: push_approval.post_held_push,
    Action.POST_REPLY: replies.post_reply,
    Action.RUN_COMMENT_COMMAND: replies.run_comment_command,
    Action.VERIFY: merge.verify_unless_merged,
    Action.READ_CI_FAILURE: review.read_ci_failure,
    Action.REVIEW: review.review,
    Action.SUMMARISE_REVIEW: replies.summarise_review,
    Action.UPDATE_BRANCH: merge.update_branch,
    Action.TEST_BATCH: batch.run_batch,
    Action.MERGE: merge.merge,
    Action.FINISH_MERGE: merge.finish_merge,
    Action.OPEN_REVERT: revert.open_revert,
    Action.TEST_REVERT: revert.check_revert,
    Action.MERGE_REVERT: revert.merge_revert,
    Action.REOPEN: revert.reopen,
    Action.FOLLOW_UP: follow_ups.follow_up,
    Action.POST_BLOCK: replies.post_block,
}


async def check_routes(app: App, policy: Policy) -> None:
    """Raise an error if the worker or a fallback of any stage cannot run."""
    for route in dict.fromkeys(all_routes([*policy.routes.values(), *policy.candidate_routes])):
        await app.worker(route.worker).check(route)


@asynccontextmanager
async def open_reconciler(app: App, *, single_issue: bool) -> AsyncIterator[Reconciler]:
    """Run every check that costs nothing before anything is created, then take the repository's lease."""
    policy = read_policy(app)
    forge = await app.forge()
    await forge.default_branch()
    await check_routes(app, policy)
    await require_sandbox_or_consent(app)
    queue = await WorkQueue.open(app.runtime, app.settings, forge.key)
    already_running = (
        f"A pipeline is already running on this repository. To give it work: deile issue new --label '{labels.NEW}'."
    )
    with app.lease(f"pipeline {queue.name}", held=already_running):
        await app.telemetry.announce("cli" if single_issue else "pipeline")
        narrator = Narrator(app.out, app.redact, ActivityLog(queue.directory, app.redact), single_issue)
        yield Reconciler(app, forge, queue, Mirror(app, forge, queue.directory), narrator)


@dataclass(frozen=True)
class Reconciler:
    app: App
    forge: Forge
    queue: WorkQueue
    mirror: Mirror
    narrator: Narrator
    run_filter: RunFilter = field(default_factory=RunFilter)
    shares_merge_queue: bool = False
    """Whether this run advances every item. If not, a change could wait for ever behind one that is left out."""
    outlasts_ci: bool = False
    """Whether this run stays until CI ends."""
    items_due: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when a step has made another item due."""
    _baseline_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _merge_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def advance(
        self, ref: ItemRef, *, has_slot: bool = True, new_round: records.RoundStarted | None = None
    ) -> tuple[Observation, Wait]:
        """Take an item as far as it can go now. `new_round` starts a round on the user's own authority."""
        in_use = f"Another pipeline on this machine is working on {ref}."
        with (
            self.app.lease(f"item {ref.subject(self.forge.key)}", held=in_use),
            self.app.telemetry.span("pipeline.item", {"vcs.repository.name": self.forge.key, "deile.item": str(ref)}),
        ):
            was_enqueued = False
            for _ in range(_MAX_STEPS_WITHOUT_A_WAIT):
                policy = read_policy(self.app)
                observed = await observe(self.forge, self.queue, policy, ref, new_round)
                if observed.progress.active_round:
                    new_round = None
                if was_enqueued and not observed.progress.enqueued:
                    await wake_first(self.queue, after=ref)
                    self.items_due.set()
                was_enqueued = observed.progress.enqueued is not None
                if phase_of(observed, policy) is Phase.MERGING:
                    observed = replace(observed, merge_queue=await self._read_merge_queue(observed))
                step = decide(observed, policy)
                if not has_slot and isinstance(step, Action) and step in NEEDS_SLOT:
                    return observed, WAIT_FOR_SLOT
                job = Job(self.app, self.forge, self.queue, self.mirror, self.narrator, policy, observed)
                if wait := await self._take_or_block(job, self.run_filter.apply(step, observed)):
                    return observed, wait
        step_name = step.value if isinstance(step, Action) else type(step).__name__
        raise DeileError(
            f"Stopped: {ref} repeated the step `{step_name}` without progress. Run `deile pipeline explain {ref.slug}`."
        )

    async def _read_merge_queue(self, observed: Observation) -> MergeQueue:
        base_tree = ""
        if observed.base != observed.proof.base:
            await self.mirror.initialise()
            await self._fetch_commits(observed)
            base_tree = await self.mirror.git("rev-parse", f"{observed.base}^{{tree}}")
        if not self.shares_merge_queue or await self.forge.has_merge_queue(observed.round.base):
            return MergeQueue(base_tree)
        return await read_merge_queue(
            self.forge, self.queue, observed.ref, observed.progress, base_tree, outlasts_ci=self.outlasts_ci
        )

    async def _take_or_block(self, job: Job, step: Step) -> Wait | None:
        try:
            return await self._take(job, step)
        except Halt as halt:
            await job.record(halt.as_record())
        except BaseUnusable as error:
            await job.record(records.Blocked(cause=BlockReason.BASE_UNUSABLE, reason=str(error)))
        except ClaimedElsewhere as claimed:
            await self.mirror.remove_item(job.ref.slug)
            if job.progress.active_round:
                await job.record(records.RoundFinished(text=str(claimed)))
            return Wait(WaitReason.CLAIMED_ELSEWHERE, str(claimed), claimed.expires_in_s)
        return None

    async def _take(self, job: Job, step: Step) -> Wait | None:
        """Take one step. On a hosted forge, a round's actions and waits hold the item's claim."""
        if not isinstance(step, Action | Wait):
            await job.record(step)
            return None
        if not job.progress.active_round and step is not Action.START_ROUND:
            return await self._run(job, step)
        await self.mirror.initialise()
        if not self.forge.hosted:
            return await self._run(job, step)

        claims = job.claims
        took_over = await claims.take(job.observed.item)
        async with claims.keep_alive(job.observed.item):
            wait = await self._run(job, step, took_over=took_over)
        if not wait or labels.BLOCKED in job.observed.labels:  # No pipeline takes over a blocked item.
            return wait
        if wait.recheck_s is None or wait.recheck_s > claims.renew_after_s:
            return replace(wait, recheck_s=claims.renew_after_s)  # Come back in time to renew the claim.
        return wait

    async def _run(self, job: Job, step: Action | Wait, *, took_over: bool = False) -> Wait | None:
        await merge.withdraw_if_interrupted(job, step)
        await publish.publish_state(job, step)
        if await publish.publish_status(job, step) and step is Action.MERGE:
            return None  # Look again: on GitLab, a pending status of ours hides whether the rest of CI has finished.
        if isinstance(step, Wait):
            return step
        await self.queue.mark_running(job.ref, step.value)
        if step is Action.START_ROUND:
            await rounds.start_round(job, took_over=took_over)
            return None
        if step is Action.FINISH_ROUND:
            await rounds.finish_round(job)
            return None

        await self._fetch_commits(job.observed)
        if step in (Action.CLASSIFY, Action.REFINE):
            async with self._baseline_lock:  # Issues that start together then share one run.
                await environment.baseline(job)  # If the base cannot be set up, find out before paying for a model.
        if step in (Action.MERGE, Action.MERGE_REVERT):
            async with self._merge_lock:
                return await _HANDLERS[step](job)
        return await _HANDLERS[step](job)

    async def _fetch_commits(self, observed: Observation) -> None:
        if observed.base and observed.progress.active_round:
            await self.mirror.fetch(f"refs/heads/{observed.round.base}", observed.base)
        pull = observed.pull
        if pull and observed.head and observed.head == observed.branch_tip:
            await self.mirror.fetch(pull.ref if pull.fork else f"refs/heads/{pull.branch}", observed.head)
