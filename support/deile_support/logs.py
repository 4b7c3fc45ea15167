"""Log files that several processes share."""

import fcntl
import itertools
import os
from contextlib import suppress
from pathlib import Path


def append_line(path: Path, line: str, *, largest: int, keep: int) -> None:
    """Append a line. A log of more than `largest` bytes is rotated to `NAME.1`, and `keep` rotated files are kept."""
    with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(f"{line}\n".encode(errors="replace"))
        if file.tell() <= largest:
            return
        fcntl.flock(file, fcntl.LOCK_EX)
        already_rotated = not (path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno())))
        if not already_rotated:
            _rotate(path, keep)


def _rotate(path: Path, keep: int) -> None:
    names = [path, *(path.with_name(f"{path.name}.{age}") for age in range(1, keep + 1))]
    names[-1].unlink(missing_ok=True)
    for newer, older in reversed(list(itertools.pairwise(names))):
        with suppress(FileNotFoundError):
            newer.replace(older)
