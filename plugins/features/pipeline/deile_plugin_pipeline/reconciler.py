"""The loop for one item: observe it, decide the next step and take that step, until the item has to wait."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace

from deile.api import App, DeileError, Forge, RetryLater, UsageError
from deile.internal import BaseUnusable
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.claims import repository_state
from deile_plugin_pipeline.claims.claims import ClaimedElsewhere, ClaimExpiring, Claims, Runner
from deile_plugin_pipeline.claims.encryption import KEY_VARIABLE
from deile_plugin_pipeline.claims.holding import run_with_claim
from deile_plugin_pipeline.decision.decide import decide
from deile_plugin_pipeline.decision.phase import Phase, phase_of
from deile_plugin_pipeline.decision.step import NEEDS_SLOT, Action, Step
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.narration import Narrator
from deile_plugin_pipeline.observing.forge_view import ForgeView
from deile_plugin_pipeline.observing.merge_queue import MergeQueue, read_merge_queue, wake_first
from deile_plugin_pipeline.observing.observation import Observation
from deile_plugin_pipeline.observing.observe import observe
from deile_plugin_pipeline.policy import Policy, all_routes, read_policy
from deile_plugin_pipeline.run_filter import RunFilter
from deile_plugin_pipeline.state import records, setup
from deile_plugin_pipeline.state.activity_log import ActivityLog
from deile_plugin_pipeline.state.item import ItemRef
from deile_plugin_pipeline.state.locations import save_location
from deile_plugin_pipeline.state.queue import WorkQueue
from deile_plugin_pipeline.state.values import BlockReason
from deile_plugin_pipeline.state.waits import WAIT_FOR_SLOT, Wait, WaitReason, WaitsOn
from deile_plugin_pipeline.steps import (
    acceptance,
    batch,
    candidates,
    deliver,
    environment,
    follow_ups,
    implement,
    merge,
    plan,
    publish,
    push_approval,
    replies,
    revert,
    review,
    rounds,
    saved_work,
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
    Action.POST_PLAN: plan.post_plan,
    Action.IMPLEMENT: implement.implement,
    Action.CHOOSE_CANDIDATE: candidates.choose,
    Action.DELIVER: deliver.deliver,
    Action.POST_HELD_PUSH: push_approval.post_held_push,
    Action.POST_REPLY: replies.post_reply,
    Action.RUN_COMMENT_COMMAND: replies.run_comment_command,
    Action.VERIFY: merge.verify_unless_merged,
    Action.READ_CI_FAILURE: review.read_ci_failure,
    Action.ACCEPT_CI_RERUN: review.accept_ci_rerun,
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


_RUNS_THE_CHANGE = (Action.IMPLEMENT, Action.VERIFY, Action.REVIEW)
_KEEPS_THE_VIEW = (Action.START_ROUND, Action.FINISH_MERGE, Action.FOLLOW_UP, Action.FINISH_ROUND)
"""These are mostly quick. Where one is slow, or writes what the `ForgeView` cannot show, it has the view forget."""
_CLAIM_RECHECK_S = 10


async def check_routes(app: App, policy: Policy) -> None:
    """Raise an error if the worker or a fallback of any stage cannot run."""
    for route in dict.fromkeys(all_routes([*policy.routes.values(), *policy.candidate_routes])):
        await app.worker(route.worker).check(route)


def repository_lease(queue: WorkQueue) -> AbstractContextManager[None]:
    already_running = (
        f"A pipeline is already running on this repository. To give it work: deile issue new --label '{labels.NEW}'."
    )
    return queue.runtime.lease(f"pipeline {queue.name}", held=already_running)


@asynccontextmanager
async def open_reconciler(
    app: App, *, single_issue: bool, runner: Runner = "command", has_lease: bool = False
) -> AsyncIterator[Reconciler]:
    """Run every check that costs nothing before anything is created, then take the repository's lease."""
    policy = read_policy(app)
    forge = await app.forge()
    await forge.default_branch()
    await check_routes(app, policy)
    await require_sandbox_or_consent(app)
    queue = await WorkQueue.open(app.runtime, app.settings, forge.key)
    with nullcontext() if has_lease else repository_lease(queue):
        await save_location(app, forge)
        await app.telemetry.announce("cli" if single_issue else "pipeline")
        narrator = Narrator(app.out, app.redact, ActivityLog(queue.directory, app.redact), single_issue)
        mirror = Mirror(app, forge, queue.directory)
        claims = Claims(app, mirror, queue, runner)
        await _find_saved_state(app, queue, mirror, claims, single_issue=single_issue)
        try:
            async with mirror.checkouts.reusing(queue.spare_directory):
                yield Reconciler(app, forge, queue, mirror, claims, narrator)
        finally:
            if runner != "daemon":
                await claims.release_all()


