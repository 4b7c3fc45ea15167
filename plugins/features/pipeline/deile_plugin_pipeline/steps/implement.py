"""The implement stage: a worker edits the item's clone. `deliver` then commits and pushes the result."""

import time
from pathlib import Path

from deile.internal import GitError, UnreadableAnswer
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.values import BlockReason
from deile_plugin_pipeline.steps import environment, implement_brief
from deile_plugin_pipeline.steps.answers import Implementation
from deile_plugin_pipeline.steps.dispatch import dispatch
from deile_plugin_pipeline.steps.errors import Halt, Unfinished
from deile_plugin_pipeline.steps.job import Job
from deile_plugin_pipeline.steps.working_clone import WorkingClone
from deile_support.snapshots import snapshot_clone


async def implement(job: Job) -> None:
    progress = job.progress
    brief_fields = await implement_brief.fields(job)
    started = time.monotonic()
    clone = WorkingClone(job)
    await clone.prepare()
    attempt = f"Attempt {len(progress.failed_attempts) + 1}"
    job.say("implement", f"{attempt}, resumed" if progress.session else attempt)
    environment_spec = await environment.for_worker(job, clone.start_commit)
    try:
        answer = await dispatch(job, "implement", clone.path, Implementation, environment_spec, **brief_fields)
    except UnreadableAnswer:
        answer = Implementation(summary="The implementer gave no readable summary.")  # The proof does not need one.
    except Unfinished as unfinished:
        tree = await _current_tree(job, clone.path)
        await job.record(unfinished.as_record("implement", seconds=time.monotonic() - started, tree=tree))
        job.say("implement", f"{unfinished} The edits so far are kept.", "failed")
        return
    if answer.blocked:
        reason = answer.blocked if isinstance(answer.blocked, str) else answer.summary
        raise Halt(BlockReason.WORKER_GAVE_UP, f"The implementer cannot continue: {reason.rstrip('.')}.")

    commands = progress.implementation.commands if progress.implementation else None
    if answer.commands and answer.commands.verify:
        commands = answer.commands
    claims = tuple(claim for claim in answer.claims if claim.command.strip())
    await job.record(
        records.Implemented(
            summary=answer.summary, claims=claims, commit_message=answer.commit_message, commands=commands
        )
    )
    job.say("implement", f"The implementer says: {answer.summary}")


async def _current_tree(job: Job, clone: Path) -> str:
    """Identifies the clone's files, so that a later try which changes nothing can be recognised."""
    with job.sandbox(clone) as sandbox:
        git = job.mirror.confined_git(clone, sandbox)
        try:
            return await snapshot_clone(git)
        except GitError:
            return ""
