"""The merge, and what follows it."""

from deile.api import MergeWaits, one_line
from deile_plugin_pipeline import records
from deile_plugin_pipeline.decide import Wait
from deile_plugin_pipeline.job import Job
from deile_plugin_pipeline.markdown import block
from deile_plugin_pipeline.proof import try_commit


async def merge(job: Job) -> Wait | None:
    pull, progress = job.seen.pull, job.seen.progress
    assert pull and progress.base
    if not (progress.held and progress.held.head == job.head):
        await job.record(records.Merging(head=job.head, base=job.base))
    message = f"Merge {job.branch}: {one_line(job.seen.issue.title, 72)}\n"
    try:
        await job.forge.merge(pull, onto=job.base, message=message)
    except MergeWaits as error:
        if (await job.forge.tip(progress.base), await job.forge.tip(job.branch)) != (job.base, job.head):
            return None  # A branch moved. The next look sees that, and verifies afresh.
        if (held := records.MergeHeld(head=job.head, reason=str(error))) != progress.held:
            await job.record(held)
        return Wait("person", f"Proven and approved, but the merge waits. {error}")
    return None


async def finish(job: Job) -> None:
    """Compare what was merged with what was verified, and clean up."""
    pull, progress = job.seen.pull, job.seen.progress
    if not progress.merged:
        assert pull
        commit = pull.merge_commit or pull.head
        await job.mirror.fetch(pull.base, commit)
        tree, proof, broken = await job.mirror.git("rev-parse", f"{commit}^{{tree}}"), progress.proof, None
        if not proof or proof.tree != tree or proof.having("failed"):
            job.say("merge", f"The merged tree of {commit[:8]} is not one that was proven. Verifying it.")
            recipe = await job.recipe()
            if failure := await try_commit(job, commit, recipe.setup, recipe.verify):
                broken = f"{failure} on the merged commit {commit[:8]}."
                await job.forge.comment(job.seen.issue, block(f"{broken}\n\n{failure.output}"), key="broken")
        await job.record(records.Merged(commit=commit, broken=broken))
        job.say("merge", broken or f"Merged into {pull.base} as {commit[:8]}.", "failed" if broken else "passed")
    await job.mirror.forget(job.number, job.branch)
