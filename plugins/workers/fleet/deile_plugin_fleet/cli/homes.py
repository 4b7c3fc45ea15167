"""The home directory of a CLI that runs on an API key.

Each work directory gets its own, so that one session cannot leave instructions for another.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from deile.internal import remove_directory


async def prepare_home(deile_home: Path, worker: str, work_directory: Path, *, fresh: bool) -> Path:
    """Create the home if needed. With `fresh`, empty it first, and remove homes whose work directory is gone."""
    root = deile_home / "workers" / "homes"
    entry = root / hashlib.sha256(os.fsencode(f"{worker} {work_directory}")).hexdigest()[:16]
    if fresh:
        orphans = [link.parent for link in root.glob("*/folder") if not link.exists()]
        for old in filter(Path.exists, {entry, *orphans}):
            with suppress(OSError):  # Another run may be removing it too.
                await remove_directory(old)
    home = entry / "home"
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    link = entry / "folder"
    if not link.is_symlink():
        link.symlink_to(work_directory)
    return home
