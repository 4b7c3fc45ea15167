"""Opening and saving files safely, and tracking which version of each the model has read."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from deile.api import ToolError
from deile.internal import write_atomically

MAX_FILE_BYTES = 32_000_000
"""The size limit for editing, because the whole file is held in memory."""


class ReadFingerprints(dict[str, str]):
    """Maps each file's real path to its fingerprint when the model last read or wrote it in this session."""


@contextmanager
def reporting_os_errors(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{name} does not exist.") from None
    except OSError as error:
        raise ToolError(f"{name}: {error.strerror}.") from None


def open_regular(path: Path) -> BufferedReader:
    """Open a file for reading, unless it is a pipe or a device: opening those can block or have side effects."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{path.name} is a directory, not a file.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{path.name} is a pipe, socket or device, not a regular file.")
    # Some files under /proc and /sys look regular, but still block on a read.
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


def fingerprint(path: Path) -> str:
    """A hash of the content, so that a file which was only touched, or changed and restored, counts as unchanged."""
    with open_regular(path) as file:
        status = os.fstat(file.fileno())
        if status.st_size == 0:  # Kernel files report this size, and reading them to the end may never finish.
            return "empty"
        if status.st_size > MAX_FILE_BYTES:  # Too large to hash on every call.
            return f"{status.st_size} {status.st_mtime_ns}"
        return hashlib.file_digest(file, "sha256").hexdigest()


def save(path: Path, data: bytes) -> None:
    """Write atomically where possible. Otherwise rewrite in place, which keeps the file's owner and hard links."""
    real = Path(os.path.realpath(path))
    if not real.exists() or _can_replace_atomically(real):
        write_atomically(real, data)
        return
    with real.open("r+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            # The new end is written first, so that a full disk fails while the old content is still intact.
            _write_all(file, data[size:])
        except OSError:
            file.truncate(size)
            raise
        file.seek(0)
        _write_all(file, data[:size])
        file.truncate(len(data))
        os.fsync(file.fileno())


def _write_all(file: BinaryIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]


def _can_replace_atomically(path: Path) -> bool:
    """Whether renaming a new file over this one would keep its owner and its links."""
    status = path.stat()
    user = os.geteuid()
    can_keep_owner = user == 0 or (status.st_uid == user and status.st_gid in (os.getegid(), *os.getgroups()))
    return status.st_nlink == 1 and can_keep_owner and os.access(path.parent, os.W_OK)
