"""Reading the merge queue: the changes that are ready to merge into one branch, oldest first."""

from collections.abc import Sequence
from dataclasses import dataclass

from deile.api import Forge
from deile.internal import Entry
from deile_plugin_pipeline.decision.step import Action
from deile_plugin_pipeline.invariants import required
from deile_plugin_pipeline.state.item import ItemRef, item_of_subject
from deile_plugin_pipeline.state.merge_records import Dequeued, Enqueued
from deile_plugin_pipeline.state.progress import Progress, read_history
from deile_plugin_pipeline.state.queue import QueueEntry, WorkQueue
from deile_plugin_pipeline.state.records import MergeRequested
from deile_plugin_pipeline.state.values import QueuedChange
from deile_plugin_pipeline.state.waits import WaitReason, WaitsOn

_RECENT_RECORDS = 200
_RECENT_MERGES = 8
_MOVING = (WaitsOn.RUNNING_STEP, WaitsOn.SLOT, WaitsOn.FORGE, WaitsOn.FIRST_CHECK, WaitsOn.RECHECK)
_WAITS_FOR_CI = (WaitReason.CI_PENDING, WaitReason.CI_SETTLING, WaitReason.PULL_REQUEST_LAGGING)
_AFTER_A_MERGE = {action.value for action in (Action.FINISH_MERGE, Action.FOLLOW_UP, Action.FINISH_ROUND)}


@dataclass(frozen=True)
class MergeQueue:
    """The queue as one change sees it."""

    base_tree: str = ""
    is_shared: bool = False
    """False if the change goes alone: under `deile solve`, or where the forge has a queue of its own."""
    ahead: tuple[QueuedChange, ...] = ()
    behind: tuple[QueuedChange, ...] = ()
    upcoming: int = 0
    """How many other issues are on their way to the queue, with no need of a person."""
    base_may_be_reverted: bool = False
    """Whether another issue is checking its merge, or reverting it."""


async def read_merge_queue(
    forge: Forge, queue: WorkQueue, ref: ItemRef, progress: Progress, base_tree: str, *, outlasts_ci: bool
) -> MergeQueue:
    """`outlasts_ci` says that this run stays until CI ends."""
    base_branch = required(progress.round, "a round").base
    own = progress.enqueued
    ahead: list[QueuedChange] = []
    behind: list[QueuedChange] = []
    members = await _members(queue)
    for other, entry in members.items():
        if other != ref and entry.record.base_branch == base_branch:
            place = behind if own and own.id < entry.id else ahead
            place.append(QueuedChange(issue=other.number, head=entry.record.head))
    if ahead or not own:
        return MergeQueue(base_tree, is_shared=True, ahead=tuple(ahead), behind=tuple(behind))
    others = [
        entry
        for entry in await queue.entries()
        if entry.ref != ref and entry.ref not in members and queue.in_shard(entry.ref)
    ]
    return MergeQueue(
        base_tree,
        is_shared=True,
        behind=tuple(behind),
        upcoming=sum(_is_upcoming(entry, outlasts_ci) for entry in others),
        base_may_be_reverted=await _base_may_be_reverted(forge, queue, others),
    )


async def wake_first(queue: WorkQueue, *, after: ItemRef) -> None:
    """Only the first change for each branch acts, so no other needs to know that the item `after` has moved on."""
    first = {entry.record.base_branch: ref for ref, entry in reversed((await _members(queue)).items())}
    if after not in first.values():
        for ref in first.values():
            await queue.wake(ref)


async def _members(queue: WorkQueue) -> dict[ItemRef, Entry[Enqueued]]:
    """In order. One that has stopped, for example on an error, is left out so that it holds up no other."""
    joined: dict[ItemRef, Entry[Enqueued]] = {}
    for entry in await queue.runtime.ledger.read(Enqueued, Dequeued, last=_RECENT_RECORDS):
        ref = item_of_subject(entry.subject, queue.repo)
        if ref and queue.in_shard(ref):
            joined.pop(ref, None)
            if isinstance(entry.record, Enqueued):
                joined[ref] = Entry(entry.id, entry.at, entry.session, entry.subject, entry.record)
    return {ref: entry for ref, entry in joined.items() if (row := await queue.entry(ref)) and row.waits_on in _MOVING}


def _is_upcoming(entry: QueueEntry, outlasts_ci: bool) -> bool:
    if entry.ref.is_pull_request:
        return False
    if entry.waits_on is WaitsOn.RUNNING_STEP:
        return entry.text not in _AFTER_A_MERGE
    return entry.waits_on in (WaitsOn.SLOT, WaitsOn.RECHECK) or (outlasts_ci and entry.wait_reason in _WAITS_FOR_CI)


async def _base_may_be_reverted(forge: Forge, queue: WorkQueue, others: Sequence[QueueEntry]) -> bool:
    ledger = queue.runtime.ledger
    merging = {entry.subject for entry in await ledger.read(MergeRequested, last=_RECENT_MERGES)}
    for entry in others:
        subject = entry.ref.subject(queue.repo)
        if subject not in merging or entry.waits_on not in _MOVING:
            continue
        progress = Progress.of(await read_history(ledger, subject))
        if progress.needs_revert:
            return True
        if progress.delivered and progress.merge_request and not progress.merged:
            pull = await forge.pull_request(progress.delivered.pull_request)
            if pull and pull.state == "merged":
                return True
    return False
