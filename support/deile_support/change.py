"""What a change touches, read from git alone.

A change is what merging would do to the base. The commits' own diff can hide things, since their author chose their
parents.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from deile._system.git import Git, GitError

_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-renames", "--ignore-submodules=none")


@dataclass(frozen=True)
class Change:
    git: Git
    base: str
    fork: str
    """The last commit that it shares with the base."""
    head: str
    tree: str | None
    """What merging gives. None for a conflict."""
    paths: dict[str, str]
    """Each path with git's letter for it: A, M, D or T."""

    @classmethod
    async def between(cls, git: Git, base: str, head: str) -> Change:
        found = await git.attempt("merge-base", base, head)
        if not found.ok:
            raise GitError("The change shares no history with its base.")
        change = cls(git, base, found.stdout.decode().strip(), head, await git.combine(base, head), {})
        fields = (await git("diff", *_PLAIN, "--name-status", "-z", *change._ends)).split("\0")
        return replace(change, paths=dict(zip(fields[1::2], fields[::2], strict=False)))

    @property
    def _ends(self) -> tuple[str, str]:
        return (self.base, self.tree) if self.tree else (self.fork, self.head)

    async def is_empty(self) -> bool:
        """Whether its commits change nothing. False if they do, but the base has those changes already."""
        return not self.paths and (await self.git.attempt("diff", "--quiet", self.fork, self.head)).ok

    async def paths_matching(self, pattern: str) -> list[str]:
        """The files in which it adds or removes a line that matches a POSIX regular expression."""
        found = await self.git("diff", *_PLAIN, "--name-only", "-z", f"-G{pattern}", *self._ends)
        return [path for path in found.split("\0") if path]

    async def diff(self, *paths: str, excluding: Sequence[str] = ()) -> str:
        specs = [f":(literal){path}" for path in paths[:2000]]
        specs += [f":(literal,exclude){path}" for path in excluding[:2000]]
        text = await self.git("diff", *_PLAIN, *self._ends, "--", *specs)
        return text.encode(errors="replace").decode()

    async def diffstat(self) -> str:
        return await self.git("diff", *_PLAIN, "--stat=78", "--stat-count=30", *self._ends)

    async def changed_lines(self) -> int:
        """Added and removed ones together."""
        rows = [row.split("\t") for row in (await self.git("diff", *_PLAIN, "--numstat", *self._ends)).splitlines()]
        return sum(int(count) for row in rows for count in row[:2] if count.isdecimal())

    async def conflict_markers(self) -> list[str]:
        marked = await self.paths_matching("^<<<<<<< HEAD$")
        return [path for path in marked if "\n+<<<<<<< HEAD\n" in await self.diff(path)]

    async def secret(self, redact: Callable[[str], str]) -> str | None:
        """The file, or the commit message, to which any of its commits adds a secret.

        Removing it in a later commit does not help: history is pushed too.
        """
        commits = f"{self.base}..{self.head}"
        if redact(messages := await self.git("log", "--format=%B", commits)) != messages:
            return "a commit message"
        patches = await self.git("log", "--format=", "--patch", "--text", "--diff-merges=remerge", *_PLAIN, commits)
        for patch in f"\n{patches}".split("\ndiff --git ")[1:]:
            header, *lines = patch.split("\n")
            added = "\n".join(line[1:] for line in lines if line.startswith("+"))
            if redact(added) != added:
                return header.rpartition(" b/")[2]
        return None