async def _find_saved_state(app: App, queue: WorkQueue, mirror: Mirror, claims: Claims, *, single_issue: bool) -> None:
    """A store that is new to the repository continues with whatever other stores have left on the forge."""
    if claims.runner == "ci_job":
        if not (mirror.forge.hosted and claims.key):
            raise UsageError(
                "A CI job keeps its state on the forge, so it needs a hosted repository, and either a token that stays"
                f" the same from job to job or the secret {KEY_VARIABLE}."
            )
        await repository_state.load(app, mirror, claims.key)
        await setup.leave_marker(queue, mirror)
    cursor, _ = await queue.feed_position()
    if mirror.forge.hosted and cursor is None and not single_issue and claims.runner != "ci_job":
        await setup.read_markers(queue, mirror)
    if mirror.forge.hosted and (cursor is None or single_issue or claims.runner == "ci_job"):
        for ref in await claims.list_on_forge():
            if queue.in_shard(ref) and not single_issue:
                await queue.add_unseen(ref)


@dataclass(frozen=True)
class Reconciler:
    app: App
    forge: Forge
    queue: WorkQueue
    mirror: Mirror
    claims: Claims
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
            view = ForgeView(self.forge)
            for _ in range(_MAX_STEPS_WITHOUT_A_WAIT):
                policy = read_policy(self.app)
                observed = await observe(self.forge, self.queue, policy, ref, new_round, view=view)
                if observed.progress.active_round:
                    new_round = None
                if was_enqueued and not observed.progress.enqueued:
                    await wake_first(self.queue, after=ref)
                    self.items_due.set()
                was_enqueued = observed.progress.enqueued is not None
                job = Job(
                    self.app, self.forge, self.queue, self.mirror, self.claims, self.narrator, policy, observed, view
                )
                if phase_of(observed, policy) is Phase.MERGING:
                    observed = replace(observed, merge_queue=await self._read_merge_queue(job))
                    job = replace(job, observed=observed)
                step = decide(observed, policy)
                if not has_slot and isinstance(step, Action) and step in NEEDS_SLOT:
                    return observed, WAIT_FOR_SLOT
                if wait := await self._take_or_block(job, self.run_filter.apply(step, observed)):
                    return observed, wait
        step_name = step.value if isinstance(step, Action) else type(step).__name__
        raise DeileError(
            f"Stopped: {ref} repeated the step `{step_name}` without progress. Run `deile pipeline explain {ref.slug}`."
        )

    async def _read_merge_queue(self, job: Job) -> MergeQueue:
        observed = job.observed
        base_tree = ""
        if observed.base != observed.proof.base:
            await self.mirror.initialise()
            await job.fetch_commits()
            base_tree = await self.mirror.git("rev-parse", f"{observed.base}^{{tree}}")
        if not self.shares_merge_queue:
            return MergeQueue(base_tree)
        queue = await read_merge_queue(
            self.forge, self.queue, observed.ref, observed.progress, base_tree, outlasts_ci=self.outlasts_ci
        )
        needs_a_queue = base_tree or queue.ahead or observed.progress.enqueued
        if needs_a_queue and await self.forge.has_merge_queue(observed.round.base):
            return MergeQueue(base_tree)
        return queue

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
            if isinstance(claimed, ClaimExpiring):
                return Wait(WaitReason.CLAIM_EXPIRING, str(claimed), min(claimed.expires_in_s, _CLAIM_RECHECK_S))
            return Wait(WaitReason.CLAIMED_ELSEWHERE, str(claimed), claimed.expires_in_s)
        return None

    async def _take(self, job: Job, step: Step) -> Wait | None:
        if not isinstance(step, Action | Wait):
            await job.record(step)
            return None
        if self.forge.hosted:
            return await run_with_claim(job, step, self._run)
        if job.progress.active_round or step is Action.START_ROUND:
            await self.mirror.initialise()
        return await self._run(job, step, False)

    async def _run(self, job: Job, step: Action | Wait, took_over: bool) -> Wait | None:
        """Take the step, and keep the forge up to date with it."""
        self.mirror.forget_user_git()
        await merge.withdraw_if_interrupted(job, step)
        await publish.publish_labels(job, step)
        if isinstance(step, Wait) or (_shows_as_work(job, step) and not await self._is_retry_after_error(job.ref)):
            await publish.publish_comments(job, step if isinstance(step, Wait) else None)
        if await publish.publish_status(job, step) and step is Action.MERGE:
            job.view.forget()  # On GitLab, a pending status of ours hides whether the rest of CI has finished.
            return None
        if isinstance(step, Wait):
            return step
        await self.queue.mark_running(job.ref, step.value)
        try:
            with _forgetting_after(job.view, step):
                wait = await self._act(job, step, took_over=took_over)
        except (RetryLater, BaseUnusable):
            raise
        except DeileError as error:
            with suppress(DeileError):  # The forge may be what failed.
                await publish.publish_comments(await job.with_new_records(), Wait(WaitReason.ERROR, str(error)))
            raise
        if wait:
            await publish.publish_comments(await job.with_new_records(), wait)
        return wait

    async def _is_retry_after_error(self, ref: ItemRef) -> bool:
        """Its status comment stays as it is: an edit would wake the item again, and so defeat the backoff."""
        entry = await self.queue.entry(ref)
        if not entry or entry.waits_on is WaitsOn.RUNNING_STEP:
            return False
        return entry.repeats_after(WaitsOn.ERROR) > 1

    async def _act(self, job: Job, action: Action, *, took_over: bool) -> Wait | None:
        if action is Action.START_ROUND:
            return await rounds.start_round(job, took_over=took_over)
        if action is Action.FINISH_ROUND:
            await rounds.finish_round(job)
            return None
        if self.claims.runner == "ci_job" and action in _RUNS_THE_CHANGE and job.observed.pull and job.pull.fork:
            text = "This pull request is from a fork, and a CI job never runs a fork's code, because it has secrets."
            raise Halt(BlockReason.FORK_IN_CI_JOB, f"{text} Push the commits to a branch of this repository.")
        await job.fetch_commits()
        await saved_work.unpack(job)
        if action in (Action.CLASSIFY, Action.REFINE):
            async with self._baseline_lock:  # Issues that start together then share one run.
                await environment.baseline(job)  # If the base cannot be set up, find out before paying for a model.
            job.view.forget()  # The wait for another issue's run can be as long as the run.
        if action in (Action.MERGE, Action.MERGE_REVERT):
            async with self._merge_lock:
                return await _HANDLERS[action](job)
        return await _HANDLERS[action](job)


@contextmanager
def _forgetting_after(view: ForgeView, action: Action) -> Iterator[None]:
    try:
        yield
    except Exception:
        view.forget()
        raise
    if action not in _KEEPS_THE_VIEW:
        view.forget()


def _shows_as_work(job: Job, action: Action) -> bool:
    """A reply, or another try at a merge that is held, does not interrupt the wait that people are shown."""
    if action is Action.MERGE:
        return not job.progress.merge_hold
    return action in NEEDS_SLOT or action is Action.FINISH_ROUND
