"""A work tree for each sub-agent that writes, and the way back for its changes.

All of it goes through one git folder of our own. So the user's index and branches are never written, a project need
not be a repository, and git never reads a configuration that a sub-agent could have changed.
"""

import asyncio
import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

from deile.api import App, DeileError, Git, GitError, a_few, one_line, write_atomically

_LITTER = ("__pycache__", "node_modules", ".venv", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_EXACT_BYTES = "* -text -eol -filter -ident -working-tree-encoding\n"
_MOST_IGNORED = 1_000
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
        options = "--quiet", "--shared", "--no-checkout", "--template=", "--branch=base"
        await self.app.git(self.place)("clone", *options, "git", name)
        write_atomically(self.place / name / ".git" / "info" / "attributes", _EXACT_BYTES.encode())
        await self.app.git(self.place / name)("reset", "--quiet", "--hard")
        return self.place / name

    async def bring_back(self, copy: Path, allowed: Callable[[Path], bool], *, finished: bool) -> str:
        """Merge all of its changes into the project, or none and save them as a patch. Returns what happened."""
        try:
            return await self._bring_back(copy, allowed, finished) + await self._keep_ignored(copy)
        except (GitError, OSError) as error:
            raise DeileError(f"{error} Its whole copy is in {shutil.move(copy, self._shelf())}.") from None

    async def _keep_ignored(self, copy: Path) -> str:
        """They are its own work, for the copy had none. They could replace the user's, so they go to the side."""
        found = (await self._git(copy)("ls-files", "--others", "--ignored", "--exclude-standard", "-z")).split("\0")
        if not (paths := [path for path in found[:-1] if not set(path.split("/")).intersection(_LITTER)]):
            return ""
        if len(paths) > _MOST_IGNORED:
            return f" Files that git ignores were dropped: {a_few(paths)}."
        shelf = self._shelf()
        for path in paths:
            (shelf / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(copy / path, shelf / path)
        return f" Files that git ignores were NOT APPLIED, and are in {shelf}: {a_few(paths)}."

    def _shelf(self) -> Path:
        write_atomically(self.root / ".deile" / "patches" / ".gitignore", b"*\n")
        return self.root / ".deile" / "patches" / f"subagent-{uuid4().hex[:8]}"

    async def _bring_back(self, copy: Path, allowed: Callable[[Path], bool], finished: bool) -> str:
        async with self._lock:
            git, theirs = self._git(self.root), await self._commit(copy, self._base)
            if not (paths := (await git("diff-tree", "-r", "-z", "--name-only", self._base, theirs)).split("\0")[:-1]):
                return "It changed no file that git tracks."
            refused = [path for path in paths if not allowed(self.root / path)]
            obstacle = "it did not finish" * (not finished) or (
                refused and f"{a_few(refused)} may not be written unasked"
            )
            if not (obstacle := obstacle or await self._merge(theirs, paths)):
                return f"Its changes are in the project: {a_few(paths)}."
            write_atomically(patch := self._shelf().with_suffix(".patch"), await self._patch(self._base, theirs))
            return f"NOT APPLIED, for {obstacle}. Its changes to {a_few(paths)} are in {patch}."

    async def _merge(self, theirs: str, paths: list[str]) -> str:
        """What is in the way, if anything is."""
        git, ours = self._git(self.root), await self._commit(self.root, self._base)
        merged = await git.attempt("merge-tree", "--write-tree", "--no-messages", "--name-only", "-z", ours, theirs)
        tree, *conflicts = os.fsdecode(merged.stdout).rstrip("\0").split("\0")
        if not merged.ok:
            return f"they conflict in {a_few(conflicts)}" if conflicts else one_line(merged.text)
        before = {file: file.lstat() for path in paths if (file := self.root / path).is_file()}
        try:
            if patch := await self._patch(ours, tree):
                await git("apply", "--whitespace=nowarn", stdin=patch)
        except GitError as error:
            return str(error)
        for file, old in before.items():  # Git makes each file anew, and knows only whether it can be run.
            with suppress(OSError):
                if stat.S_ISREG(old.st_mode) and not (old.st_mode ^ file.lstat().st_mode) & stat.S_IXUSR:
                    file.chmod(stat.S_IMODE(old.st_mode))
                os.lchown(file, old.st_uid, old.st_gid)
        return ""

    async def _patch(self, old: str, new: str) -> bytes:
        text = await self._git(self.root)("diff-tree", "-r", "-p", *_EXACT, old, new)
        return os.fsencode(text and f"{text}\n")

    async def _begin(self) -> str:
        ours, users = self.place / "git", self.app.git(self.root)
        head = await users.resolve("HEAD") if (self.root / ".git").exists() else None
        form = await users("rev-parse", "--show-object-format") if head else "sha1"
        await self.app.git(self.place)("init", "--quiet", "--bare", "--template=", f"--object-format={form}", "git")
        write_atomically(ours / "info" / "attributes", _EXACT_BYTES.encode())
        (ours / "info" / "exclude").write_text("".join(f"{name}/\n" for name in (*_LITTER, ".deile/patches")))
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
            entries = (entry.partition("\t") for entry in (await git("ls-files", "--stage", "-z")).split("\0"))
            submodules = "".join(f"{path}\0" for about, _, path in entries if about.startswith("160000"))
            await git("update-index", "--force-remove", "-z", "--stdin", stdin=os.fsencode(submodules))
        await git.untracked()  # A repository inside it is taken as plain files.
        await git("add", "--all")
        parents = ["-p", parent] if parent else []
        return await git("commit-tree", "--no-gpg-sign", "-m", "Work in progress", *parents, await git("write-tree"))

    def _git(self, tree: Path) -> Git:
        index = self.place / f"index-{'' if tree == self.root else tree.name}"
        places = {"GIT_DIR": self.place / "git", "GIT_WORK_TREE": tree, "GIT_INDEX_FILE": index}
        git = self.app.git(tree)
        return replace(git, env={**git.env, **_AUTHOR, **{name: str(place) for name, place in places.items()}})
