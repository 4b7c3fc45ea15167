"""Killing processes that would be left behind: a command's daemons, and the commands of a DEILE that was killed."""

import functools
import os
import secrets
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MARK = "DEILE_PROCESS_TREE"
# The watchdog's script. Each input line lists what is running: process groups, as negative numbers, and marks. The
# input closes when DEILE exits for any reason, and then all that the last line listed is killed. Marks are searched
# twice, because a program that was just being started shows its mark only a moment later.
_WATCH = f"""
while read -r line; do running=$line; done
for one in $running; do
    case $one in -*) kill -s KILL -- "$one" ;; *) set -- "$@" -e "{MARK}=$one" ;; esac
done
[ $# = 0 ] || for pause in 0 1; do
    sleep $pause
    for pid in $(grep -ls "$@" /proc/[0-9]*/environ | cut -d / -f 3); do kill -s KILL "$pid"; done
done
"""


class Tree:
    """The descendants of one program. Those that leave its process group still carry `mark` in their environment."""

    def __init__(self, *, skip_existing: bool) -> None:
        """Create it before the program starts. `skip_existing` lists the current processes, so `kill` can skip them."""
        self.mark = secrets.token_hex(8)
        self._older = _processes() if skip_existing else set()

    def kill(self) -> None:
        for pid, _ in _processes() - self._older:
            with suppress(OSError):
                if f"{MARK}={self.mark}".encode() in Path("/proc", pid, "environ").read_bytes():
                    os.kill(int(pid), signal.SIGKILL)


def _processes() -> set[tuple[str, int]]:
    """The id and /proc inode of each process. The inode tells a process from an earlier one with the same id."""
    with suppress(OSError), os.scandir("/proc") as entries:
        return {(entry.name, entry.inode()) for entry in entries if entry.name.isdecimal()}
    return set()


class _Watchdog:
    def __init__(self) -> None:
        self.running: set[str] = set()
        reader, self._writer = os.pipe()
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH], stdin=reader, stdout=quiet, stderr=quiet, env={}, start_new_session=True
        )
        os.close(reader)

    def update(self) -> None:
        with suppress(OSError):
            os.write(self._writer, f"{' '.join(self.running)}\n".encode())


_watchdog = functools.cache(_Watchdog)


@contextmanager
def killed_if_deile_dies(what: Tree | int) -> Iterator[None]:
    """Kill a tree or a process group if DEILE dies. Watch both: only the group covers a child that clears its env."""
    watchdog = _watchdog()
    word = what.mark if isinstance(what, Tree) else f"-{what}"
    watchdog.running.add(word)
    watchdog.update()
    try:
        yield
    finally:
        watchdog.running.discard(word)
        watchdog.update()
