"""Snapshots of a directory, in a private git repository. The user's index, branches and stash are never written.

`deile_support.snapshots` runs `git add --all`, which gives the tree that a commit would have. Undo needs more: exact
bytes and permissions, ignored files that a tool has named, and files in nested repositories. It must also skip large
files before git copies them. So it updates its index path by path.
"""

from __future__ import annotations

import asyncio
import hashlib
import os
import stat
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from deile.api import DeileError, Git
from deile.internal import Output, Project, write_atomically
from deile_plugin_undo import user_repository
from deile_plugin_undo.snapshot import MODIFIED, Diff, Metadata, Snapshot, join_nul, split_nul

MAX_FILE_BYTES = 50_000_000
_MAX_NEW_FILES = 200_000
_MAX_NEW_BYTES = 2_000_000_000
_NO_CONVERSION_ATTRIBUTES = "* -text -eol -filter -ident -working-tree-encoding\n"
_GENERATED_DIRECTORIES = (
    "node_modules/",
    ".venv/",
    "__pycache__/",
    ".mypy_cache/",
    ".pytest_cache/",
    ".ruff_cache/",
    ".tox/",
)
_CONFIG = {"core.bare": "false", "core.compression": "1", "core.quotePath": "false", "index.version": "4"}
_ABSENT_MODE = "000000"


