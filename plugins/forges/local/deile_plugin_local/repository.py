"""Git operations on the user's own repository. They never touch uncommitted work."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from deile.api import Git, MergeWaits, UsageError
from deile.internal import GitError, one_line
from deile_plugin_local.refs import RefReader
from deile_support.git_config import git_config_variables


@dataclass(frozen=True)
class Repository:
    git: Git
    git_directory: Path
    """The `.git` directory that all of the repository's worktrees share."""

    @classmethod
    async def find(cls, git: Git) -> "Repository":
        probe = await git.attempt("rev-parse", "--git-common-dir")
        if not probe.ok and "not a git repository" in probe.text:
            raise UsageError(f"{git.folder} is not in a git repository. Run `git init` and make a first commit.")
        # By default git does not sync new commits and refs, so a power cut could undo a merge that is on record.
        git = replace(git, env={**git.env, **git_config_variables(git.env, [("core.fsync", "committed")])})
        if not probe.ok:
            raise GitError(f"git rev-parse failed: {probe.text.strip()[-4000:]}")
        return cls(git, (git.folder / os.fsdecode(probe.stdout).removesuffix("\n")).resolve())

    @cached_property
    def _refs(self) -> RefReader:
        return RefReader(self.git_directory, self.git.env.get("PATH"))

    async def tip(self, branch: str) -> str | None:
        """The commit at the end of a branch. The pipeline asks very often, so git is started only as a fallback."""
        ref = f"refs/heads/{branch}"
        return self._refs.resolve(ref) or await self.git.resolve(ref)

    async def default_branch(self) -> str:
        """The branch to merge into: the one checked out or, on a detached HEAD or a pipeline branch, the main one."""
        current = await self.git("branch", "--show-current")
        if current and not await self.tip(current):
            raise UsageError(f"Branch {current} has no commits yet. Make a first commit: git add -A && git commit.")
        if current and not current.startswith("auto/"):
            return current
        listed = await self.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
        branches = [name for name in listed.split("\n") if name and not name.startswith("auto/")]
        upstream = await self.git("for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/origin/HEAD")
        configured = await self.git("config", "--default", "", "init.defaultBranch")
        for name in (upstream, configured, "main", "master"):
            if name in branches:
                return name
        if len(branches) == 1:
            return branches[0]
        raise UsageError("No branch to merge into is checked out. Run `git switch BRANCH` first.")

    async def check_usable(self, branch: str) -> None:
        """Raise now for problems that would otherwise appear only after a worker has been paid."""
        if await self.tip("auto"):
            raise UsageError(
                "DEILE cannot create its branches auto/issue-N while there is a branch named auto."
                " Rename it with `git branch -m auto NEW_NAME`."
            )
        if (await self.git.attempt("config", "--get-regexp", r"^remote\..*\.promisor$")).ok:
            walk = ("rev-list", "--objects", "--quiet", "--missing=print", f"refs/heads/{branch}", "--")
            if (await self.git.attempt(*walk)).stdout:
                raise UsageError("A partial clone cannot be copied. Run `git fetch --refetch --no-filter` first.")

    async def find_merge_commit(self, base: str, head: str) -> str | None:
        """The commit that brought `head` into `base`, or None. After a squash or a rebase, that is `base`."""
        if await self.git.contains(base, head):
            later = await self.git("rev-list", "--ancestry-path", "--topo-order", "--reverse", f"{head}..{base}")
            first = later.partition("\n")[0]
            was_fast_forward = not first or await self.git.resolve(f"{first}^") == head
            return head if was_fast_forward else first
        has_changes = (await self.git.attempt("diff", "--quiet", "--no-ext-diff", f"{base}...{head}", "--")).code == 1
        if not has_changes:
            return None
        # If merging would change nothing, the base already has these changes.
        merged_tree = await self.git.combine(base, head)
        return base if merged_tree == await self.git.resolve(f"{base}^{{tree}}") else None

    async def merge_commit(self, base: str, head: str, message: str) -> str:
        """Create the merge commit without moving any branch."""
        tree = await self.git.combine(base, head)
        if tree is None:
            raise MergeWaits("The change conflicts with its base.")
        committer = replace(self.git, env={**self.git.env, **await self.git.identity()})
        command = ("commit-tree", tree, "-p", base, "-p", head)
        if await self.git("config", "--type=bool", "--default=false", "commit.gpgSign") == "false":
            return await committer(*command, stdin=message.encode())
        signed = await committer.attempt(*command, "-S", stdin=message.encode())  # commit-tree ignores the setting.
        if not signed.ok:
            cause = one_line(signed.text, 300)
            raise MergeWaits(f"git cannot sign the merge commit ({cause}). Unlock the key in gpg-agent or ssh-agent.")
        return signed.stdout.decode().strip()

    async def fast_forward(self, branch: str, commit: str) -> None:
        """Fast-forward a branch, and the work tree that has it checked out."""
        if directory := await self._worktree_of(branch):
            # By default git overwrites ignored files, and it stashes edits if the user's config says so.
            options = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-verify-signatures", "--no-squash")
            result = await replace(self.git, folder=directory).attempt("merge", "--quiet", *options, commit)
        else:
            # Unlike update-ref, this refuses a branch that is being rebased or bisected.
            fetch = ("fetch", "--no-write-fetch-head", "--no-recurse-submodules")
            result = await self.git.attempt(*fetch, ".", f"{commit}:refs/heads/{branch}")
        if result.ok:
            return
        if files := [line.strip() for line in result.text.split("\n") if line.startswith("\t")]:
            raise MergeWaits(f"Uncommitted work is in the way: {', '.join(files[:10])}. Commit, stash or move it.")
        raise MergeWaits(f"git cannot move {branch} now: {' '.join(result.text.split())[:300]}")

    async def _worktree_of(self, branch: str) -> Path | None:
        for worktree in (await self.git("worktree", "list", "--porcelain", "-z")).split("\0\0"):
            fields = worktree.split("\0")
            if f"branch refs/heads/{branch}" in fields:
                directory = Path(fields[0].removeprefix("worktree "))
                # For a submodule, git lists its git directory in place of its work tree.
                return self.git.folder if directory == self.git_directory else directory
        return None
