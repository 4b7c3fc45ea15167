"""A work tree for each sub-agent that writes, and the way back for its changes.

All of it goes through one git folder of our own. So the user's index and branches are never written, a project need
not be a repository, and git never reads a configuration that a sub-agent could have changed.
"""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

from deile.api import App, Git, GitError, a_few, one_line, write_atomically

_LITTER = "__pycache__/\nnode_modules/\n.venv/\n.pytest_cache/\n.mypy_cache/\n.ruff_cache/\n.deile/patches/\n"
_AUTHOR = {f"GIT_{role}_{key}": "DEILE" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
_EXACT = ("--binary", "--no-renames", "--no-ext-diff", "--no-textconv")


@dataclass
class Copies:
    app: App
    root: Path
    place: Path
    _base: str = ""
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def make(self, name: str) -> Path:
        """The project as it was when the first was made, uncommitted work included."""
        async with self._lock:
            self._base = self._base or await self._begin()
        await self.app.git(self.place)("clone", "--quiet", "--shared", "--template=", "--branch=base", "git", name)
        return self.place / name

    async def bring_back(self, copy: Path, allowed: Callable[[Path], bool], *, finished: bool) -> str:
        """Merge all of its changes into the project, or none and save them as a patch. Returns what happened."""
        async with self._lock:
            git, theirs = self._git(self.root), await self._commit(copy, self._base)
            if not (paths := (await git("diff-tree", "-r", "-z", "--name-only", self._base, theirs)).split("\0")[:-1]):
                return "It changed no file."
            refused = [path for path in paths if not allowed(self.root / path)]
            obstacle = "it did not finish" * (not finished) or (
                refused and f"{a_few(refused)} may not be written unasked"
            )
            if not (obstacle := obstacle or await self._merge(theirs)):
                return f"Its changes are in the project: {a_few(paths)}."
            patch = self.root / ".deile" / "patches" / f"subagent-{uuid4().hex[:8]}.patch"
            write_atomically(patch, await self._patch(self._base, theirs))
            write_atomically(patch.with_name(".gitignore"), b"*\n")
            return f"NOT APPLIED, for {obstacle}. Its changes to {a_few(paths)} are in {patch}."

    async def _merge(self, theirs: str) -> str:
        """What is in the way, if anything is."""
        git, ours = self._git(self.root), await self._commit(self.root, self._base)
        merged = await git.attempt("merge-tree", "--write-tree", "--no-messages", "--name-only", "-z", ours, theirs)
        tree, *conflicts = os.fsdecode(merged.stdout).rstrip("\0").split("\0")
        if not merged.ok:
            return f"they conflict in {a_few(conflicts)}" if conflicts else one_line(merged.text)
        try:
            if patch := await self._patch(ours, tree):
                await git("apply", "--whitespace=nowarn", stdin=patch)
        except GitError as error:
            return str(error)
        return ""

    async def _patch(self, old: str, new: str) -> bytes:
        text = await self._git(self.root)("diff-tree", "-r", "-p", *_EXACT, old, new)
        return os.fsencode(text and f"{text}\n")

    async def _begin(self) -> str:
        ours, users = self.place / "git", self.app.git(self.root)
        head = await users.resolve("HEAD") if (self.root / ".git").exists() else None
        form = await users("rev-parse", "--show-object-format") if head else "sha1"
        await self.app.git(self.place)("init", "--quiet", "--bare", "--template=", f"--object-format={form}", "git")
        (ours / "info").mkdir()
        (ours / "info" / "exclude").write_text(_LITTER)
        if head:
            common = Path(await users("rev-parse", "--path-format=absolute", "--git-common-dir"))
            (ours / "objects" / "info" / "alternates").write_bytes(bytes(common / "objects"))
            for name in ("shallow", "info/exclude"):
                if (common / name).is_file():
                    with (ours / name).open("ab") as file:
                        file.write((common / name).read_bytes())
        base = await self._commit(self.root, head)
        await self._git(self.root)("update-ref", "refs/heads/base", base)
        return base

    async def _commit(self, tree: Path, parent: str | None) -> str:
        git = self._git(tree)
        if parent and not Path(git.env["GIT_INDEX_FILE"]).exists():  # So that tracked files count even if ignored.
            await git("read-tree", parent)
        await git("add", "--all")
        parents = ["-p", parent] if parent else []
        return await git("commit-tree", "--no-gpg-sign", "-m", "Work in progress", *parents, await git("write-tree"))

    def _git(self, tree: Path) -> Git:
        index = self.place / f"index-{'' if tree == self.root else tree.name}"
        places = {"GIT_DIR": self.place / "git", "GIT_WORK_TREE": tree, "GIT_INDEX_FILE": index}
        git = self.app.git(tree)
        return replace(git, env={**git.env, **_AUTHOR, **{name: str(place) for name, place in places.items()}})
