"""What the steps ask of the verify plugin before there is a change to prove."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from deile.api import Baseline, BaseUnusable, EnvironmentSpec, PreparedCheckout, Source, Verification
from deile_plugin_pipeline.steps.job import Job


async def source(job: Job) -> Source:
    approved = job.progress.approved_setup
    if proposal := approved and approved.unapproved_commands:
        commands: tuple[tuple[str, ...], tuple[str, ...]] | None = (proposal.setup, proposal.verify)
    else:
        commands = await Verification.of(job.app).confirmed_commands(job.forge.key)
    return Source(job.mirror.git, job.forge.key, (await job.forge.remote()).url, commands)


async def baseline(job: Job) -> Baseline:
    """Raises `BaseUnusable`."""
    return await Verification.of(job.app).baseline(await source(job), job.base, partial(job.say, "baseline"))


async def for_worker(job: Job, commit: str) -> EnvironmentSpec:
    """For a clone at `commit`: the environment of its base, or of a commit whose dependencies a person approved."""
    git, approved = job.mirror.git, job.progress.approved_setup
    if approved and approved.unapproved_dependencies and await git.contains(commit, approved.head):
        built_from = approved.head
    else:
        built_from = await git("merge-base", job.base, commit)
    return Verification.of(job.app).environment(await source(job), built_from)


@asynccontextmanager
async def prepared(job: Job, folder: Path, commit: str) -> AsyncIterator[PreparedCheckout]:
    """Put the project's tools into a checkout, if this machine can build them. The verifier's may have others."""
    async with AsyncExitStack() as exits:
        checkout = PreparedCheckout()
        with suppress(BaseUnusable):
            needed = await for_worker(job, commit)
            preparing = Verification.of(job.app).prepare(folder, needed, partial(job.say, "implement"))
            checkout = await exits.enter_async_context(preparing)
        yield checkout
