"""The implement stage."""

import time

from deile.api import GitError, Unreadable
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps import briefing
from deile_plugin_pipeline.steps.answers import Implementation
from deile_plugin_pipeline.steps.delivering import stage_all, working_clone
from deile_plugin_pipeline.steps.dispatch import Unfinished, dispatch
from deile_plugin_pipeline.steps.job import Halt, Job


async def implement(job: Job) -> None:
    progress, began, folder = job.progress, time.monotonic(), await working_clone(job)
    job.say("implement", f"Attempt {len(progress.failures) + 1}{', resumed' if progress.session else ''}")
    fields = {"commands": briefing.commands(job, await job.recipe()), "feedback": briefing.feedback(job)}
    fields |= {"requests": briefing.requests(job), "type": progress.scope.kind or "request"}
    fields["role"] = briefing.role(job, "debugger" if progress.scope.kind == "bug" else "developer")
    try:
        answer = await dispatch(job, "implement", folder, Implementation, **fields)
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
    await job.record(records.Implemented(summary=answer.summary, claims=claims, commit_message=answer.commit_message))
    job.say("implement", f"It says: {answer.summary}")
