"""Holding a change to CI files until a person has approved it. Every commit with new content passes here first."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from deile.internal import printable
from deile_plugin_pipeline.invariants import required
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps.job import Job
from deile_plugin_pipeline.steps.replies import how_to_answer
from deile_support import ci_files
from deile_support.markdown import code_block
from deile_support.text import summarise_list

_MAX_STORED_DIFF = 200_000
_MAX_POSTED_DIFF = 40_000
_PATHS_PER_DIFF = 1000
_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-renames", "--ignore-submodules=none")


@dataclass(frozen=True)
class _CiChange:
    paths: list[str]
    digest: str
    """Of the paths, with their modes and contents."""


async def hold_unless_approved(job: Job, commit: str, parents: Sequence[str]) -> bool:
    """Returns True if the commit must not be pushed yet. It then waits for a person.

    `parents` are the commits on the forge that it builds on, as the pipeline recorded them. A worker can give its own
    commits any parents.
    """
    change = await _unapproved_change(job, commit, parents)
    if not change:
        return False
    diff = await _diff(job, job.base, commit, change.paths)
    await job.record(records.PushHeld(commit=commit, digest=change.digest, paths=tuple(change.paths), diff=diff))
    job.say("push", f"Commit {commit[:8]} changes CI files, so it is not pushed without your approval.", "person")
    job.narrator.show_diff(diff)
    return True


async def needs_approval(job: Job, tree: str, parents: Sequence[str]) -> bool:
    return await _unapproved_change(job, tree, parents) is not None


async def has_superseded_ci_files(job: Job, commit: str, start_commit: str) -> bool:
    """Whether the new commits change a CI file more than once. A person would be shown only its last version."""
    if not job.forge.hosted:
        return False
    git = job.mirror.git
    options = ("--format=", "--name-only", "-z", "--diff-merges=first-parent", *_PLAIN_DIFF)
    log = await git("log", *options, commit, "--not", start_commit, job.base)
    touched_again = [path for path, count in Counter(log.split("\0")).items() if path and count > 1]
    if not touched_again:
        return False
    patterns = await ci_files.patterns_in(git, await ci_files.read_tree(git, commit))
    return bool(ci_files.matching(touched_again, patterns))


async def post_held_push(job: Job) -> None:
    held = required(job.progress.held_push, "a commit that is held")
    is_revert = job.progress.needs_revert
    subject = f"The merge broke {job.round.base}, and its revert" if is_revert else "The change"
    paragraphs = [
        f"{subject} edits CI files. A push would run them with this repository's secrets, so nothing has been pushed.",
        code_block(summarise_list(held.paths)),
        code_block(held.diff[:_MAX_POSTED_DIFF]),
    ]
    if len(held.diff) > _MAX_POSTED_DIFF:
        paragraphs.append(f"That is only the start. Read the rest with `deile pipeline explain {job.ref.slug}`.")
    paragraphs.append(how_to_answer(job.forge.bot_login, held.commit))
    key = job.progress.post_key("push", job.progress.held_push_count)
    await job.forge.comment(job.observed.item, "\n\n".join(paragraphs), key=key)
    await job.record(records.Published(key=key))


async def _unapproved_change(job: Job, revision: str, parents: Sequence[str]) -> _CiChange | None:
    """The CI files whose content is new to the forge, unless a person has approved exactly that content."""
    if not job.forge.hosted:  # A local push starts no CI.
        return None
    git = job.mirror.git
    tree = await ci_files.read_tree(git, revision)
    known = {other: await ci_files.read_tree(git, other) for other in await _known_revisions(job, parents)}
    base = known[job.base]
    changed = [path for path in {*tree, *base} if tree.get(path) != base.get(path)]
    # CI also runs on the merge with the base, where the base's CI files may include a file of the change.
    base_patterns = await ci_files.patterns_in(git, base)
    changed_ci_files = ci_files.matching(changed, base_patterns | await ci_files.patterns_in(git, tree))
    if not changed_ci_files:
        return None
    # A file that was pushed while no CI file included it has not been approved.
    pushed_patterns = base_patterns | await ci_files.patterns_in(git, known[parents[0]])
    unchanged = {
        path
        for path in ci_files.matching(changed_ci_files, pushed_patterns)
        if any(tree.get(path) == other.get(path) for other in known.values())
    }
    paths = sorted(set(changed_ci_files) - unchanged)
    digest = hashlib.sha256(ascii([(path, tree.get(path)) for path in paths]).encode()).hexdigest()
    return _CiChange(paths, digest) if paths and digest not in job.progress.approved_ci_changes else None


async def _known_revisions(job: Job, parents: Sequence[str]) -> list[str]:
    """The base, the parents, where the branch left the base, and what git gives if it merges the base into it."""
    git = job.mirror.git
    start = parents[0]
    revisions = [job.base, *parents]
    if start != job.base:
        revisions.append(await git("merge-base", job.base, start))
    for base in parents[1:]:
        merge = await git.attempt("merge-tree", "--write-tree", "--no-messages", start, base)
        revisions += merge.stdout.decode(errors="replace").split()[:1]
    return list(dict.fromkeys(revisions))


async def _diff(job: Job, old: str, new: str, paths: Sequence[str]) -> str:
    git = job.mirror.git
    parts = []
    for start in range(0, len(paths), _PATHS_PER_DIFF):
        specs = [f":(literal){path}" for path in paths[start : start + _PATHS_PER_DIFF]]
        parts.append(await git("diff", *_PLAIN_DIFF, "--text", old, new, "--", *specs))
    diff = printable("\n".join(parts))
    if len(diff) <= _MAX_STORED_DIFF:
        return diff
    return f"{diff[:_MAX_STORED_DIFF]}\n[Cut. Read all of it with: git --git-dir {git.folder} diff {old} {new}]"
