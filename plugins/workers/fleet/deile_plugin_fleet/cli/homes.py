"""A CLI's home on an API key. Each work folder has its own, so that no session can plant instructions for another."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from deile.api import App, remove_folder


async def home_for(app: App, worker: str, folder: Path, *, fresh: bool) -> Path:
    root = app.home / "workers" / "homes"
    place = root / hashlib.sha256(os.fsencode(f"{worker} {folder}")).hexdigest()[:16]
    if fresh:
        ended = [link.parent for link in root.glob("*/folder") if not link.exists()]
        for old in filter(Path.exists, {place, *ended}):
            with suppress(OSError):  # Another run may be removing it too.
                await remove_folder(old)
    (place / "home").mkdir(parents=True, exist_ok=True, mode=0o700)
    if not (place / "folder").is_symlink():
        (place / "folder").symlink_to(folder)
    return place / "home"
