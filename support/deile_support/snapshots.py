"""Taking a snapshot of a work tree, as a git tree object."""

from deile._system.git import Git, GitError


async def snapshot_tree(git: Git, *, skip_unstorable: bool = False) -> str:
    """Stage every file that is not ignored, and return the id of the resulting tree.

    Set `GIT_INDEX_FILE` in `git.env` to leave the repository's own index alone. With `skip_unstorable`, what git cannot
    store, such as an empty nested repository, is left out instead of being an error.
    """
    if skip_unstorable:
        added = await git.attempt("add", "--all", "--ignore-errors")
        if added.code not in (0, 1):  # 1 means that something was skipped.
            raise GitError(f"git add failed: {added.text.strip()[-4000:]}")
    else:
        await git("add", "--all")
    return await git("write-tree")


async def snapshot_clone(clone: Git, *, skip_unstorable: bool = False) -> str:
    """Snapshot the clone of a worker that has ended. The index is unlocked first, in case the worker was killed."""
    (clone.folder / ".git" / "index.lock").unlink(missing_ok=True)
    return await snapshot_tree(clone, skip_unstorable=skip_unstorable)
