"""A record of a directory tree, by which all that was changed or added later can be found and removed.

A file counts as unchanged if it has the same inode and change time. Unlike the modification time, no program can set
the change time, and writing, linking, renaming and `chmod` all move it.
"""

import mmap
import os
import shutil
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

CLOCK_TICK_S = 0.02
"""Two changes that are closer together than this can have the same change time."""

Stamp = tuple[int, int]


@dataclass(frozen=True)
class DirectoryRecord:
    stamp: Stamp
    access: tuple[object, ...]
    files: dict[str, Stamp]
    directories: dict[str, "DirectoryRecord"]
    file_bytes: int

    def count(self) -> tuple[int, int]:
        """How many files the whole tree has, and how many bytes."""
        counts = [(len(self.files), self.file_bytes), *(inner.count() for inner in self.directories.values())]
        return sum(files for files, _ in counts), sum(size for _, size in counts)

    def find(self, name: str) -> list[str]:
        """The paths of all the files with this name."""
        below = [f"{directory}/{path}" for directory, inner in self.directories.items() for path in inner.find(name)]
        return [name, *below] if name in self.files else below


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_ctime_ns


def record_tree(path: str, earlier: DirectoryRecord | None = None) -> DirectoryRecord:
    """Leaves out `.git`. Give `earlier` if only git has written since: it replaces files, and never edits one."""
    status = os.lstat(path)
    known = earlier.directories if earlier else {}
    if earlier and earlier.stamp == stamp_of(status):
        directories = {name: record_tree(f"{path}/{name}", inner) for name, inner in known.items()}
        return DirectoryRecord(earlier.stamp, earlier.access, earlier.files, directories, earlier.file_bytes)
    files, directories, file_bytes = {}, {}, 0
    for entry in list(os.scandir(path)):
        if not entry.is_dir(follow_symlinks=False):
            file_status = entry.stat(follow_symlinks=False)
            files[entry.name] = stamp_of(file_status)
            file_bytes += file_status.st_size
        elif entry.name != ".git":
            directories[entry.name] = record_tree(entry.path, known.get(entry.name))
    return DirectoryRecord(stamp_of(status), _access(path, status), files, directories, file_bytes)


def remove_changes(path: str, record: DirectoryRecord) -> None:
    """Leave only files that are exactly as recorded, and the directories that hold them. No link is followed."""
    status = os.lstat(path)
    if stamp_of(status) != record.stamp and _access(path, status) != record.access:
        _remove(path)
        return
    handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for name in os.listdir(handle):  # noqa: PTH208  Names relative to a handle are quicker to look up.
            if inner := record.directories.get(name):
                remove_changes(f"{path}/{name}", inner)
            elif record.files.get(name) != stamp_of(os.lstat(name, dir_fd=handle)):
                _remove(f"{path}/{name}")
    finally:
        os.close(handle)
    if stamp_of(status) != record.stamp:
        os.utime(path)  # Its time may have been set, and make reads the times of directories too.
    with suppress(OSError):
        Path(path).rmdir()  # Only if it is empty.


def shows_every_change(directory: Path) -> bool:
    """Whether a record can be trusted on this file system. On tmpfs, for one, a write through `mmap` leaves no sign."""
    sample = directory / "sample"
    try:
        sample.write_bytes(b"0")
        before = stamp_of(sample.stat())
        time.sleep(CLOCK_TICK_S)
        with sample.open("r+b") as file, mmap.mmap(file.fileno(), 1) as memory:
            memory[0] += 1
        return stamp_of(sample.stat()) != before
    except OSError:
        return False
    finally:
        sample.unlink(missing_ok=True)


def _access(path: str, status: os.stat_result) -> tuple[object, ...]:
    """What a directory is, apart from its entries: its type, mode, owner and extended attributes."""
    attributes = {}
    if hasattr(os, "listxattr") and stat.S_ISDIR(status.st_mode):
        with suppress(OSError):
            attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_mode, status.st_uid, status.st_gid, attributes


def _remove(path: str) -> None:
    if stat.S_ISDIR(os.lstat(path).st_mode):
        shutil.rmtree(path)
    else:
        Path(path).unlink()
