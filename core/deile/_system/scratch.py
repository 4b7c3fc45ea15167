"""Temporary directories. If DEILE is killed and leaves one behind, the next DEILE process removes it."""

import fcntl
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from deile._system.cancellation import finish_in_thread

_PREFIX = "deile-scratch-"


@contextmanager
def temporary_directory() -> Iterator[Path]:
    _remove_abandoned()
    while True:
        with ExitStack() as exits:
            made = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
            folder = Path(exits.enter_context(made)).resolve()
            try:
                exits.enter_context(_locked(folder))
            except (BlockingIOError, FileNotFoundError):
                continue  # Another process took it for abandoned before it was locked.
            except OSError:
                pass  # This file system cannot lock directories, so no other process will remove it either.
            yield folder
            return


@contextmanager
def _locked(folder: Path) -> Iterator[os.stat_result]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield folder.lstat()
    finally:
        os.close(handle)


@functools.cache
def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(folder) as status:
            if status.st_uid == os.geteuid():
                shutil.rmtree(folder, ignore_errors=True)


async def remove_directory(folder: Path) -> None:
    def wipe() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():  # Some build tools leave directories that cannot be written.
            for place, names, _ in os.walk(folder):
                for inner in (Path(place, name) for name in names):
                    with suppress(OSError):
                        if not inner.is_symlink():
                            inner.chmod(0o700)
            shutil.rmtree(folder)

    await finish_in_thread(wipe)
