"""Delivery: committing the implementer's work, pushing it, and opening the pull request."""

from deile.api import PullRequest, Record
from deile.internal import printable
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.markdown import quote
from deile_plugin_pipeline.mirror import PushRefused
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.values import BlockReason
from deile_plugin_pipeline.steps.commit import commit_work
from deile_plugin_pipeline.steps.errors import Halt
from deile_plugin_pipeline.steps.job import Job
from deile_plugin_pipeline.steps.merge import merge_closes_issue
from deile_plugin_pipeline.steps.push_approval import hold_unless_approved
from deile_plugin_pipeline.steps.working_clone import WorkingClone
from deile_support.markdown import code_block


async def deliver(job: Job) -> None:
    clone = WorkingClone(job)
    result = await commit_work(job, clone)
    if isinstance(result, records.AttemptFailed):
        if result.cause == "no_change" and _may_change_nothing(job):
            await job.record(_reply(job, "I changed nothing."))
        else:
            await _fail(job, result)
        return

    commit = result
    if await hold_unless_approved(job, commit, clone.parents):
        return
    if not await _push(job, commit, clone.start_commit):
        return
    pull = job.pull if job.observed.head else await _open_pull_request(job)
    new_records: list[Record] = [records.Delivered(commit=commit, pull_request=pull.number)]
    if job.progress.open_requests:
        target = pull.url or job.round.branch
        outcome = f"I pushed {commit[:12]} to {target}. Its evidence comment will show what is proven."
        new_records.append(_reply(job, outcome))
    await job.record(*new_records)
    clone.save_parents(commit)


def _may_change_nothing(job: Job) -> bool:
    """True if the implementer only had requests to handle. They may have been questions."""
    progress = job.progress
    issue_is_unimplemented = progress.is_issue_round and not job.observed.head
    return bool(progress.open_requests) and not progress.unresolved_failures and not issue_is_unimplemented


def _reply(job: Job, outcome: str) -> records.ReplyPrepared:
    summary = job.implementation.summary
    text = f"{quote(summary)}\n\n{outcome}" if summary else outcome
    if not job.round.wording and not job.ref.is_pull_request:
        text += (
            " I did not read this issue's text, because nobody with write access has authorised it."
            f" Adding the label `{labels.NEW}` does that."
        )
    return records.ReplyPrepared(text=text)


async def _push(job: Job, commit: str, start_commit: str) -> bool:
    """False if someone else has pushed to the branch. That is recorded as a failed attempt."""
    branch = job.round.branch
    replacing = start_commit if await _branch_is_ours(job, start_commit) else None
    try:
        with job.span("git.push", {"vcs.ref.head.revision": commit}) as span:
            if await job.mirror.push(commit, f"refs/heads/{branch}", replacing=replacing):
                return True
            span["error.type"] = "overtaken"
    except PushRefused as refusal:
        raise Halt(BlockReason.CANNOT_PUSH, f"The forge refuses the push to {branch}: {refusal}") from refusal
    if not job.observed.head:
        text = f"The branch {branch} exists already, with other commits. Rename or delete it."
        raise Halt(BlockReason.CANNOT_PUSH, text)
    text = f"Someone pushed to {branch} meanwhile, so the work starts again from their commit."
    await _fail(job, records.AttemptFailed(cause="delivery", head=await job.forge.tip(branch), text=text))
    return False


async def _branch_is_ours(job: Job, start_commit: str) -> bool:
    """True if the branch has our open pull request, or is unchanged since our pull request was closed."""
    if job.observed.head:
        return True
    closed = job.observed.pull
    return closed is not None and closed.head == start_commit == await job.forge.tip(job.round.branch)


async def _open_pull_request(job: Job) -> PullRequest:
    closes = job.ref.number if merge_closes_issue(job) else None
    # A forge can make the message of a merge or a squash out of the title and the body.
    title = printable(job.title)
    body = printable(code_block(job.implementation.summary))
    if not closes:
        body += f"\n\nRefs {job.observed.item.url or job.ref}"
    with job.span("forge.pr_open") as span:
        pull = await job.forge.open_pull_request(job.round.branch, job.round.base, title, body, closes=closes)
        span["vcs.change.id"] = str(pull.number)
    return pull


async def _fail(job: Job, failure: records.AttemptFailed) -> None:
    await job.record(failure)
    job.say("implement", failure.text, "failed")
    job.narrator.show_excerpt(failure.output)
