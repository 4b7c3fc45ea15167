"""Replacing a file so that a crash leaves the old one or the new one, never a mixture; and removing a folder."""

import asyncio
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, data: bytes, *, mode: int = 0o666) -> None:
    """Write through symbolic links, keeping an existing file's owner, mode and attributes. `mode` is for a new file."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".deile-{secrets.token_hex(6)}.tmp")
    existing = target.exists()
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if existing else mode), "wb") as file:
            if existing:
                status = target.stat()
                with suppress(PermissionError):
                    os.fchown(file.fileno(), status.st_uid, status.st_gid)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if existing:
            shutil.copystat(target, draft)
            os.utime(draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


async def remove_folder(folder: Path) -> None:
    def wipe() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():  # Some build tools leave folders that cannot be written.
            for place, names, _ in os.walk(folder):
                for inner in (Path(place, name) for name in names):
                    with suppress(OSError):
                        if not inner.is_symlink():
                            inner.chmod(0o700)
            shutil.rmtree(folder)

    await asyncio.to_thread(wipe)
