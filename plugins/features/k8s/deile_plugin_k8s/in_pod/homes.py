"""A worker's pods share a volume, but must not share a SQLite store. So each locks its own numbered DEILE home."""

import base64
import fcntl
import hashlib
import io
import itertools
import os
import tarfile
from contextlib import suppress
from pathlib import Path

from deile.api import Settings, UsageError
from deile_plugin_k8s import config
from deile_plugin_k8s.stack import names


def existing(settings: Settings) -> list[Path]:
    """The homes on the shared volume, in the order in which to claim them.

    The homes of killed pods come first: they may have work and costs that the pipeline has not yet fetched.
    """
    if not settings[config.HOMES]:
        raise UsageError("This command runs only in the pods that `deile k8s up` creates.")

    def sort_key(home: Path) -> tuple[bool, int, str]:
        closed_cleanly = not (home / "deile.db-wal").exists()
        return closed_cleanly, len(home.name), home.name

    return sorted(Path(settings[config.HOMES]).glob("home-*"), key=sort_key)


def claim(settings: Settings) -> Path:
    """Lock a free home for the rest of this process's life, creating one if necessary."""
    new_homes = (Path(settings[config.HOMES], f"home-{number}") for number in itertools.count())
    return next(home for home in itertools.chain(existing(settings), new_homes) if try_lock(home) is not None)


def try_lock(home: Path) -> int | None:
    """A file descriptor that locks the home until it is closed, even across `exec`. None if the home is in use."""
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(home / "taken", os.O_CREAT | os.O_WRONLY, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    os.set_inheritable(descriptor, True)
    return descriptor


def unpack_login(settings: Settings) -> Path | None:
    """The CLI's login directory. It is unpacked only once, because the CLI refreshes its tokens there."""
    encoded_archive = settings.variables("").get(names.LOGIN_ARCHIVE_VARIABLE)
    if not encoded_archive:
        return None
    directory = Path(settings[config.HOMES], f"login-{hashlib.sha256(encoded_archive.encode()).hexdigest()[:10]}")
    if not directory.exists():
        temporary = directory.with_suffix(f".{os.urandom(4).hex()}")
        with tarfile.open(fileobj=io.BytesIO(base64.b64decode(encoded_archive))) as archive:
            archive.extractall(temporary, filter="data")
        with suppress(OSError):  # Another pod unpacked it first.
            temporary.rename(directory)
    return directory
