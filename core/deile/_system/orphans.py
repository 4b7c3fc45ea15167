"""Ending the commands of a DEILE that was killed outright, and so could not end them itself."""

import functools
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Each line lists the process groups that are running. The input ends when DEILE does, however that happens.
_WATCH = 'while read -r line; do groups=$line; done; for group in $groups; do kill -s KILL -- "-$group"; done'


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
