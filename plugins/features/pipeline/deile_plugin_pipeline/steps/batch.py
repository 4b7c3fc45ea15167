"""Testing a batch of the merge queue. `decision.merge_queue` chooses the changes."""

import re
from collections.abc import Sequence
from dataclasses import asdict

from deile_plugin_pipeline.decision.merge_queue import next_batch, passed_batch
from deile_plugin_pipeline.decision.phase import Phase, phase_of
from deile_plugin_pipeline.observing.observation import Observation
from deile_plugin_pipeline.observing.observe import observe
from deile_plugin_pipeline.state.item import ItemNotFound, ItemRef
from deile_plugin_pipeline.state.merge_records import BatchTested, Dequeued
from deile_plugin_pipeline.state.values import Check, QueuedChange
from deile_plugin_pipeline.steps.job import Job
from deile_plugin_pipeline.steps.proof import proof_applies, run_checks
from deile_support.change import Change
from deile_support.verification import CheckResult

_NO_TESTS = Check(name="verify", outcome="failed", text="No tests were found there.")


async def run_batch(job: Job) -> None:
    members: dict[QueuedChange, Observation] = {}
    trees = [job.observed.merge_queue.base_tree]
    commit = job.base
    for queued in next_batch(job.observed, job.policy):
        is_own = queued.issue == job.ref.number
        member = job.observed if is_own else await _observe_if_ready(job, queued)
        tree = await _tree_with(job, commit, member) if member else None
        if not (member and tree):
            # Its next look finds out why. If it conflicts only with a change ahead of it, it joins again at the end.
            await _dequeue(job, queued)
            if is_own:
                return
            continue
        members[queued] = member
        trees.append(tree)
        commit = await job.mirror.combined_commit(commit, queued.head, tree, job.ref.slug)

    names = ", ".join(f"#{queued.issue}" for queued in members)
    job.say("merge", f"Testing {names} on the base at {job.base[:8]}")
    checks = await run_checks(job, job.base, commit, [member.progress for member in members.values()])
    failure = first_failure(checks, list(members.values()))
    batch = BatchTested(changes=tuple(members), trees=tuple(trees), terms=job.policy.proof_digest, failure=failure)
    async with job.app.store.transaction():
        for member in members.values():
            await job.app.ledger.append(batch, subject=member.ref.subject(job.forge.key))
    if failure:
        job.say("merge", f"With {names}: {failure.text}", "failed")
        job.narrator.show_excerpt(failure.output)
    else:
        job.say("merge", f"The tests and gates pass with {names}.", "passed")


async def rest_of_batch_is_ready(job: Job) -> bool:
    """Ask the forge about the changes that were tested with this one. One that is not ready leaves the queue."""
    batch = None if job.observed.proof.base == job.base else passed_batch(job.observed, job.policy)
    for queued in batch.unmerged(job.observed.merge_queue.base_tree)[1:] if batch else ():
        if not await _observe_if_ready(job, queued):
            await _dequeue(job, queued)
            return False
    return True


def first_failure(checks: Sequence[CheckResult], members: Sequence[Observation]) -> Check | None:
    """A check that needs a person is a failure, unless a person has approved the same finding on one of the changes."""
    approved = {
        _finding(check)
        for member in members
        if member.progress.approved_commit == member.head
        for check in member.proof.checks_with("person")
    }
    for check in checks:
        is_approved = check.outcome == "person" and _finding(check) in approved
        if check.outcome not in ("passed", "reviewer") and not is_approved:
            return Check(**asdict(check))
    return None if any(check.name == "verify" for check in checks) else _NO_TESTS


def _finding(check: Check | CheckResult) -> tuple[str, str]:
    """Without its counts of tests, which other changes alter."""
    return check.name, re.sub(r"\b\d+ ", "", check.text)


async def _tree_with(job: Job, commit: str, member: Observation) -> str | None:
    """The tree of merging the member into `commit`. None if it conflicts, or needs a new proof there."""
    proof = member.proof
    if member.pull:
        await job.mirror.fetch(f"refs/heads/{member.pull.branch}", proof.head)
    change = await Change.between(job.mirror.git, commit, proof.head)
    return change.tree if await proof_applies(job, proof, change) else None


async def _observe_if_ready(job: Job, queued: QueuedChange) -> Observation | None:
    try:
        member = await observe(job.forge, job.queue, job.policy, ItemRef(queued.issue))
    except ItemNotFound:
        return None
    has_news = member.new_requests or member.comment_command or member.edited_text
    is_ready = phase_of(member, job.policy) is Phase.MERGING and member.head == queued.head and not has_news
    return member if is_ready else None


async def _dequeue(job: Job, queued: QueuedChange) -> None:
    ref = ItemRef(queued.issue)
    async with job.app.store.transaction():
        await job.app.ledger.append(Dequeued(), subject=ref.subject(job.forge.key))
        await job.queue.wake(ref)
