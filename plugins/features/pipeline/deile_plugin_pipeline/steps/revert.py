"""Reverting a merge that broke the base, through a pull request, and sending the issue back to the implementer."""

from contextlib import suppress
from dataclasses import asdict

from deile.api import MergeWaits, PullRequest, Record
from deile.internal import GitError, one_line, printable
from deile_plugin_pipeline.invariants import required
from deile_plugin_pipeline.mirror import PushRefused
from deile_plugin_pipeline.signing import CannotSign
from deile_plugin_pipeline.state import merge_records, records
from deile_plugin_pipeline.state.item import REVERT_SUFFIX
from deile_plugin_pipeline.state.values import BlockReason, Check
from deile_plugin_pipeline.state.waits import Wait, WaitReason
from deile_plugin_pipeline.steps import commit_message
from deile_plugin_pipeline.steps.job import Job
from deile_plugin_pipeline.steps.merge_check import new_failures, post_failure, report_broken_base
from deile_plugin_pipeline.steps.proof import check_merged
from deile_plugin_pipeline.steps.push_approval import hold_unless_approved
from deile_plugin_pipeline.steps.status import Status, post_status
from deile_support.markdown import code_block, code_span

_MAX_REVERTS = 2
_MAX_FORGE_RECHECK_S = 15
_POLLS_BETWEEN_TRIES = 5


async def open_revert(job: Job) -> None:
    tree = await _tree_to_propose(job)
    if not tree:
        return
    # A branch that exists is from before a crash. `check_revert` makes sure that it holds the revert and nothing else.
    if not await job.forge.tip(_branch(job)) and not await _push(job, tree, replacing=None):
        return
    merged = _merged(job)
    body = f"The merge of {job.pull.url or job.pull.branch} broke {job.round.base}. Refs {job.issue.url or job.ref}"
    body += f"\n\n{code_block(merged.broken or '', merged.output)}\n\nTo keep the merge, close this pull request."
    pull = await job.forge.open_pull_request(_branch(job), job.round.base, _title(job), printable(body))
    await post_failure(job, merged, f"The merge broke {job.round.base}. I am reverting it in {_name(pull)}.")
    await job.record(merge_records.RevertOpened(pull_request=pull.number))
    job.say("revert", f"Opened {_name(pull)} to revert {merged.commit[:8]}.")


async def check_revert(job: Job) -> None:
    """Compare with the base before the merge. Beside the broken base, what the merge broke would not be blamed."""
    pull = _pull(job)
    tree = await _tree_to_propose(job)
    if not tree:
        return
    if pull.state == "closed":
        await _abandon(job, f"The revert, {_name(pull)}, was closed.")
        return
    await job.mirror.fetch(f"refs/heads/{pull.branch}", pull.head)
    failure: Check | None
    if await job.mirror.git.combine(job.base, pull.head) == tree:
        commit = await job.mirror.combined_commit(job.base, pull.head, tree, job.ref.slug)
        checks = await check_merged(job, _base_before(job), commit)
        failures = await new_failures(job, _base_before(job), checks)
        failure = Check(**asdict(failures[0])) if failures else None
    else:
        failure = Check(name="diff", outcome="failed", text="Its branch holds something other than the revert.")
    await job.record(merge_records.RevertTested(head=pull.head, base=job.base, failure=failure))
    if failure:
        job.say("revert", failure.text, "failed")
    else:
        job.say("revert", "With the revert, nothing fails that passed before the merge.", "passed")


async def merge_revert(job: Job) -> Wait | None:
    pull = _pull(job)
    failure = required(job.progress.revert_test, "a test of its revert").failure
    if failure:
        await post_status(job, pull, Status("failed", failure.text))
        return await _wait_for_person(job, f"It fails its checks: {code_span(failure.text)}.")
    await post_status(job, pull, Status("passed", "Nothing fails that passed before the merge."), retry=True)
    if job.policy.merge != "auto":
        return await _wait_for_person(job, f"pipeline.merge is `{job.policy.merge}`.")
    try:
        await job.forge.merge(pull, onto=job.base, message=commit_message.publishable(job, _title(job)))
    except MergeWaits as obstacle:
        if await job.forge.tip(job.round.base) != job.base:
            return None
        if obstacle.until == "updated" and not await job.mirror.git.contains(pull.head, job.base):
            tree = await _tree_to_propose(job)
            if tree:
                await _push(job, tree, replacing=pull.head)
            return Wait(WaitReason.REVERT_PENDING, f"Bringing {_name(pull)} up to date with its base.", 1)
        waited_s = (job.observed.now - pull.updated).total_seconds()
        if obstacle.until != "forge" or waited_s > job.policy.ci_timeout_s:
            return await _wait_for_person(job, str(obstacle))
        recheck_s = min(max(1, waited_s / 2), _MAX_FORGE_RECHECK_S)
        return Wait(WaitReason.REVERT_PENDING, f"The revert, {_name(pull)}, is waiting. {obstacle}", recheck_s)
    return None


