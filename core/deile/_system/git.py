"""Git, through the subprocess runner."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from deile._contracts.errors import DeileError, UsageError
from deile._system.paths import find_program
from deile._system.process import Finished, start

if TYPE_CHECKING:
    from deile._sandbox.sandbox import Sandbox

_OUTPUT_BYTES = 64_000_000
_TIMEOUT_S = 600


class GitError(DeileError):
    pass


def shared_git_directories(root: Path) -> list[Path]:
    """For a linked worktree, the main repository's git directory, which a commit there writes to."""
    with suppress(OSError):
        private = (root / (root / ".git").read_text("utf-8").removeprefix("gitdir:").strip()).resolve()
        # A real worktree's git directory points back at it. Otherwise a planted .git file could name any directory.
        if (private / (private / "gitdir").read_text("utf-8").strip()).resolve() == root / ".git":
            return [private.parent.parent] if private.parent.name == "worktrees" else []
    return []


@dataclass(frozen=True)
class Git:
    """Runs git in one directory. `await git("status", "--short")` returns the output, or raises `GitError`."""

    folder: Path
    env: Mapping[str, str] = field(repr=False)
    sandbox: Sandbox | None = None
    """If given, git runs in it. Use one if others can write the repository's config or hooks, which run programs."""
    sandbox_variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Environment variables that are set only inside the sandbox."""

    async def __call__(self, *arguments: str, stdin: bytes = b"") -> str:
        done = await self.attempt(*arguments, stdin=stdin)
        if done.dropped:
            raise GitError(f"git {arguments[0]} printed more than {_OUTPUT_BYTES // 1_000_000} MB.")
        if not done.ok:
            reason = "it timed out" if done.timed_out else done.text.strip()[-4000:]
            raise GitError(f"git {arguments[0]} failed: {reason}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    async def attempt(self, *arguments: str, stdin: bytes = b"") -> Finished:
        """Run git, and return the result without raising on failure. Use it when the exit status is the answer."""
        if not (git := find_program("git", self.env.get("PATH"))):
            raise UsageError("This needs git, which is not on the PATH. Install git 2.38 or later.")
        argv = [git, "-c", "core.fsmonitor=false", *arguments]  # It names a program, which even a read would run.
        env = {**self.env, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        if self.sandbox:
            argv, env = self.sandbox.wrap(argv, env, self.sandbox_variables)
        # If DEILE is killed, git is left to finish: killed too, it could leave a work tree half changed, and locked.
        process = await start(
            argv, cwd=self.folder, env=env, stdin=stdin, limit=_OUTPUT_BYTES, split=True, outlives=True
        )
        return await process.finish(_TIMEOUT_S)

    async def resolve(self, revision: str) -> str | None:
        done = await self.attempt("rev-parse", "--verify", "--quiet", "--end-of-options", revision)
        return done.stdout.decode().strip() if done.ok else None

    async def contains(self, commit: str, ancestor: str) -> bool:
        return (await self.attempt("merge-base", "--is-ancestor", ancestor, commit)).ok

    async def untracked(self) -> list[str]:
        """Files that are neither in the index nor ignored, with those in other repositories below this one.

        Git looks inside a nested repository only if the index has a file there, so this adds a placeholder entry for
        each, and returns those too. Use it only with a temporary index, and remove the entries that do not exist.
        """
        placeholders: list[str] = []
        while True:
            found = (await self("ls-files", "--others", "--exclude-standard", "-z")).split("\0")[:-1]
            nested = [f"{path}.deile-seed" for path in found if path.endswith("/")]
            if set(nested) <= set(placeholders):
                return [*placeholders, *(path for path in found if not path.endswith("/"))]
            placeholders += nested
            empty = await self("hash-object", "-w", "--stdin")
            entries = "".join(f"100644 {empty}\t{seed}\0" for seed in nested)
            await self("update-index", "-z", "--index-info", stdin=os.fsencode(entries))

    async def identity(self) -> dict[str, str]:
        """The author and committer variables for this repository's user, or for DEILE if no user is configured."""
        listed = await self.attempt("config", "--null", "--get-regexp", r"^user\.(name|email)$")
        if listed.code not in (0, 1):  # 1 means that neither is set.
            raise GitError(f"git config failed: {listed.text.strip()[-4000:]}")
        entries = (entry.partition("\n") for entry in os.fsdecode(listed.stdout).split("\0"))
        config = {key: value for key, _, value in entries}
        fields = {"NAME": config.get("user.name") or "DEILE", "EMAIL": config.get("user.email", "deile@localhost")}
        variables = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in fields.items()}
        return {name: self.env.get(name, value) for name, value in variables.items()}

    async def combine(self, base: str, head: str) -> str | None:
        """Merge two commits without touching any files. Return the resulting tree's id, or None if they conflict."""
        if await self.contains(head, base):
            return await self("rev-parse", f"{head}^{{tree}}")
        done = await self.attempt("merge-tree", "--write-tree", "--no-messages", base, head)
        if done.code not in (0, 1):
            raise GitError(f"git merge-tree, which needs git 2.38 or later, failed: {done.text.strip()[:400]}")
        return done.stdout.decode().strip() if done.ok else None
