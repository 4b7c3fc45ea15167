"""Finding out before a model is paid that its work could not be delivered."""

from deile_plugin_pipeline.signing import CannotSign, exposed_key
from deile_plugin_pipeline.steps.job import Halt, Job


async def check_delivery(job: Job) -> None:
    """Raise `Halt` now if work that is yet to be paid for could not be committed. Cheap when repeated."""
    if job.progress.merged or job.round.role == "review":
        return
    user = await job.mirror.user_git()
    if not user.signs:
        return
    with job.sandbox(job.folder) as sandbox:
        if sandbox.backend and (key := exposed_key(user, sandbox)):
            raise Halt(f"Workers could read the signing key at {key}. Move it under ~/.ssh or ~/.gnupg.")
    try:
        await job.mirror.check_signing(user)
    except CannotSign as error:
        raise Halt(str(error)) from error
