"""The user's own repository. Its uncommitted work is never touched."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from deile.api import Git, MergeWaits, UsageError, one_line


@dataclass(frozen=True)
class Repository:
    git: Git
    common: Path
    """The git folder that all of its worktrees share."""

    @classmethod
    async def find(cls, git: Git) -> "Repository":
        found = await git.attempt("rev-parse", "--git-common-dir")
        if not found.ok and "not a git repository" in found.text:
            raise UsageError(f"{git.folder} is not in a git repository. Run `git init` and make a first commit.")
        return cls(git, (git.folder / await git("rev-parse", "--git-common-dir")).resolve())

    async def tip(self, branch: str) -> str | None:
        # Each look at an item asks, and a branch that has moved lately is a file of its own.
        with suppress(OSError, ValueError):
            if loose := re.fullmatch(r"([0-9a-f]{40,64})\n", (self.common / "refs/heads" / branch).read_text("ascii")):
                return loose[1]
        return await self.git.resolve(f"refs/heads/{branch}")

    async def default_branch(self) -> str:
        """The branch that is checked out. On a detached HEAD, the one that is plainly the main one."""
        current = await self.git("branch", "--show-current")
        if current and not await self.tip(current):
            raise UsageError(f"Branch {current} has no commits yet. Make a first commit: git add -A && git commit.")
        if current and not current.startswith("auto/"):
            return current
        listed = await self.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
        branches = [name for name in listed.split("\n") if name and not name.startswith("auto/")]
        upstream = await self.git("for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/origin/HEAD")
        usual = [upstream, await self.git("config", "--default", "", "init.defaultBranch"), "main", "master"]
        if chosen := next((name for name in usual if name in branches), branches[0] if len(branches) == 1 else None):
            return chosen
        raise UsageError("No branch to merge into is checked out. Run `git switch BRANCH` first.")

    async def check(self, branch: str) -> None:
        """Refuse now what would fail only after a worker has been paid."""
        if await self.tip("auto"):
            raise UsageError("Work goes on branches auto/issue-N, which a branch named auto rules out. Rename it.")
        if (await self.git.attempt("config", "--get-regexp", r"^remote\..*\.promisor$")).ok:
            walk = ("rev-list", "--objects", "--quiet", "--missing=print", f"refs/heads/{branch}", "--")
            if (await self.git.attempt(*walk)).stdout:
                raise UsageError("A partial clone cannot be copied. Run `git fetch --refetch --no-filter` first.")

    async def landing(self, base: str, head: str) -> str | None:
        """The commit of the base that took a change in. After a squash or a rebase, the base's tip stands for it."""
        if await self.git.contains(base, head):
            since = await self.git("rev-list", "--ancestry-path", "--topo-order", "--reverse", f"{head}..{base}")
            first = since.partition("\n")[0]
            return first if first and await self.git.resolve(f"{first}^") != head else head
        changes = (await self.git.attempt("diff", "--quiet", "--no-ext-diff", f"{base}...{head}", "--")).code == 1
        held = changes and await self.git.combine(base, head) == await self.git.resolve(f"{base}^{{tree}}")
        return base if held else None

    async def merge_commit(self, base: str, head: str, message: str) -> str:
        """Write the commit without moving anything."""
        if (tree := await self.git.combine(base, head)) is None:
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

    async def advance(self, branch: str, commit: str) -> None:
        """Fast-forward a branch, and the work tree that has it checked out."""
        if folder := await self._checked_out(branch):
            # Left to itself, git overwrites ignored files, and stashes edits if the user's config says so.
            options = ("--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-verify-signatures", "--no-squash")
            done = await replace(self.git, folder=folder).attempt("merge", "--quiet", *options, commit)
        else:
            # Unlike update-ref, this refuses a branch that is being rebased or bisected.
            fetch = ("fetch", "--no-write-fetch-head", "--no-recurse-submodules")
            done = await self.git.attempt(*fetch, ".", f"{commit}:refs/heads/{branch}")
        if done.ok:
            return
        if files := [line.strip() for line in done.text.split("\n") if line.startswith("\t")]:
            raise MergeWaits(f"Uncommitted work is in the way: {', '.join(files[:10])}. Commit, stash or move it.")
        raise MergeWaits(f"git cannot move {branch} now: {' '.join(done.text.split())[:300]}")

    async def _checked_out(self, branch: str) -> Path | None:
        for worktree in (await self.git("worktree", "list", "--porcelain", "-z")).split("\0\0"):
            fields = worktree.split("\0")
            if f"branch refs/heads/{branch}" in fields:
                folder = Path(fields[0].removeprefix("worktree "))
                # For a submodule, git lists its git folder in place of its work tree.
                return self.git.folder if folder == self.common else folder
        return None
