"""The permission rules that a worker must keep to, wherever it runs."""

from pathlib import PurePosixPath

from deile.internal import RuleSource, restrictions
from deile_plugin_pipeline.steps.brief import read_from_base
from deile_plugin_pipeline.steps.job import Job


async def deny_rules(job: Job) -> tuple[str, ...]:
    """The user's rules and the base's, never the change's. A worker has nobody to ask, so an ask rule denies too."""
    found = restrictions(job.app)
    users_directory = PurePosixPath(job.round.directory)
    for source in job.app.capabilities(RuleSource):
        for directory in [*reversed(users_directory.parents), users_directory]:
            for name in source.project_files():
                if text := await _text_on_base(job, directory, name):
                    found |= source.parse(text, job.app.project / directory / name)
    return tuple(str(rule) for rule in (*found.deny, *found.ask))


async def _text_on_base(job: Job, directory: PurePosixPath, name: str) -> str | None:
    # The listing is cached, so a project without such files starts no process for them at each stage.
    top = directory / name.partition("/")[0]
    exists = await job.mirror.git("ls-tree", "--name-only", job.base, "--", f":(literal){top}")
    return await read_from_base(job, str(directory / name)) if exists else None