class SnapshotStore:
    """Takes and compares snapshots of one directory.

    Call its async methods inside `locked()`: all sessions in one directory share a git index.
    """

    def __init__(self, project: Project, out: Output, root: Path | None = None) -> None:
        """`root` is the directory to snapshot, if that is not the project's root."""
        root = root or project.root
        self.root = root
        self.ledger = project.runtime.ledger
        self.warn = out.warn
        root_hash = hashlib.sha256(os.fsencode(root)).hexdigest()[:24]
        self.subject = f"checkpoints {root_hash}"
        """The ledger subject of this directory's changes, and the name of its lease."""
        self._runtime = project.runtime
        self._git_directory = project.runtime.home / "checkpoints" / root_hash
        env = {name: value for name, value in project.env.items() if not name.startswith("GIT_")}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        self.git = Git(root, env | {"GIT_DIR": str(self._git_directory), "GIT_WORK_TREE": str(root)})
        self._umask = os.umask(0o077)  # The umask can be read only by setting it.
        os.umask(self._umask)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        async with self._runtime.wait_for_lease(self.subject):
            (self._git_directory / "index.lock").unlink(missing_ok=True)  # Left by a process that was killed.
            if not (self._git_directory / "notes").exists():
                await self._create_repository()
            yield

    async def snapshot(self, extra_paths: Collection[str] = ()) -> Snapshot:
        """Snapshot every file that is not ignored, and the `extra_paths` even if they are."""
        is_first = not (self._git_directory / "index").exists()
        modified, untracked = await asyncio.gather(self.git("diff-files", "--name-only", "-z"), self._untracked())
        paths = {*split_nul(modified), *untracked, *extra_paths}
        if is_first:
            paths.update(await self._tracked_but_ignored())
        return await self._update_index(paths)

    async def extend(self, snapshot: Snapshot, paths: Collection[str]) -> Snapshot:
        """Add to a snapshot the current content of those paths that it lacks."""
        await self.git("read-tree", "--reset", snapshot.tree)
        present = await self.git("--literal-pathspecs", "ls-files", "-z", "--", *paths)
        return await self._update_index(set(paths).difference(split_nul(present)), self.metadata(snapshot))

    def metadata(self, snapshot: Snapshot) -> Metadata:
        try:
            return Metadata.parse((self._git_directory / "notes" / snapshot.notes).read_bytes())
        except FileNotFoundError:
            raise DeileError(
                f"That checkpoint is no longer in {self._git_directory}, so it cannot be restored."
            ) from None

    async def diff(self, old: Snapshot, new: Snapshot) -> Diff:
        """The paths whose content or permissions differ, without those that `old` has no copy of."""
        old_metadata = self.metadata(old)
        new_metadata = self.metadata(new)
        changed = {path: MODIFIED for path, _ in old_metadata.modes.items() ^ new_metadata.modes.items()}
        fields = split_nul(await self.git("diff-tree", "-r", "--name-status", "-z", old.tree, new.tree))
        for status, path in zip(fields[::2], fields[1::2], strict=True):
            changed[path] = status
        return {path: status for path, status in sorted(changed.items()) if path not in old_metadata.skipped}

    async def net_change(self, changes: Sequence[tuple[Snapshot, Snapshot]]) -> tuple[str, str]:
        """Combine several (before, after) pairs into two trees that contain only the paths which those changed.

        Edits that the user made to other files between the pairs are thus left out.
        """
        first_entries: dict[str, str] = {}
        last_entries: dict[str, str] = {}
        for old, new in changes:
            skipped = self.metadata(old).skipped | self.metadata(new).skipped
            fields = split_nul(await self.git("diff-tree", "-r", "--raw", "-z", old.tree, new.tree))
            for raw_entry, path in zip(fields[::2], fields[1::2], strict=True):
                if path not in skipped:
                    old_mode, new_mode, old_blob, new_blob, _ = raw_entry.removeprefix(":").split()
                    first_entries.setdefault(path, f"{old_mode} {old_blob}")
                    last_entries[path] = f"{new_mode} {new_blob}"
        return await self._write_tree(first_entries), await self._write_tree(last_entries)

    async def blob_ids(self, snapshot: Snapshot) -> dict[str, str]:
        blobs = {}
        for line in split_nul(await self.git("ls-tree", "-r", "-z", snapshot.tree)):
            entry, path = line.split("\t", 1)
            _, _, blobs[path] = entry.split()
        return blobs

    async def with_temporary_index(self, snapshot: Snapshot | None) -> Git:
        """Git with a second index, which contains the snapshot or is empty."""
        (self._git_directory / "spare-index.lock").unlink(missing_ok=True)
        git = _with_variables(self.git, GIT_INDEX_FILE=self._git_directory / "spare-index")
        await git("read-tree", snapshot.tree if snapshot else "--empty")
        return git

    async def ignored_now(self, paths: Collection[str]) -> set[str]:
        return await _check_ignore(self.git, paths)

    async def ignored_in(self, snapshot: Snapshot, paths: Collection[str]) -> set[str]:
        """The paths that were ignored under the snapshot's own .gitignore files."""
        git = await self.with_temporary_index(snapshot)
        ignore_files = await git("ls-files", "-z", "--", ":(glob)**/.gitignore")
        with tempfile.TemporaryDirectory() as directory:
            git = _with_variables(replace(git, folder=Path(directory)), GIT_WORK_TREE=Path(directory))
            await git("checkout-index", "-z", "--stdin", stdin=os.fsencode(ignore_files))
            return await _check_ignore(git, paths)

    async def empty_directories(self) -> tuple[str, ...]:
        """Directories with no file in the latest snapshot. Walks are limited: one may be full of ignored files."""
        if self._contains_user_home:
            return ()
        untracked = split_nul(await self.git("ls-files", "--others", "--directory", "--exclude-standard", "-z"))
        walks = (islice(os.walk(self.root / path), 100) for path in untracked if path.endswith("/"))
        return tuple(os.path.relpath(directory, self.root) for walk in walks for directory, _, _ in walk)

    @property
    def _contains_user_home(self) -> bool:
        return Path.home().resolve().is_relative_to(self.root)

    async def _write_tree(self, entries: Mapping[str, str]) -> str:
        git = await self.with_temporary_index(None)
        lines = (f"{entry}\t{path}" for path, entry in entries.items() if not entry.startswith(_ABSENT_MODE))
        await git("update-index", "-z", "--index-info", stdin=join_nul(lines))
        return await git("write-tree")

    async def _create_repository(self) -> None:
        (self._git_directory / "info").mkdir(parents=True, exist_ok=True, mode=0o700)
        await self.git("init", "--quiet", "--template=")
        for key, value in {**_CONFIG, "core.excludesFile": str(self.root / ".git/info/exclude")}.items():
            await self.git("config", key, value)
        excludes = list(_GENERATED_DIRECTORIES)
        if self._runtime.home.is_relative_to(self.root):
            excludes.append(f"/{self._runtime.home.relative_to(self.root)}/")
        (self._git_directory / "info/attributes").write_text(_NO_CONVERSION_ATTRIBUTES, "utf-8")
        (self._git_directory / "info/exclude").write_bytes(os.fsencode("\n".join(excludes) + "\n"))
        (self._git_directory / "notes").mkdir()  # Last, because `locked` takes it as the sign of a complete store.

    async def _untracked(self) -> list[str]:
        if self._contains_user_home:
            self.warn("In your home directory, undo covers only the files that tools name, not what commands change.")
            return []
        return await self.git.untracked()

    async def _tracked_but_ignored(self) -> list[str]:
        """Files that the user's repository tracks although they are ignored."""
        user_index = user_repository.index_file(self.root, self.git.env.get("PATH"))
        if user_index is None:
            return []
        git = _with_variables(self.git, GIT_INDEX_FILE=user_index)
        result = await git.attempt("ls-files", "--cached", "--ignored", "--exclude-standard", "-z")
        return split_nul(os.fsdecode(result.stdout)) if result.ok else []

    async def _update_index(self, paths: Collection[str], metadata: Metadata | None = None) -> Snapshot:
        """Bring these paths up to date in the index, and in `metadata` (by default the latest). Returns the result."""
        latest_file = self._git_directory / "latest-notes"
        if metadata is None:
            metadata = Metadata.parse(latest_file.read_bytes() if latest_file.exists() else b"")
        paths = {*paths, *metadata.skipped}
        sizes = {}
        for path in paths:
            size = self._inspect(path, metadata)
            if size is not None:
                sizes[path] = size
        if len(sizes) > _MAX_NEW_FILES or sum(sizes.values()) > _MAX_NEW_BYTES:
            raise DeileError(
                f"{self.root} has over 200,000 files or 2 GB to copy. "
                "Add its largest directories to .gitignore, so that they are not copied."
            )

        data = metadata.dump()
        metadata_file = self._git_directory / "notes" / hashlib.sha256(data).hexdigest()[:32]
        if not metadata_file.exists():
            write_atomically(metadata_file, data)
        if not latest_file.exists() or latest_file.read_bytes() != data:
            write_atomically(latest_file, data)

        removed = paths - sizes.keys()
        if removed:
            await self.git("update-index", "--force-remove", "-z", "--stdin", stdin=join_nul(removed))
        if sizes:
            # For many files, make git write one pack instead of one object file each.
            options = ("-c", "core.bigFileThreshold=1") if len(sizes) > 1000 else ()
            add = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
            await self.git(*options, *add, stdin=join_nul(sorted(sizes)))
        return Snapshot(tree=await self.git("write-tree"), notes=metadata_file.name)

    def _inspect(self, path: str, metadata: Metadata) -> int | None:
        """Update one path's metadata. Returns the file's size, or None if it cannot be stored."""
        metadata.modes.pop(path, None)
        metadata.skipped.discard(path)
        file = self.root / path
        try:
            status = file.lstat()
        except OSError:
            return None
        if "/" in path and file.parent.resolve() != file.parent:
            return None  # Its directory has become a link.
        if not stat.S_ISREG(status.st_mode):
            return 0 if stat.S_ISLNK(status.st_mode) else None
        if status.st_size > MAX_FILE_BYTES or not os.access(file, os.R_OK):
            metadata.skipped.add(path)
            return None
        mode = stat.S_IMODE(status.st_mode)
        git_default_mode = (0o777 if mode & stat.S_IXUSR else 0o666) & ~self._umask
        if mode != git_default_mode:
            metadata.modes[path] = mode
        return status.st_size


def _with_variables(git: Git, **paths: Path) -> Git:
    return replace(git, env={**git.env, **{name: str(path) for name, path in paths.items()}})


async def _check_ignore(git: Git, paths: Collection[str]) -> set[str]:
    stdin = join_nul(f"./{path}" for path in paths)  # The `./` keeps a leading colon from being read as pathspec magic.
    result = await git.attempt("check-ignore", "--no-index", "--stdin", "-z", stdin=stdin)
    return {path.removeprefix("./") for path in split_nul(os.fsdecode(result.stdout))}
