"""Fresh clones of one repository. In a large one, each is made from the files that an earlier one left untouched.

Whoever used the earlier clone is not trusted. Its `.git` is discarded, and so is every file that differs from a record
which was made before they had it, and which never leaves this process. Git then writes what is missing.
"""

import asyncio
import os
import shutil
import uuid
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from deile._app.app import App
from deile._sandbox.backends import sandbox_support
from deile._settings import declared
from deile._system.cancellation import finish_in_thread
from deile._system.git import Git, GitError
from deile._system.scratch import remove_directory
from deile_support.tree_record import (
    CLOCK_TICK_S,
    DirectoryRecord,
    Stamp,
    record_tree,
    remove_changes,
    shows_every_change,
    stamp_of,
)

# With less than both of these, a new clone is as quick.
_MIN_FILES = 200
_MIN_BYTES = 10_000_000
_REMOVING_THREADS = 8
_CHECKOUT_OPTIONS = ("-c", "checkout.workers=0", "-c", "core.splitIndex=false", "-c", "core.untrackedCache=false")


@dataclass(frozen=True)
class CloneRequest:
    source: Git
    """In a repository that no worker can write to. Its variables apply to the clone too."""
    directory: Path
    commit: str
    branch: str
    remote: str = "origin"
    config: Mapping[str, str] | None = None

    @property
    def filters(self) -> set[str]:
        """The settings that change what git writes. LFS files are pointers in every clone."""
        return {key for key in self.config or {} if key.startswith("filter.") and not key.startswith("filter.lfs.")}


@dataclass(frozen=True)
class _Record:
    """A clone as git left it."""

    tree: DirectoryRecord
    packs: Mapping[str, Stamp]
    index: bytes
    attributes: Mapping[str, bytes]
    filters: set[str]


class Checkouts:
    def __init__(self, app: App, source_lock: asyncio.Lock | None = None) -> None:
        """`source_lock` is held while the source's objects are copied."""
        self._app = app
        self._source_lock = source_lock or asyncio.Lock()
        self._spare_directory: Path | None = None
        self._spares: dict[Path, _Record] = {}
        self._has_large_clones = False
        self._shows_every_change: bool | None = None

    @asynccontextmanager
    async def reusing(self, spare_directory: Path) -> AsyncIterator[None]:
        """Keep finished clones in this directory, which must be this process's alone. It is emptied first, and last."""
        await remove_directory(spare_directory)
        self._spare_directory = spare_directory
        try:
            yield
        finally:
            self._spare_directory = None
            await self.remove_spares()
            await remove_directory(spare_directory)

    async def remove_spares(self) -> None:
        while self._spares:
            spare, _ = self._spares.popitem()
            await self.remove(spare)

    async def remove(self, directory: Path) -> None:
        """Remove a directory of clones in which nothing runs any more."""
        if self._has_large_clones and directory.is_dir():
            await finish_in_thread(_remove_in_parallel, directory)
        await remove_directory(directory)

    async def clone(self, request: CloneRequest) -> Git:
        """Make a clone that shares no file with its source. Whatever was in the directory is removed."""
        await self._create(request)
        return Git(request.directory, request.source.env)

    @asynccontextmanager
    async def temporary_clone(self, request: CloneRequest) -> AsyncIterator[Git]:
        directory = request.directory
        try:
            tree = await self._create(request)
            record = await self._record(request, tree)
            yield Git(directory, request.source.env)
            if record and self._spare_directory:
                spare = self._spare_directory / uuid.uuid4().hex
                with suppress(OSError):
                    spare.mkdir(parents=True)
                    directory.rename(spare / "files")
                    self._spares[spare] = record
        finally:
            await remove_directory(directory)

    async def _create(self, request: CloneRequest) -> DirectoryRecord | None:
        """Returns the record of its files, if one had to be made."""
        await remove_directory(request.directory)
        request.directory.parent.mkdir(parents=True, exist_ok=True)
        spare = next((path for path, record in self._spares.items() if record.filters == request.filters), None)
        if spare:
            try:
                with suppress(OSError, GitError, RecursionError):  # Its last user may have left it in any state.
                    if tree := await self._create_from(spare, self._spares.pop(spare), request):
                        return tree
            finally:
                await remove_directory(spare)
            await remove_directory(request.directory)
        async with self._source_lock:
            await _clone(request, request.directory, "--no-hardlinks")
        await _check_out(request)
        return None

    async def _create_from(self, spare: Path, record: _Record, request: CloneRequest) -> DirectoryRecord | None:
        """None if the files cannot serve, because other attributes apply to them now."""
        files, new_git = spare / "files", spare / "clone" / ".git"
        async with self._source_lock:
            await _clone(request, new_git.parent, "--shared")
            await finish_in_thread(_copy_objects, new_git / "objects", files / ".git/objects/pack", record.packs)
        await finish_in_thread(remove_changes, str(files), record.tree)
        files.mkdir(exist_ok=True)
        (new_git / "index").write_bytes(record.index)
        new_git.rename(files / ".git")
        files.rename(request.directory)
        await _check_out(request)
        tree = await finish_in_thread(record_tree, str(request.directory), record.tree)
        return tree if _attributes(request.directory, tree) == record.attributes else None

    async def _record(self, request: CloneRequest, tree: DirectoryRecord | None) -> _Record | None:
        """None if the clone is not to be used again."""
        directory = request.directory
        if not (self._spare_directory and self._ends_every_process):
            return None
        tree = tree or await finish_in_thread(record_tree, str(directory))
        packs = record_tree(str(directory / ".git/objects/pack"))
        files, size = tree.count()
        is_small = files < _MIN_FILES and size + packs.file_bytes < _MIN_BYTES
        if is_small or not await self._can_trust_records(directory):
            return None
        self._has_large_clones = True
        index = (directory / ".git/index").read_bytes()
        await asyncio.sleep(CLOCK_TICK_S)
        return _Record(tree, packs.files, index, _attributes(directory, tree), request.filters)

    @property
    def _ends_every_process(self) -> bool:
        """Without bubblewrap, a process can outlive its command, and still hold a file of the clone open."""
        is_off = self._app.settings[declared.SANDBOX] == "off"
        return not is_off and sandbox_support(self._app.home).backend == "bubblewrap"

    async def _can_trust_records(self, directory: Path) -> bool:
        if self._shows_every_change is None:
            self._shows_every_change = await finish_in_thread(shows_every_change, directory / ".git")
        return self._shows_every_change


