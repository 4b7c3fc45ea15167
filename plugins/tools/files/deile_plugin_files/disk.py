"""Opening and replacing files, and remembering what the model has seen of them."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from deile.api import ToolError, write_atomically

LARGEST = 32_000_000
"""The largest file that is held in memory to be changed."""


class Seen(dict[str, str]):
    """For one session: by real path, the fingerprint of each file as the model last read or wrote it."""


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{name} does not exist.") from None
    except OSError as error:
        raise ToolError(f"{name}: {error.strerror}.") from None


def open_regular(path: Path) -> BufferedReader:
    """Opening a pipe or a device can block, or set something off."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{path.name} is a folder, not a file.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{path.name} is a pipe, socket or device, not a regular file.")
    # Some of the kernel's files pass for regular ones, and still wait for data.
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


def fingerprint(path: Path) -> str:
    """Of the content, so that a file which was only touched, or was changed and put back, counts as the same."""
    with open_regular(path) as file:
        status = os.fstat(file.fileno())
        if not 0 < status.st_size <= LARGEST:
            return f"{status.st_size} {status.st_size and status.st_mtime_ns}"
        return hashlib.file_digest(file, "sha256").hexdigest()


def save(path: Path, data: bytes) -> None:
    real = Path(os.path.realpath(path))
    if not real.exists() or _replaceable(real):
        write_atomically(real, data)
        return
    with real.open("r+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            _write_all(file, data[size:])  # Growing first meets a full disk while the old content is still whole.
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


def _replaceable(path: Path) -> bool:
    """Whether a new file could take this one's place with the same links and owner."""
    status, user = path.stat(), os.geteuid()
    ours = user == 0 or (status.st_uid == user and status.st_gid in (os.getegid(), *os.getgroups()))
    return status.st_nlink == 1 and ours and os.access(path.parent, os.W_OK)
