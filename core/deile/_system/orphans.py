"""Ending what would be left running: a command's daemons, and the commands of a DEILE that was killed outright."""

import functools
import os
import secrets
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MARK = "DEILE_PROCESS_TREE"
# Each line lists the process groups that are running. The input ends when DEILE does, however that happens.
_WATCH = 'while read -r line; do groups=$line; done; for group in $groups; do kill -s KILL -- "-$group"; done'


class Tree:
    """The descendants of one program. Those that leave its process group still carry `mark` in their environment."""

    def __init__(self, *, survey: bool) -> None:
        """Make it before the program starts. A `survey` of who was there already makes `kill` quick."""
        self.mark = secrets.token_hex(8)
        self._older = _processes() if survey else set()

    def kill(self) -> None:
        for pid, _ in _processes() - self._older:
            with suppress(OSError):
                if f"{MARK}={self.mark}".encode() in Path("/proc", pid, "environ").read_bytes():
                    os.kill(int(pid), signal.SIGKILL)


def _processes() -> set[tuple[str, int]]:
    """The inode tells a process from an earlier one with its id."""
    with suppress(OSError), os.scandir("/proc") as entries:
        return {(entry.name, entry.inode()) for entry in entries if entry.name.isdecimal()}
    return set()


class _Watchman:
    def __init__(self) -> None:
        self.groups: set[int] = set()
        reader, self._writer = os.pipe()
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH], stdin=reader, stdout=quiet, stderr=quiet, env={}, start_new_session=True
        )
        os.close(reader)

    def tell(self) -> None:
        with suppress(OSError):
            os.write(self._writer, f"{' '.join(map(str, self.groups))}\n".encode())


_watchman = functools.cache(_Watchman)


@contextmanager
def ended_with_us(group: int) -> Iterator[None]:
    watchman = _watchman()
    watchman.groups.add(group)
    watchman.tell()
    try:
        yield
    finally:
        watchman.groups.discard(group)
        watchman.tell()