async def _clone(request: CloneRequest, directory: Path, how: str) -> None:
    options = [f"--config={key}={value}" for key, value in (request.config or {}).items()]
    options += ["--quiet", how, "--no-checkout", f"--origin={request.remote}"]
    await Git(directory.parent, request.source.env)("clone", *options, str(request.source.folder), str(directory))


async def _check_out(request: CloneRequest) -> None:
    git = Git(request.directory, request.source.env)
    checkout = (*_CHECKOUT_OPTIONS, "checkout", "--quiet", "--force", "--no-track", "-B", request.branch)
    if not (await git.attempt(*checkout, request.commit)).ok:  # A shallow repository's clone has only what refs reach.
        await git("-c", "protocol.version=2", "fetch", "--quiet", "--update-shallow", request.remote, request.commit)
        await git(*checkout, request.commit)


def _copy_objects(objects: Path, old_packs: Path, stamps: Mapping[str, Stamp]) -> None:
    """Give a clone that borrows its objects a copy of its own. Packs that are still as recorded are moved instead."""
    alternates = objects / "info" / "alternates"
    if not alternates.exists():
        return  # From a shallow repository, git has fetched them.
    source = Path(os.fsdecode(alternates.read_bytes().removesuffix(b"\n")))
    alternates.unlink()

    def move_or_copy(original: str, target: str) -> None:
        old = old_packs / Path(original).name
        with suppress(OSError):
            if old.name in stamps and stamp_of(old.lstat()) == stamps[old.name]:
                old.rename(target)
                return
        shutil.copy(original, target)

    unfinished = shutil.ignore_patterns("tmp_*", "*.keep")
    shutil.copytree(source, objects, ignore=unfinished, copy_function=move_or_copy, dirs_exist_ok=True)
    if alternates.exists():  # The source borrows too, perhaps by a relative path.
        lenders = [source / os.fsdecode(line) for line in alternates.read_bytes().splitlines()]
        alternates.write_bytes(b"".join(bytes(lender) + b"\n" for lender in lenders))


def _attributes(directory: Path, tree: DirectoryRecord) -> dict[str, bytes]:
    paths = [path for path in tree.find(".gitattributes") if not (directory / path).is_symlink()]
    return {path: (directory / path).read_bytes() for path in paths}


def _remove_in_parallel(directory: Path) -> None:
    """Remove most of a tree. Some disks make each deletion wait, and several threads can wait at once."""
    level = [str(directory)]
    with suppress(OSError):
        while 0 < len(level) < 8 * _REMOVING_THREADS:
            entries = [entry for path in level for entry in os.scandir(path)]
            level = [entry.path for entry in entries if entry.name != ".git" and entry.is_dir(follow_symlinks=False)]
        with ThreadPoolExecutor(_REMOVING_THREADS) as threads:
            list(threads.map(partial(shutil.rmtree, ignore_errors=True), level))