async def reopen(job: Job) -> None:
    """The next attempt starts from the base, because git would leave out commits that it has merged once already."""
    merged = _merged(job)
    progress = job.progress
    await job.forge.reopen_issue(job.issue.number)
    await post_failure(job, merged, f"The merge broke {job.round.base}, so I reverted it and reopened this issue.")
    pulls = [job.pull, job.observed.revert_pull] if job.observed.revert_pull else [job.pull]
    for pull in pulls:
        with suppress(GitError):  # The forge's rules may forbid it, and the branch does no harm.
            await job.mirror.push(None, f"refs/heads/{pull.branch}", replacing=pull.head)
    await job.mirror.remove_item(job.ref.slug, *(f"refs/heads/{pull.branch}" for pull in pulls))

    text = (
        f"The change was merged, broke {job.round.base} and was reverted. {merged.broken} The next attempt starts from"
        f" the base, and `git diff {_base_before(job)[:12]} {merged.commit[:12]}` shows the reverted change."
    )
    branch = job.ref.branch(job.policy.pipeline_name, f"-{progress.merge_count + 1}")
    new_records: list[Record] = [
        merge_records.Reverted(commit=merged.commit, branch=branch),
        records.AttemptFailed(cause="reverted", head=None, text=text, output=merged.output),
        records.Published(key=f"seen:{merged.commit[:10]}"),  # The inbox then stops saying that the base is broken.
    ]
    reverts = progress.revert_count + 1
    if reverts >= _MAX_REVERTS:
        reason = f"{reverts} merges for this issue have been reverted. {merged.broken}"
        new_records.append(records.Blocked(cause=BlockReason.REVERTED, reason=reason))
    await job.record(*new_records)
    job.say("revert", f"Reverted {merged.commit[:8]}, and reopened the issue.", "passed")


async def _tree_to_propose(job: Job) -> str | None:
    """The base without the merge. If that conflicts or is not needed, it ends the revert and returns None."""
    git = job.mirror.git
    old_tree = await git("rev-parse", f"{_base_before(job)}^{{tree}}")
    undo = await job.mirror.draft_commit(old_tree, [_merged(job).commit], job.ref.slug)
    was_removed = not await git.contains(job.base, _merged(job).commit)  # By a force push.
    tree = await git.combine(job.base, undo)
    if was_removed or tree == await git("rev-parse", f"{job.base}^{{tree}}"):
        await reopen(job)
        return None
    if await _base_is_repaired(job):
        await _keep_merge(job)
        return None
    if tree is None:
        await _abandon(job, "The revert conflicts with later commits.")
    return tree


async def _base_is_repaired(job: Job) -> bool:
    if job.base == _merged(job).commit:
        return False
    checks = await check_merged(job, _base_before(job), job.base, [job.progress])
    return not await new_failures(job, _base_before(job), checks)


async def _keep_merge(job: Job) -> None:
    merged = _merged(job)
    reason = f"A later commit has repaired {job.round.base}, so the merge stays."
    await post_failure(job, merged, f"The merge broke {job.round.base}. {reason}")
    if tip := await job.forge.tip(_branch(job)):
        await job.mirror.fetch(f"refs/heads/{_branch(job)}", tip)
        if f"This reverts {merged.commit}" in await job.mirror.git("log", "-1", "--format=%B", tip):
            with suppress(GitError):  # Deleting the branch closes its pull request.
                await job.mirror.push(None, f"refs/heads/{_branch(job)}", replacing=tip)
    seen = records.Published(key=f"seen:{merged.commit[:10]}")
    await job.record(merge_records.RevertAbandoned(reason=reason, is_repaired=True), seen)
    job.say("revert", reason, "passed")


async def _push(job: Job, tree: str, *, replacing: str | None) -> bool:
    message = commit_message.publishable(job, f"{_title(job)}\n\nThis reverts {_merged(job).commit}.")
    try:
        commit = await job.mirror.commit(await job.mirror.user_git(), tree, [job.base], message)
        if await hold_unless_approved(job, commit, [job.base]):
            return False
        return await job.mirror.push(commit, f"refs/heads/{_branch(job)}", replacing=replacing)
    except (CannotSign, PushRefused) as error:
        await _abandon(job, f"The revert cannot be pushed: {error}")
        return False


async def _abandon(job: Job, reason: str) -> None:
    await report_broken_base(job, _merged(job), reason)
    await job.record(merge_records.RevertAbandoned(reason=reason))
    job.say("revert", reason, "failed")


async def _wait_for_person(job: Job, reason: str) -> Wait:
    text = (
        f"The merge broke {job.round.base}, and its revert, {_name(_pull(job))}, needs a person. {reason}"
        " Merge the revert, or close it to keep the merge."
    )
    await post_failure(job, _merged(job), text)
    return Wait(WaitReason.REVERT_STUCK, text, job.policy.poll_s * _POLLS_BETWEEN_TRIES)


def _merged(job: Job) -> records.Merged:
    return required(job.progress.merged, "a merge")


def _base_before(job: Job) -> str:
    return required(_merged(job).revert_to, "a merge to revert")


def _pull(job: Job) -> PullRequest:
    return required(job.observed.revert_pull, "a pull request with the revert")


def _branch(job: Job) -> str:
    return f"{job.round.branch}{REVERT_SUFFIX}"


def _title(job: Job) -> str:
    return f'Revert "{one_line(printable(job.title), 62)}"'


def _name(pull: PullRequest) -> str:
    return pull.url or f"pull request {pull.number}"
