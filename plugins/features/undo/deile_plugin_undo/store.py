"""Snapshots of a directory, in a private git repository. The user's index, branches and stash are never written.

`deile_support.snapshots` runs `git add --all`, which gives the tree that a commit would have. Undo needs more: exact
bytes and permissions, ignored files, and files in nested repositories. It must also skip large files and mask keys
before git copies them. So it updates its index path by path.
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
from pathlib import Path

from deile.api import DeileError, Git
from deile.internal import GitError, Output, Project, write_atomically
from deile_plugin_undo import MAX_FILES, MAX_SIZE_MB, user_repository
from deile_plugin_undo.files import Limits, Surveyor, lstat
from deile_plugin_undo.index import Index
from deile_plugin_undo.keys import Keys
from deile_plugin_undo.repository import Repository, notes_name
from deile_plugin_undo.snapshot import MODIFIED, Diff, Metadata, Snapshot, join_nul, split_nul

_ABSENT_MODE = "000000"


class MissingSnapshot(DeileError):
    """A snapshot was pruned or damaged."""


class SnapshotStore:
    """Takes and compares snapshots of one directory.

    Call its async methods inside `locked()`: all sessions in one directory share a git index.
    """

    def __init__(self, project: Project, out: Output, root: Path | None = None) -> None:
        """`root` is the directory to snapshot, if that is not the project's root."""
        root = root or project.root
        runtime = project.runtime
        self.root = root
        self.settings = project.settings
        self.ledger = runtime.ledger
        self.warn = out.warn
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:24]
        self.subject = f"checkpoints {name}"
        """The ledger subject of this directory's changes, and the name of its lease."""
        env = {name: value for name, value in project.env.items() if not name.startswith("GIT_")}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        self.repository = Repository(runtime.home / "checkpoints" / name, root, runtime.home, env)
        self.git = Git(root, {**self.repository.git.env, "GIT_WORK_TREE": str(root)})
        self.users_git = project.git(root)
        """The user's own repository, which is only ever read."""
        self.keys = Keys(runtime, root, name)
        self.limits = Limits.of(project.settings)
        self.surveyor = Surveyor(root, runtime.home, self.limits)
        self._index = Index(self.repository, self.git, self.keys)
        self._runtime = runtime
        self.umask = os.umask(0o077)  # The umask can be read only by setting it.
        os.umask(self.umask)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        async with self._runtime.wait_for_lease(self.subject):
            await self.repository.open()
            try:
                yield
            except (GitError, MissingSnapshot):
                await self.repository.repair()  # It is too late for this snapshot, but later ones will be sound.
                raise

    async def snapshot(self, paths: Collection[str] = (), *, scan: bool = True) -> Snapshot:
        """Snapshot `paths`, ignored or not, and with `scan` every file that is not ignored.

        Any other file is in the result as an earlier snapshot found it, or not at all.
        """
        try:
            return await self._update_index(paths, await self._scan() if scan else ())
        except (GitError, ValueError):
            await self.repository.repair()
            return await self._update_index(paths, await self._scan() if scan else ())

    def metadata(self, snapshot: Snapshot) -> Metadata:
        file = self.repository.notes / snapshot.notes
        if file.exists() and notes_name(data := file.read_bytes()) == snapshot.notes:
            return Metadata.parse(data)
        raise MissingSnapshot(f"That checkpoint is no longer in {self.repository.directory}, so it cannot be restored.")

    async def diff(self, old: Snapshot, new: Snapshot) -> Diff:
        """The paths whose content or permissions differ, without those that `old` has no copy of."""
        skipped = self.metadata(old).skipped
        return {path: status for path, status in (await self.differences(old, new)).items() if path not in skipped}

    async def differences(self, old: Snapshot, new: Snapshot) -> Diff:
        """Every path about which the two snapshots differ in any way."""
        if old == new:
            return {}
        old_metadata = self.metadata(old)
        new_metadata = self.metadata(new)
        changed = {path: MODIFIED for path, _ in old_metadata.modes.items() ^ new_metadata.modes.items()}
        fields = split_nul(await self.repository.git("diff-tree", "-r", "--name-status", "-z", old.tree, new.tree))
        for status, path in zip(fields[::2], fields[1::2], strict=True):
            changed[path] = status
        return dict(sorted(changed.items()))

    async def overlay(
        self, base: Snapshot, source: Snapshot, paths: Collection[str], contents: Mapping[str, bytes] | None = None
    ) -> Snapshot:
        """`base`, with `paths` as they are in `source`. Those in `contents` get that content instead."""
        differing = await self._entries(base, source)
        entries = {path: new for path, (_, new) in differing.items() if path in paths}
        metadata = self.metadata(base).overlay(self.metadata(source), paths)
        for path, data in (contents or {}).items():
            if path in entries:
                entries[path] = f"{entries[path].split()[0]} {self.repository.write_blob(data)}"
        metadata.masked |= self.metadata(base).masked.intersection(contents or ())
        return Snapshot(tree=await self._write_tree(entries, base), notes=self._write_notes(metadata))

    async def merge(self, path: str, *, base: Snapshot, ours: Snapshot, theirs: Snapshot) -> bytes | None:
        """Merge two sets of changes to one text file. None if they conflict, or if a version is missing."""
        with tempfile.TemporaryDirectory(dir=self.repository.directory) as directory:
            files = [Path(directory, name) for name in ("ours", "base", "theirs")]
            for file, snapshot in zip(files, (ours, base, theirs), strict=True):
                data = await self.read(snapshot, path)
                if data is None:
                    return None
                file.write_bytes(data)
            merged = await self.git.attempt("merge-file", "--stdout", *map(str, files))
        return merged.stdout if merged.ok and not merged.dropped else None

    async def read(self, snapshot: Snapshot, path: str) -> bytes | None:
        """A file's stored content, in which keys are masked."""
        result = await self.repository.git.attempt("cat-file", "blob", f"{snapshot.tree}:{path}")
        return result.stdout if result.ok and not result.dropped else None

    async def masked_paths(self, snapshot: Snapshot) -> set[str]:
        masked = self.metadata(snapshot).masked
        if replaced := self.repository.replacements():
            masked |= {path for path, blob in (await self.blob_ids(snapshot)).items() if blob in replaced}
        return masked

    async def require(self, snapshot: Snapshot, paths: Collection[str] = ()) -> None:
        """Raise `MissingSnapshot` unless the store still has the snapshot, and the content of these files in it."""
        self.metadata(snapshot)
        names = [snapshot.tree]
        try:
            if paths:
                blobs = await self.blob_ids(snapshot)
                names += [blobs[path] for path in paths if path in blobs]
            found = await self.repository.git("cat-file", "--batch-check", stdin="\n".join(names).encode())
        except GitError:
            found = "missing"
        if "missing" in found:
            raise MissingSnapshot(f"That checkpoint in {self.repository.directory} is damaged, and cannot be restored.")

    async def net_change(
        self, changes: Sequence[tuple[Snapshot, Snapshot]], leave_out: Collection[str]
    ) -> tuple[str, str]:
        """Combine several (before, after) pairs into two trees that contain only the paths which those changed.

        Edits that the user made to other files between the pairs are thus left out.
        """
        first_entries: dict[str, str] = {}
        last_entries: dict[str, str] = {}
        for old, new in changes:
            skipped = self.metadata(old).skipped | self.metadata(new).skipped
            for path, (old_entry, new_entry) in (await self._entries(old, new)).items():
                if path not in skipped and path not in leave_out:
                    first_entries.setdefault(path, old_entry)
                    last_entries[path] = new_entry
        return await self._write_tree(first_entries), await self._write_tree(last_entries)

    async def blob_ids(self, snapshot: Snapshot) -> dict[str, str]:
        blobs = {}
        for line in split_nul(await self.repository.git("ls-tree", "-r", "-z", snapshot.tree)):
            entry, path = line.split("\t", 1)
            _, _, blobs[path] = entry.split()
        return blobs

    async def directories(self, snapshot: Snapshot) -> list[str]:
        return split_nul(await self.repository.git("ls-tree", "-r", "-d", "--name-only", "-z", snapshot.tree))

    async def with_temporary_index(self, snapshot: Snapshot | None) -> Git:
        """Git with a second index, which contains the snapshot or is empty."""
        index = self.repository.directory / "spare-index"
        index.unlink(missing_ok=True)
        git = _with_variables(self.git, GIT_INDEX_FILE=index)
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

    async def leftovers(self) -> list[str]:
        """What the latest snapshot lacks: ignored and skipped files, and directories that have only those, or none."""
        if self._contains_user_home:
            return []
        return [path.rstrip("/") for path in split_nul(await self.git("ls-files", "--others", "--directory", "-z"))]

    async def tracked_but_ignored(self) -> list[str]:
        """Files that the user's repository tracks although they are ignored."""
        user_index = user_repository.index_file(self.root, self.git.env.get("PATH"))
        if user_index is None:
            return []
        git = _with_variables(self.git, GIT_INDEX_FILE=user_index)
        result = await git.attempt("ls-files", "--cached", "--ignored", "--exclude-standard", "-z")
        return split_nul(os.fsdecode(result.stdout)) if result.ok else []

    @property
    def _contains_user_home(self) -> bool:
        return Path.home().resolve().is_relative_to(self.root)

    async def _entries(self, old: Snapshot, new: Snapshot) -> dict[str, tuple[str, str]]:
        """Each path that differs between two trees, with its old and its new `MODE BLOB`."""
        entries = {}
        fields = split_nul(await self.repository.git("diff-tree", "-r", "--raw", "-z", old.tree, new.tree))
        for raw_entry, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = raw_entry.removeprefix(":").split()
            entries[path] = f"{old_mode} {old_blob}", f"{new_mode} {new_blob}"
        return entries

    async def _write_tree(self, entries: Mapping[str, str], base: Snapshot | None = None) -> str:
        git = await self.with_temporary_index(base)
        # Removals come first, because a file may be taking the place of a directory.
        ordered = sorted(entries, key=lambda path: not entries[path].startswith(_ABSENT_MODE))
        await git("update-index", "-z", "--index-info", stdin=join_nul(f"{entries[path]}\t{path}" for path in ordered))
        return await git("write-tree", "--missing-ok")  # A blob that has been replaced counts as missing.

    def _write_notes(self, metadata: Metadata) -> str:
        data = metadata.dump()
        file = self.repository.notes / notes_name(data)
        if not file.exists() or file.read_bytes() != data:
            write_atomically(file, data)
        return file.name

    async def _scan(self) -> set[str]:
        """The files that differ from the index, or that it lacks although they are not ignored."""
        modified, untracked = await asyncio.gather(
            self.git("diff-files", "--name-only", "-z"), self._untracked(), return_exceptions=True
        )
        if isinstance(modified, BaseException):  # Both have ended, so a repair is safe.
            raise modified
        if isinstance(untracked, BaseException):
            raise untracked
        paths = {*split_nul(modified), *untracked}
        scanned = lstat(self.repository.scanned)
        user_index = lstat(self.root / ".git/index")
        if scanned is None or (user_index and user_index.st_mtime >= scanned.st_mtime):
            paths.update(await self.tracked_but_ignored())
            self.repository.scanned.touch()
        return paths

    async def _untracked(self) -> list[str]:
        if self._contains_user_home:
            self.warn("In your home directory, undo covers only the files that tools and commands name.")
            return []
        return await self.git.untracked()

    async def _update_index(self, named: Collection[str], scanned: Collection[str]) -> Snapshot:
        """Bring these paths up to date in the index and its metadata. Only `scanned` ones count against the limits."""
        latest_file = self.repository.latest_notes
        latest = latest_file.read_bytes() if latest_file.exists() else b""
        metadata = Metadata.parse(latest)
        paths = {*named, *scanned}
        if scanned:
            paths |= metadata.skipped
        files = await asyncio.to_thread(self._inspect_all, paths, metadata)
        if left_out := self.limits.over_total({path: files[path].st_size for path in files.keys() - named}):
            self.warn(
                f"{self.root} has more to copy than {MAX_SIZE_MB.key} or {MAX_FILES.key} allows, so undo covers"
                f" {len(left_out):,} files only when a tool or a command names them."
            )
            metadata.skipped |= left_out
            files = {path: status for path, status in files.items() if path not in left_out}
            metadata.modes = {path: mode for path, mode in metadata.modes.items() if path not in left_out}
        versions = await self._index.read(files)
        masked = {path for path, version in versions.items() if version and version.masked_entry}
        metadata.masked = (metadata.masked - paths) | masked
        if metadata.dump() != latest:
            write_atomically(latest_file, metadata.dump())
        tree = await self._index.update(versions, removed=paths - files.keys())
        return Snapshot(tree=tree, notes=self._write_notes(metadata))

    def _inspect_all(self, paths: Collection[str], metadata: Metadata) -> dict[str, os.stat_result]:
        """Update the metadata of these paths. Returns the status of each file or link that can be stored."""
        directories = {path.rpartition("/")[0] for path in paths}
        linked = {name for name in directories if Path(os.path.realpath(self.root / name)) != self.root / name}
        files = {}
        for path in sorted(paths):
            metadata.modes.pop(path, None)
            metadata.skipped.discard(path)
            file = f"{self.root}/{path}"  # Building a Path would take longer than the `lstat`.
            status = None if path.rpartition("/")[0] in linked else lstat(file)
            if status and stat.S_ISLNK(status.st_mode):
                files[path] = status
            elif status is None or not stat.S_ISREG(status.st_mode):
                continue
            elif status.st_size > self.limits.file_bytes or not os.access(file, os.R_OK):
                metadata.skipped.add(path)
            else:
                files[path] = status
                mode = stat.S_IMODE(status.st_mode)
                git_default_mode = (0o777 if mode & stat.S_IXUSR else 0o666) & ~self.umask
                if mode != git_default_mode:
                    metadata.modes[path] = mode
        return files


def _with_variables(git: Git, **paths: Path) -> Git:
    return replace(git, env={**git.env, **{name: str(path) for name, path in paths.items()}})


async def _check_ignore(git: Git, paths: Collection[str]) -> set[str]:
    stdin = join_nul(f"./{path}" for path in paths)  # The `./` keeps a leading colon from being read as pathspec magic.
    result = await git.attempt("check-ignore", "--no-index", "--stdin", "-z", stdin=stdin)
    return {path.removeprefix("./") for path in split_nul(os.fsdecode(result.stdout))}
