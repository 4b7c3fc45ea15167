"""The store's git index: copying files into it, with their keys masked, and starting git only for those that changed.

Nothing is taken from the user's own repository. Its blobs may hold keys, and may differ from the files on disk.
"""

import asyncio
import os
import stat
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from typing import NamedTuple

from deile.api import Git
from deile_plugin_undo.files import is_within, parents
from deile_plugin_undo.keys import MAX_SEARCHED_BYTES, Keys
from deile_plugin_undo.repository import Repository
from deile_plugin_undo.snapshot import join_nul, split_nul

_MANY_FILES = 1000
_BATCH_BYTES = 8_000_000
_NO_ENTRY = f"0 {'0' * 40}"
_CHECKSUM_BYTES = 20

Files = Mapping[str, os.stat_result]


class Version(NamedTuple):
    """A file as it was when it was read."""

    inode: int
    mode: int
    changed_ns: int
    content_hash: int
    """Two writes can have the same time."""
    masked_entry: str | None
    """The `MODE BLOB` of a file that holds a key. Git sees such a file as modified at every scan."""


Versions = Mapping[str, Version | None]
"""None stands for a link, or for a file that was not read."""


class Index:
    def __init__(self, repository: Repository, git: Git, keys: Keys) -> None:
        self._repository = repository
        self._git = git
        self._keys = keys
        self._fingerprint: tuple[int, bytes] | None = None
        """Of the index file as this object left it. The attributes below hold only while the file is the same."""
        self._tree = ""
        self._versions: dict[str, Version] = {}
        self._paths: set[str] | None = None
        """At least all the paths in the index, once they have been listed."""

    async def read(self, files: Files) -> Versions:
        """Search the files for keys, and store those that hold one. If the files are many, store the others too."""
        if len(files) <= _MANY_FILES:
            return (await asyncio.to_thread(self._read_batch, files))[0]
        versions: dict[str, Version | None] = {}
        contents: list[bytes] = []
        for batch in _batches(files):
            # Git compresses one batch while the next is searched.
            packing = asyncio.create_task(self._repository.write_pack(contents))
            try:
                found, contents = await asyncio.to_thread(self._read_batch, batch)
            finally:
                await packing
            versions |= found
        await self._repository.write_pack(contents)
        return versions

    async def update(self, versions: Versions, removed: Set[str]) -> str:
        """Put the files that were read into the index, and take `removed` out of it. Returns its tree."""
        if self._is_as_left():
            removed = removed & await self._listed_paths() if removed else removed
            versions = {path: new for path, new in versions.items() if not new or new != self._versions.get(path)}
            if not versions and not removed:
                return self._tree
        else:
            self._versions = {}
            self._paths = None
        self._fingerprint = None

        masked = {path: version.masked_entry for path, version in versions.items() if version and version.masked_entry}
        # Removals come first, because a file may be taking the place of a directory.
        if entries := dict.fromkeys(removed, _NO_ENTRY) | masked:
            lines = (f"{entry}\t{path}" for path, entry in entries.items())
            await self._git("update-index", "-z", "--index-info", stdin=join_nul(lines))
        if plain := sorted(versions.keys() - masked.keys()):
            await self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=join_nul(plain))
        self._tree = await self._git("write-tree")
        self._remember(versions, removed)
        return self._tree

    def _read_batch(self, files: Files) -> tuple[Versions, list[bytes]]:
        """The files' versions, and the contents of those that were found to hold no key."""
        versions: dict[str, Version | None] = dict.fromkeys(files)
        contents = []
        for path, status in files.items():
            data = self._content(path, status)
            if data is None:
                continue
            masked = self._keys.mask(path, data)
            entry = None
            if masked == data:
                contents.append(data)
            else:
                mode = "100755" if status.st_mode & stat.S_IXUSR else "100644"
                entry = f"{mode} {self._repository.write_blob(masked)}"
            versions[path] = Version(status.st_ino, status.st_mode, status.st_ctime_ns, hash(data), entry)
        return versions, contents

    def _content(self, path: str, status: os.stat_result) -> bytes | None:
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_SEARCHED_BYTES:
            # Building a Path for each of many thousands of files would take as long as reading them.
            with suppress(OSError), open(f"{self._git.folder}/{path}", "rb", buffering=0) as file:  # noqa: PTH123
                data = file.read()
                return data if len(data) <= MAX_SEARCHED_BYTES else None
        return None

    def _is_as_left(self) -> bool:
        """False once another session has used the index, or the store was repaired, or its tree was pruned."""
        if self._fingerprint is None or self._fingerprint != self._read_fingerprint():
            return False
        return self._repository.has_loose_object(self._tree)

    def _read_fingerprint(self) -> tuple[int, bytes] | None:
        with suppress(OSError), (self._repository.directory / "index").open("rb") as file:
            file.seek(-_CHECKSUM_BYTES, os.SEEK_END)
            return os.fstat(file.fileno()).st_mtime_ns, file.read()
        return None

    async def _listed_paths(self) -> set[str]:
        if self._paths is None:
            self._paths = set(split_nul(await self._git("ls-files", "-z")))
        return self._paths

    def _remember(self, versions: Versions, removed: Set[str]) -> None:
        if self._paths is not None:
            self._paths -= removed
            self._paths.update(versions)
        if len(versions) > _MANY_FILES:
            self._versions = {}
        else:
            # A new entry also displaces those that are under it, and a file where one of its directories now is.
            gone = parents(versions) | removed
            self._versions = {
                path: old for path, old in self._versions.items() if path not in gone and not is_within(path, versions)
            }
            self._versions |= {path: new for path, new in versions.items() if new}
        self._fingerprint = self._read_fingerprint()


def _batches(files: Files) -> Iterator[Files]:
    batch = {}
    size = 0
    for path, status in files.items():
        batch[path] = status
        size += min(status.st_size, MAX_SEARCHED_BYTES)
        if size > _BATCH_BYTES:
            yield batch
            batch = {}
            size = 0
    yield batch
