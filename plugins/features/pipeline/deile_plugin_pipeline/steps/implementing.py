"""The implement stage."""

import time

from deile.api import GitError, Unreadable
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps import environment, implement_brief
from deile_plugin_pipeline.steps.answers import Implementation
from deile_plugin_pipeline.steps.delivering import stage_all, starting_commit, working_clone
from deile_plugin_pipeline.steps.dispatch import Unfinished, dispatch
from deile_plugin_pipeline.steps.job import Halt, Job


async def implement(job: Job) -> None:
    progress, fields = job.progress, await implement_brief.fields(job)
    began, folder = time.monotonic(), await working_clone(job)
    job.say("implement", f"Attempt {len(progress.failures) + 1}{', resumed' if progress.session else ''}")
    needed = await environment.for_worker(job, starting_commit(job))
    try:
        answer = await dispatch(job, "implement", folder, Implementation, needed, **fields)
    except Unreadable:
        answer = Implementation(summary="The implementer gave no readable summary.")  # The proof does not need one.
    except Unfinished as unfinished:
        with job.sandbox(folder) as sandbox:
            clone = job.mirror.confined(folder, sandbox)
            try:
                await stage_all(clone)
                tree = await clone("write-tree")
            except GitError:
                tree = ""
        await job.record(unfinished.record("implement", seconds=time.monotonic() - began, tree=tree))
        job.say("implement", f"{unfinished} Its edits are kept.", "failed")
        return
    if answer.blocked:
        reason = answer.blocked if isinstance(answer.blocked, str) else answer.summary
        raise Halt(f"The implementer cannot go on: {reason.rstrip('.')}.")
    claims = tuple(claim for claim in answer.claims if claim.command.strip())
    commands = answer.commands if answer.commands and answer.commands.verify else None
    commands = commands or (progress.work.commands if progress.work else None)
    await job.record(
        records.Implemented(
            summary=answer.summary, claims=claims, commit_message=answer.commit_message, commands=commands
        )
    )
    job.say("implement", f"It says: {answer.summary}")
