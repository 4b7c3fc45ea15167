"""Gives each sub-agent that writes its own copy of the project, and merges its changes back.

Everything goes through a private git directory. That way the user's index and branches are never written, the project
need not be a repository, and git never reads a config that a sub-agent could have changed.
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

from deile.api import DeileError, Git
from deile.internal import GitError, Project, one_line, write_atomically
from deile_support.snapshots import snapshot_tree
from deile_support.text import summarise_list

_GENERATED_DIRECTORIES = ("__pycache__", "node_modules", ".venv", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_NO_CONVERSIONS = b"* -text -eol -filter -ident -working-tree-encoding\n"
"""Git attributes under which files are stored and checked out byte for byte."""
_MAX_IGNORED_FILES = 1_000
_IDENTITY = {f"GIT_{role}_{key}": "DEILE" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
_PATCH_OPTIONS = ("--binary", "--no-renames", "--no-ext-diff", "--no-textconv")
_SUBMODULE_MODE = "160000"


@dataclass
class ProjectCopies:
    """The copies of one project, for the sub-agents of one tool call."""

    project: Project
    root: Path
    """The directory to copy."""
    scratch: Path
    """A temporary directory for the copies and the private git directory."""
    _base: str = ""
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def create(self, name: str, *, standalone: bool) -> Path:
        """Make a copy of the project as it was at the first call, including uncommitted work.

        It borrows the objects of the user's repository, unless it is `standalone`: a worker's sandbox hides those.
        """
        async with self._lock:
            if not self._base:
                self._base = await self._commit_base()
        copy = self.scratch / name
        options = (
            "--quiet",
            "--no-hardlinks",
            "--no-checkout",
            "--template=",
            "--branch=base",
            *(["--dissociate"] if standalone else []),
        )
        await self.project.git(self.scratch)("clone", *options, "git", name)
        write_atomically(copy / ".git" / "info" / "attributes", _NO_CONVERSIONS)
        await self.project.git(copy)("reset", "--quiet", "--hard")
        return copy

    async def merge_back(self, copy: Path, may_write: Callable[[Path], bool], *, finished: bool) -> str:
        """Apply all of a copy's changes to the project, or apply none and save a patch. Return what happened."""
        try:
            return await self._merge_or_save(copy, may_write, finished) + await self._save_ignored_files(copy)
        except (GitError, OSError) as error:
            saved_copy = shutil.move(copy, self._new_save_path())
            raise DeileError(f"{error} The sub-agent's whole copy is in {saved_copy}.") from None

    async def _save_ignored_files(self, copy: Path) -> str:
        """Move aside the ignored files that the sub-agent created. Applying them could overwrite the user's."""
        listing = await self._git(copy)("ls-files", "--others", "--ignored", "--exclude-standard", "-z")
        paths = [path for path in listing.split("\0")[:-1] if set(path.split("/")).isdisjoint(_GENERATED_DIRECTORIES)]
        if not paths:
            return ""
        if len(paths) > _MAX_IGNORED_FILES:
            return f" Files that git ignores were dropped: {summarise_list(paths)}."
        destination = self._new_save_path()
        for path in paths:
            (destination / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(copy / path, destination / path)
        return f" Files that git ignores were NOT APPLIED, and are in {destination}: {summarise_list(paths)}."

    def _new_save_path(self) -> Path:
        patches = self.root / ".deile" / "patches"
        write_atomically(patches / ".gitignore", b"*\n")
        return patches / f"subagent-{uuid4().hex[:8]}"

    async def _merge_or_save(self, copy: Path, may_write: Callable[[Path], bool], finished: bool) -> str:
        async with self._lock:
            theirs = await self._commit(copy, self._base)
            changed = await self._git(self.root)("diff-tree", "-r", "-z", "--name-only", self._base, theirs)
            paths = changed.split("\0")[:-1]
            if not paths:
                return "The sub-agent changed no file that git tracks."
            refused = [path for path in paths if not may_write(self.root / path)]
            if not finished:
                problem = "the sub-agent did not finish"
            elif refused:
                problem = f"writing {summarise_list(refused)} needs approval"
            else:
                problem = await self._merge(theirs, paths)
            if not problem:
                return f"The sub-agent's changes are in the project: {summarise_list(paths)}."
            patch = self._new_save_path().with_suffix(".patch")
            write_atomically(patch, await self._patch(self._base, theirs))
            return f"NOT APPLIED, because {problem}. The changes to {summarise_list(paths)} are in {patch}."

    async def _merge(self, theirs: str, paths: list[str]) -> str:
        """Merge a commit into the project's files. Return why that failed, or an empty string."""
        git = self._git(self.root)
        ours = await self._commit(self.root, self._base)
        merged = await git.attempt("merge-tree", "--write-tree", "--no-messages", "--name-only", "-z", ours, theirs)
        tree, *conflicts = os.fsdecode(merged.stdout).rstrip("\0").split("\0")
        if not merged.ok:
            return f"the changes conflict in {summarise_list(conflicts)}" if conflicts else one_line(merged.text)
        files = [self.root / path for path in paths]
        old_statuses = {file: file.lstat() for file in files if file.is_file()}
        try:
            if patch := await self._patch(ours, tree):
                await git("apply", "--whitespace=nowarn", stdin=patch)
        except GitError as error:
            return str(error)
        for file, old_status in old_statuses.items():
            with suppress(OSError):
                _restore_mode_and_owner(file, old_status)
        return ""

    async def _patch(self, old: str, new: str) -> bytes:
        text = await self._git(self.root)("diff-tree", "-r", "-p", *_PATCH_OPTIONS, old, new)
        return os.fsencode(f"{text}\n") if text else b""

    async def _commit_base(self) -> str:
        """Create the private git directory, and commit the project's current files to its branch `base`."""
        private = self.scratch / "git"
        user_git = self.project.git(self.root)
        head = await user_git.resolve("HEAD") if (self.root / ".git").exists() else None
        object_format = await user_git("rev-parse", "--show-object-format") if head else "sha1"
        options = ("--quiet", "--bare", "--template=", f"--object-format={object_format}")
        await self.project.git(self.scratch)("init", *options, "git")
        write_atomically(private / "info" / "attributes", _NO_CONVERSIONS)
        excluded = (*_GENERATED_DIRECTORIES, ".deile/patches")
        (private / "info" / "exclude").write_text("".join(f"{name}/\n" for name in excluded))
        if head:  # Borrow the user's objects, so that only uncommitted work has to be stored.
            common = Path(await user_git("rev-parse", "--path-format=absolute", "--git-common-dir"))
            (private / "objects" / "info" / "alternates").write_bytes(bytes(common / "objects"))
            for name in ("shallow", "info/exclude"):
                if (common / name).is_file():
                    with (private / name).open("ab") as file:
                        file.write((common / name).read_bytes())
        base = await self._commit(self.root, head)
        await self._git(self.root)("update-ref", "refs/heads/base", base)
        return base

    async def _commit(self, work_tree: Path, parent: str | None) -> str:
        """Commit the files of `work_tree`. Submodules and nested repositories are committed as plain files."""
        git = self._git(work_tree)
        if parent and not Path(git.env["GIT_INDEX_FILE"]).exists():
            await git("read-tree", parent)  # So that tracked files are included even if they match .gitignore.
            entries = (entry.partition("\t") for entry in (await git("ls-files", "--stage", "-z")).split("\0"))
            submodules = "".join(f"{path}\0" for info, _, path in entries if info.startswith(_SUBMODULE_MODE))
            await git("update-index", "--force-remove", "-z", "--stdin", stdin=os.fsencode(submodules))
        await git.untracked()  # Called for its side effect: `git add` will now enter nested repositories.
        tree = await snapshot_tree(git)
        parents = ["-p", parent] if parent else []
        return await git("commit-tree", "--no-gpg-sign", "-m", "Work in progress", *parents, tree)

    def _git(self, work_tree: Path) -> Git:
        """Git on the private directory, with a separate index for each work tree."""
        index_name = "index-" if work_tree == self.root else f"index-{work_tree.name}"
        locations = {
            "GIT_DIR": str(self.scratch / "git"),
            "GIT_WORK_TREE": str(work_tree),
            "GIT_INDEX_FILE": str(self.scratch / index_name),
        }
        git = self.project.git(work_tree)
        return replace(git, env={**git.env, **_IDENTITY, **locations})


def _restore_mode_and_owner(file: Path, old: os.stat_result) -> None:
    """`git apply` recreates each file, and of its permissions keeps only the executable bit."""
    executable_bit_changed = (old.st_mode ^ file.lstat().st_mode) & stat.S_IXUSR
    if stat.S_ISREG(old.st_mode) and not executable_bit_changed:
        file.chmod(stat.S_IMODE(old.st_mode))
    os.lchown(file, old.st_uid, old.st_gid)
