"""Files under Git LFS: pointers for the commit, and their objects for the forge."""

import asyncio
import hashlib
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from deile.api import GitError, one_line
from deile_plugin_pipeline.steps.job import Halt, Job
from deile_plugin_pipeline.steps.rejection import Rejected

_VERSION = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.compile(re.escape(_VERSION) + rb"oid sha256:([0-9a-f]{64})\nsize (\d+)\n")
_SCANNED_BYTES = 16_000_000
_UPLOADED_AT_ONCE = 500


@dataclass
class LfsObjects:
    """Those of one delivery. They wait in the mirror's store until they are uploaded."""

    job: Job
    ids: set[str] = field(default_factory=set)

    async def pointer(self, path: str, content: bytes, clone: Path) -> bytes:
        """Keep a file's object, and return its pointer. `content` is either the file or a pointer into `clone`."""
        if not self.job.mirror.has_lfs:
            raise Halt(f"{path} belongs in Git LFS, but git-lfs is not installed. Nothing was pushed. Install git-lfs.")
        found = _POINTER.fullmatch(content)
        oid, size = (found[1].decode(), int(found[2])) if found else (hashlib.sha256(content).hexdigest(), len(content))
        target = _object_path(self.job.mirror.git.folder, oid)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(f".{self.job.place.slug}")
        try:
            if not found:
                partial.write_bytes(content)
            elif not await asyncio.to_thread(_copy_checked, clone, oid, size, partial):
                raise Rejected(f"{path} is an LFS pointer whose object is missing or damaged. Write the file again.")
            self._check_content(path, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        self.ids.add(oid)
        return pointer_to(oid, size)

    async def upload(self) -> None:
        ids = sorted(self.ids)
        try:
            for first in range(0, len(ids), _UPLOADED_AT_ONCE):
                await self.job.mirror.upload_lfs(ids[first : first + _UPLOADED_AT_ONCE], self.job.base)
        except GitError as error:
            cause = one_line(str(error), 400)
            raise Halt(f"The LFS upload failed, so no commit was pushed ({cause}). Check the LFS store.") from error

    def _check_content(self, path: str, file: Path) -> None:
        with file.open("rb") as stream:
            start = stream.read(_SCANNED_BYTES)
        if start.startswith(_VERSION):
            raise Rejected(f"{path} is an LFS pointer that was edited as text. Restore it, or write the whole file.")
        text = start.decode(errors="replace")
        if self.job.app.redact(text) != text:  # The search of the commits sees only the pointer.
            raise Rejected(f"There is a secret in {path}. Nothing was pushed. Remove it.")


def pointer_to(oid: str, size: int) -> bytes:
    return _VERSION + f"oid sha256:{oid}\nsize {size}\n".encode()


def _object_path(git_directory: Path, oid: str) -> Path:
    return git_directory / "lfs" / "objects" / oid[:2] / oid[2:4] / oid


def _copy_checked(clone: Path, oid: str, size: int, target: Path) -> bool:
    """The clone is untrusted: its object could be a link out of the sandbox, a pipe, or other content."""
    source = _object_path(clone.resolve() / ".git", oid)
    if not source.is_file() or source.resolve() != source or source.stat().st_size != size:
        return False
    shutil.copyfile(source, target)
    with target.open("rb") as copy:
        return hashlib.file_digest(copy, "sha256").hexdigest() == oid
