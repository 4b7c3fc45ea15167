"""Leases: named locks between processes. They are file locks, so the kernel releases them when their holder dies."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deile._contracts.errors import DeileError


class LeaseHeld(DeileError):
    """A living process holds the lease."""


@contextmanager
def lease(home: Path, name: str, *, held: str = "Another DEILE process is working on this.") -> Iterator[None]:
    """Hold the lock `name` among all processes that share this DEILE home. If it is taken, raise `LeaseHeld(held)`."""
    path = _lock_file(home, name)
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    path.parent.mkdir(exist_ok=True)
    while True:
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LeaseHeld(held) from None
            if os.fstat(file.fileno()).st_nlink == 0:
                continue  # The last holder removed the file between our open and our lock.
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


def is_leased(home: Path, name: str) -> bool:
    """Whether a living process holds `name`. This is how DEILE tells that a process is running."""
    try:
        with _lock_file(home, name).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # Shared, so that two checks do not see each other.
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def discard_lease(home: Path, name: str) -> None:
    """Remove the lock file that a dead process left. Use it only for a name that no process will take again."""
    _lock_file(home, name).unlink(missing_ok=True)


def _lock_file(home: Path, name: str) -> Path:
    return home / "leases" / hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
