"""What a change touches, read from git alone.

A change is measured by what merging it would do to the base. The diff of its commits can hide things, because their
author chose their parents.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from deile._system.git import Git, GitError

_PLAIN_DIFF_OPTIONS = ("--no-ext-diff", "--no-textconv", "--no-renames", "--ignore-submodules=none")


@dataclass(frozen=True)
class Change:
    """The effect of merging the commit `head` into the commit `base`."""

    git: Git
    base: str
    fork: str
    """The merge base: the last commit that `head` shares with `base`."""
    head: str
    tree: str | None
    """The tree that the merge produces. None if the merge has a conflict."""
    paths: dict[str, str]
    """Each changed path with git's status letter: A, M, D or T."""

    @classmethod
    async def between(cls, git: Git, base: str, head: str) -> Change:
        found = await git.attempt("merge-base", base, head)
        if not found.ok:
            raise GitError("The change shares no history with its base.")
        change = cls(git, base, found.stdout.decode().strip(), head, await git.combine(base, head), {})
        fields = (await git("diff", *_PLAIN_DIFF_OPTIONS, "--name-status", "-z", *change._diff_endpoints)).split("\0")
        statuses, paths = fields[::2], fields[1::2]
        return replace(change, paths=dict(zip(paths, statuses, strict=False)))

    @property
    def _diff_endpoints(self) -> tuple[str, str]:
        """The two revisions to compare. After a conflict there is no merged tree, so the branch's own diff is used."""
        return (self.base, self.tree) if self.tree else (self.fork, self.head)

    async def is_empty(self) -> bool:
        """Whether the commits change nothing. False if they make changes that the base already has."""
        return not self.paths and (await self.git.attempt("diff", "--quiet", self.fork, self.head)).ok

    async def paths_matching(self, pattern: str) -> list[str]:
        """The files in which the change adds or removes a line that matches a POSIX regular expression."""
        found = await self.git("diff", *_PLAIN_DIFF_OPTIONS, "--name-only", "-z", f"-G{pattern}", *self._diff_endpoints)
        return [path for path in found.split("\0") if path]

    async def diff(self, *paths: str, excluding: Sequence[str] = ()) -> str:
        """The patch for these paths, or for all paths if none are given."""
        specs = [f":(literal){path}" for path in paths[:2000]]
        specs += [f":(literal,exclude){path}" for path in excluding[:2000]]
        text = await self.git("diff", *_PLAIN_DIFF_OPTIONS, *self._diff_endpoints, "--", *specs)
        return text.encode(errors="replace").decode()

    async def diffstat(self) -> str:
        return await self.git("diff", *_PLAIN_DIFF_OPTIONS, "--stat=78", "--stat-count=30", *self._diff_endpoints)

    async def changed_lines(self) -> int:
        """The number of lines added plus the number removed."""
        numstat = await self.git("diff", *_PLAIN_DIFF_OPTIONS, "--numstat", *self._diff_endpoints)
        rows = [line.split("\t") for line in numstat.splitlines()]  # Added, removed, path. A binary file has `-`.
        return sum(int(count) for row in rows for count in row[:2] if count.isdecimal())

    async def conflict_markers(self) -> list[str]:
        """The files to which the change adds a git conflict marker."""
        marked = await self.paths_matching("^<<<<<<< HEAD$")
        return [path for path in marked if "\n+<<<<<<< HEAD\n" in await self.diff(path)]

    async def secret(self, redact: Callable[[str], str]) -> str | None:
        """Where the commits add a secret: the name of a file, or "a commit message". None if they add no secret.

        Every commit is scanned, even if a later one removes the secret, because the whole history is pushed.
        """
        commits = f"{self.base}..{self.head}"
        messages = await self.git("log", "--format=%B", commits)
        if redact(messages) != messages:
            return "a commit message"
        patches = await self.git(
            "log", "--format=", "--patch", "--text", "--diff-merges=remerge", *_PLAIN_DIFF_OPTIONS, commits
        )
        for patch in f"\n{patches}".split("\ndiff --git ")[1:]:
            header, *lines = patch.split("\n")
            added = "\n".join(line[1:] for line in lines if line.startswith("+"))
            if redact(added) != added:
                return header.rpartition(" b/")[2]
        return None
