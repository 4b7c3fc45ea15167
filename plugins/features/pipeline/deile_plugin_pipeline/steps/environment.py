"""Getting test environments and the base's test results from the verify plugin."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from deile.internal import BaseUnusable, EnvironmentSpec, PreparedCheckout
from deile_plugin_pipeline.steps.job import Job
from deile_support.verification import Baseline, Source, Verification


async def source(job: Job) -> Source:
    """The repository as the verify plugin sees it, with any test commands that a person has approved."""
    approved = job.progress.approved_setup
    commands: tuple[tuple[str, ...], tuple[str, ...]] | None
    if approved and approved.unapproved_commands:
        commands = (approved.unapproved_commands.setup, approved.unapproved_commands.verify)
    else:
        commands = await Verification.of(job.app).confirmed_commands(job.forge.key)
    return Source(job.mirror.git, job.forge.key, (await job.forge.remote()).url, commands, job.mirror.checkouts)


async def baseline(job: Job) -> Baseline:
    """The results of the tests on the base, usually from a cache. Raises `BaseUnusable`."""

    def report(text: str) -> None:
        job.view.forget()  # Results that are at hand report nothing. Any others may take minutes.
        job.say("baseline", text)

    return await Verification.of(job.app).baseline(await source(job), job.base, report)


async def for_worker(job: Job, commit: str) -> EnvironmentSpec:
    """The environment for a clone at `commit`.

    It is built from that commit's base, or from an ancestor whose new dependencies a person has approved.
    """
    git = job.mirror.git
    approved = job.progress.approved_setup
    if approved and approved.unapproved_dependencies and await git.contains(commit, approved.head):
        built_from = approved.head
    else:
        built_from = await git("merge-base", job.base, commit)
    return Verification.of(job.app).environment(await source(job), built_from)


@asynccontextmanager
async def prepared(job: Job, clone: Path, commit: str) -> AsyncIterator[PreparedCheckout]:
    """Install the project's tools in a clone.

    If this machine cannot build them, the clone is left as it is. The proof may run on a machine that can.
    """
    async with AsyncExitStack() as exits:
        checkout = PreparedCheckout()
        with suppress(BaseUnusable):
            environment_spec = await for_worker(job, commit)
            preparing = Verification.of(job.app).prepare(clone, environment_spec, partial(job.say, "implement"))
            checkout = await exits.enter_async_context(preparing)
        yield checkout
