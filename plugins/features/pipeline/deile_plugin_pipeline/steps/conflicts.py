"""Resolving, with no model, a conflict that arises because two changes add tests at the same place in a file."""

import re
from dataclasses import replace

from deile.internal import temporary_directory
from deile_plugin_pipeline.steps import acceptance_files
from deile_plugin_pipeline.steps.job import Job
from deile_plugin_pipeline.steps.push_approval import needs_approval
from deile_support.verification import Verification

_CONFLICT_OVER_OLD_LINES = re.compile(r"^\|{7} .*\n(?!={7}\r?$)", re.MULTILINE)


async def tree_with_both_sides(job: Job) -> str | None:
    """The tree of merging the base into the branch. None unless each conflict is between added lines in a test file."""
    git = job.mirror.git
    merge = await git.attempt("merge-tree", "--write-tree", "--no-messages", "--name-only", "-z", job.base, job.head)
    tree, *conflicts = filter(None, merge.stdout.decode(errors="replace").split("\0"))
    if not conflicts or not all(map(Verification.of(job.app).is_test, conflicts)):
        return None
    fork = await git("merge-base", job.base, job.head)
    with temporary_directory() as directory:
        index = replace(git, env={**git.env, "GIT_INDEX_FILE": str(directory / "index")})
        await index("read-tree", tree)
        for path in conflicts:
            text = await _both_sides(job, fork, path)
            if text is None:
                return None
            await acceptance_files.add_to_index(index, path, text)
        resolved = await index("write-tree")
    # A CI file can be among the tests. Its conflict goes to the implementer, and then to a person.
    return None if await needs_approval(job, resolved, [job.head, job.base]) else resolved


async def _both_sides(job: Job, fork: str, path: str) -> str | None:
    git = job.mirror.git
    on_base, ancestor, own = [
        await acceptance_files.read_text(git, commit, path) for commit in (job.base, fork, job.head)
    ]
    if on_base is None or ancestor is None or own is None:
        return None
    with_markers = await acceptance_files.merge_texts(job, on_base, ancestor, own)
    if _CONFLICT_OVER_OLD_LINES.search(with_markers):
        return None
    return await acceptance_files.merge_texts(job, on_base, ancestor, own, "--union")
