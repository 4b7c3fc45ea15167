"""A worker's pods share a volume, and never a store: each takes a numbered home there, for as long as it lives."""

import base64
import fcntl
import hashlib
import io
import itertools
import os
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from deile.api import App, UsageError
from deile_plugin_k8s import config
from deile_plugin_k8s.stack import names


def existing(app: App) -> list[Path]:
    """First those of killed pods, which may hold work and costs that the pipeline has yet to fetch."""
    if not app.settings[config.HOMES]:
        raise UsageError("This command is for the pods of `deile k8s render`.")
    homes = Path(app.settings[config.HOMES]).glob("home-*")
    return sorted(homes, key=lambda home: (not (home / "deile.db-wal").exists(), len(home.name), home.name))


def take(app: App) -> Path:
    fresh: Iterator[Path] = (Path(app.settings[config.HOMES], f"home-{number}") for number in itertools.count())
    return next(home for home in itertools.chain(existing(app), fresh) if hold(home) is not None)


def hold(home: Path) -> int | None:
    """A descriptor that keeps others out until it is closed, even across `exec`. None if the home is in use."""
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(home / "taken", os.O_CREAT | os.O_WRONLY, 0o600)
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.set_inheritable(descriptor, True)
        return descriptor
    os.close(descriptor)
    return None


def login(app: App) -> Path | None:
    """It is unpacked once, for the CLI renews its tokens there and the Secret's go stale."""
    if not (archive := app.settings.variables("").get(names.LOGIN)):
        return None
    folder = Path(app.settings[config.HOMES], f"login-{hashlib.sha256(archive.encode()).hexdigest()[:10]}")
    if not folder.exists():
        with tarfile.open(fileobj=io.BytesIO(base64.b64decode(archive))) as packed:
            packed.extractall(draft := folder.with_suffix(f".{os.urandom(4).hex()}"), filter="data")
        with suppress(OSError):  # Another pod was faster.
            draft.rename(folder)
    return folder
