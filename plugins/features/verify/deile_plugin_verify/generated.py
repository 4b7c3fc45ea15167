"""The files that set-up leaves in the base's checkout, and putting them into other checkouts.

Each checkout gets a copy of its own, in which the base's path is replaced by its own. That is why an editable install
imports the checkout under test. Installed packages are too many to copy, so they are links into the environment, which
the sandbox mounts read-only.
"""

import math
import os
import shutil
import stat
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

_MAX_TEXT_BYTES = 5_000_000
_COARSEST_CLOCK_S = 2


class GeneratedFile(BaseModel, frozen=True):
    path: str
    kind: Literal["directory", "file", "file_with_path", "symlink", "shared"]


def take_inventory(
    checkout: Path, tracked: Collection[str], linked: Sequence[str], secrets: Collection[bytes]
) -> list[GeneratedFile]:
    """List what set-up left, parents first, and remove the secrets from it.

    The tracked files are deleted, so that nothing can import the base's code by mistake.
    """
    for name in tracked:
        with suppress(OSError):  # A submodule, or a file that set-up removed.
            if _is_inside(checkout / name, checkout):
                (checkout / name).unlink()
    source_directories = {str(parent) for name in tracked for parent in Path(name).parents}
    shareable = {path for pattern in linked for path in _matching_directories(checkout, pattern)}

    def scan(directory: Path) -> Iterator[GeneratedFile]:
        for path in sorted(directory.iterdir()):
            name, mode = str(path.relative_to(checkout)), path.lstat().st_mode
            if path.name == ".git" or (path.name == "__pycache__" and str(Path(name).parent) in source_directories):
                continue
            if stat.S_ISLNK(mode):
                yield GeneratedFile(path=name, kind="symlink")
            elif stat.S_ISREG(mode):
                has_path = _scrub(path, os.fsencode(checkout), secrets)
                yield GeneratedFile(path=name, kind="file_with_path" if has_path else "file")
            elif stat.S_ISDIR(mode):
                inner = list(scan(path))
                if path in shareable and _can_be_shared(path, inner):
                    yield GeneratedFile(path=name, kind="shared")
                elif name in source_directories:
                    yield from inner
                else:
                    yield GeneratedFile(path=name, kind="directory")
                    yield from inner

    return list(scan(checkout))


def _matching_directories(checkout: Path, pattern: str) -> Iterator[Path]:
    """As in a shell, `*` does not match a leading dot."""
    wants_hidden = pattern.rpartition("/")[2].startswith(".")
    return (path for path in checkout.glob(pattern) if wants_hidden or not path.name.startswith("."))


def _can_be_shared(directory: Path, inner: Sequence[GeneratedFile]) -> bool:
    """Python's record of an editable install names the checkout. A path in another package's file is only a trace."""
    return not (directory.suffix == ".dist-info" and any(entry.kind == "file_with_path" for entry in inner))


def _scrub(path: Path, checkout: bytes, secrets: Collection[bytes]) -> bool:
    """Remove secrets from a text file. Returns whether it holds the checkout's path."""
    status = path.stat()
    if status.st_size > _MAX_TEXT_BYTES:
        return False
    original = content = path.read_bytes()
    if b"\0" in content:
        return False
    for secret in secrets:
        content = content.replace(secret, b"REMOVED")
    if content != original:
        path.unlink()  # It may be read-only, or a hard link into a package store.
        path.write_bytes(content)
        path.chmod(stat.S_IMODE(status.st_mode))
    return checkout in content


def install(files: Sequence[GeneratedFile], source: Path, checkout: Path) -> None:
    """Copies or links the files that the set-up generated from `source` into `checkout`.

    A file that the checkout has already is kept. Nothing is written through a link that leads out of the checkout.
    """
    old, new = os.fsencode(source), os.fsencode(checkout)
    usable: dict[Path, bool] = {}
    new_directories = []
    for entry in files:
        origin, target = source / entry.path, checkout / entry.path
        if target.parent not in usable:
            usable[target.parent] = _is_inside(target, checkout) and target.parent.is_dir()
        if not usable[target.parent] or os.path.lexists(target):
            continue
        match entry.kind:
            case "directory":
                target.mkdir()
                new_directories.append(entry.path)
            case "shared":
                target.symlink_to(origin)
            case "symlink":
                target.symlink_to(os.fsdecode(os.fsencode(origin.readlink()).replace(old, new)))
            case "file":
                shutil.copy2(origin, target)
            case "file_with_path":
                target.write_bytes(origin.read_bytes().replace(old, new))
                shutil.copystat(origin, target)
    for name in new_directories:  # A directory can be a target of make too, so it must not look newly built.
        built_at = (source / name).stat().st_mtime
        os.utime(checkout / name, (built_at, built_at))


def top_level(files: Sequence[GeneratedFile]) -> list[str]:
    """The paths that are not inside another generated directory."""
    directories = {entry.path for entry in files if entry.kind == "directory"}
    return [entry.path for entry in files if entry.path.rpartition("/")[0] not in directories]


def remove(paths: Sequence[str], checkout: Path) -> None:
    for path in (checkout / name for name in paths):
        if not _is_inside(path, checkout):
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def touch(paths: Collection[str], checkout: Path, built_at: float = math.inf) -> None:
    """Make these newer than all that was built from the base, or make and Cargo would test the base's binaries.

    Those that are newer than `built_at` are left alone, since a touched file cannot serve the next checkout. Without
    `built_at` all get the same time.
    """
    now = time.time()
    for name in paths:
        path = f"{checkout}/{name}"
        with suppress(OSError):
            if os.lstat(path).st_mtime <= built_at + _COARSEST_CLOCK_S:
                os.utime(path, (now, now), follow_symlinks=False)


def _is_inside(path: Path, checkout: Path) -> bool:
    return Path(os.path.realpath(path.parent)).is_relative_to(checkout)
