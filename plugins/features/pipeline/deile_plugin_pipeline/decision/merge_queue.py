"""The next step for a change that is ready to merge.

Only the first change in the queue acts. It tests a batch: itself and the changes behind it, merged in order. If the
batch passes, each change merges when it becomes the first. If it fails, its first half is tested, and so on, until one
change fails alone.
"""

from collections.abc import Iterator

from deile_plugin_pipeline.decision.step import Action, Step
from deile_plugin_pipeline.invariants import required
from deile_plugin_pipeline.observing.observation import Observation
from deile_plugin_pipeline.policy import Policy
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.merge_records import BatchTested, Enqueued
from deile_plugin_pipeline.state.values import QueuedChange
from deile_plugin_pipeline.state.waits import Wait, WaitReason

MAX_BATCH = 8
_MAX_FORGE_DELAY_S = 60
_REVERT_RECHECK_S = 5


def decide_merge(observed: Observation, policy: Policy) -> Step:
    queue = observed.merge_queue
    enqueued = observed.progress.enqueued
    is_proven_on_base = observed.proof.base == observed.base
    if not enqueued and not goes_alone(observed) and (queue.ahead or not is_proven_on_base):
        return Enqueued(head=own_change(observed).head, base_branch=observed.round.base)
    if enqueued and queue.ahead:
        text = f"In the merge queue, behind #{queue.ahead[-1].issue}."
        return Wait(WaitReason.MERGE_QUEUE, text, policy.poll_s)
    if expected_tree(observed, policy):
        return Action.MERGE
    if queue.base_may_be_reverted:
        text = "In the merge queue, until the last merge has been checked or reverted."
        return Wait(WaitReason.MERGE_QUEUE, text, min(policy.poll_s, _REVERT_RECHECK_S))

    failed = _smallest_failed_batch(observed, policy)
    if failed and failed.failure and len(failed.changes) == 1:
        # As for a conflict in the text, the implementer needs the new base in its clone.
        text = f"The change fails on the current base, which is now merged into the clone. {failed.failure.text}"
        return records.AttemptFailed(cause="conflict", head=observed.head, text=text, output=failed.failure.output)
    if enqueued and not failed and queue.upcoming and len(_waiting(observed)) < MAX_BATCH:
        remaining_s = policy.merge_wait_s - (observed.now - enqueued.at).total_seconds()
        if remaining_s > 0:
            text = "In the merge queue, waiting for other changes to test with this one (pipeline.merge_wait_s)."
            return Wait(WaitReason.MERGE_QUEUE, text, remaining_s)
    return Action.TEST_BATCH


def goes_alone(observed: Observation) -> bool:
    """Such a change stays out of the queue. It is still tested on the current base before it merges."""
    progress = observed.progress
    if not observed.merge_queue.is_shared or progress.approved_setup or not observed.proof.ran_tests:
        return True
    hold = progress.merge_hold
    if not (hold and hold.head == observed.head and progress.merge_requested_at):
        return False
    return hold.needs_person or (observed.now - progress.merge_requested_at).total_seconds() > _MAX_FORGE_DELAY_S


def own_change(observed: Observation) -> QueuedChange:
    return QueuedChange(issue=observed.ref.number, head=required(observed.head, "an open pull request"))


def expected_tree(observed: Observation, policy: Policy) -> str | None:
    """The tree that merging now must give. None if no passing run covers the change on the current base."""
    if observed.proof.base == observed.base:
        return observed.proof.tree
    batch = passed_batch(observed, policy)
    return batch.tree_after(own_change(observed)) if batch else None


def passed_batch(observed: Observation, policy: Policy) -> BatchTested | None:
    return next((batch for batch in _current_batches(observed, policy) if not batch.failure), None)


def next_batch(observed: Observation, policy: Policy) -> tuple[QueuedChange, ...]:
    failed = _smallest_failed_batch(observed, policy)
    if not failed:
        return _waiting(observed)[:MAX_BATCH]
    suspects = failed.unmerged(observed.merge_queue.base_tree)
    return suspects[: max(1, len(suspects) // 2)]


def _waiting(observed: Observation) -> tuple[QueuedChange, ...]:
    behind = observed.merge_queue.behind if observed.progress.enqueued else ()
    return (own_change(observed), *behind)


def _current_batches(observed: Observation, policy: Policy) -> Iterator[BatchTested]:
    """The batches that still describe the base and the front of the queue, newest first."""
    waiting = _waiting(observed)
    for batch in reversed(observed.progress.batches):
        unmerged = batch.unmerged(observed.merge_queue.base_tree)
        if unmerged and unmerged == waiting[: len(unmerged)] and batch.terms == policy.proof_digest:
            yield batch


def _smallest_failed_batch(observed: Observation, policy: Policy) -> BatchTested | None:
    failed = [batch for batch in _current_batches(observed, policy) if batch.failure]
    return min(failed, key=lambda batch: len(batch.unmerged(observed.merge_queue.base_tree)), default=None)
