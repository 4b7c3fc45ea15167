"""Checking, before a model is paid, that its work could be committed."""

from deile_plugin_pipeline.signing import CannotSign, exposed_key
from deile_plugin_pipeline.state.values import BlockReason
from deile_plugin_pipeline.steps.errors import Halt
from deile_plugin_pipeline.steps.job import Job


async def check_delivery(job: Job) -> None:
    """Raise `Halt` if commits must be signed, and signing is broken or unsafe. Repeated calls are cheap."""
    if job.progress.merged or job.round.role == "review":
        return
    user = await job.mirror.user_git()
    if not user.signs:
        return
    with job.sandbox(job.directory) as sandbox:
        key = exposed_key(user, sandbox) if sandbox.backend else None
    if key:
        text = f"Workers could read the signing key at {key}. Move it under ~/.ssh or ~/.gnupg."
        raise Halt(BlockReason.CANNOT_COMMIT, text)
    try:
        await job.mirror.check_signing(user)
    except CannotSign as error:
        raise Halt(BlockReason.CANNOT_COMMIT, str(error)) from error
