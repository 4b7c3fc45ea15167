"""Files under Git LFS: pointers for the commit, and their objects for the forge."""

import asyncio
import hashlib
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from deile.internal import GitError, one_line
from deile_plugin_pipeline.state.values import BlockReason
from deile_plugin_pipeline.steps.errors import CommitRejected, Halt
from deile_plugin_pipeline.steps.job import Job

_POINTER_HEADER = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.compile(re.escape(_POINTER_HEADER) + rb"oid sha256:(?P<oid>[0-9a-f]{64})\nsize (?P<size>\d+)\n")
_SCANNED_BYTES = 16_000_000
_UPLOAD_BATCH_SIZE = 500


@dataclass
class LfsObjects:
    """The LFS objects of one delivery. They are kept in the mirror's LFS store until they are uploaded."""

    job: Job
    ids: set[str] = field(default_factory=set)

    async def pointer(self, path: str, content: bytes, clone: Path) -> bytes:
        """Store a file's object, and return its pointer. `content` is the file, or a pointer into `clone`."""
        if not self.job.mirror.has_lfs:
            text = f"{path} belongs in Git LFS, but git-lfs is not installed. Nothing was pushed. Install git-lfs."
            raise Halt(BlockReason.CANNOT_COMMIT, text)
        as_pointer = _POINTER.fullmatch(content)
        oid = as_pointer["oid"].decode() if as_pointer else hashlib.sha256(content).hexdigest()
        size = int(as_pointer["size"]) if as_pointer else len(content)
        target = _object_path(self.job.mirror.git.folder, oid)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(f".{self.job.ref.slug}")
        try:
            if not as_pointer:
                partial.write_bytes(content)
            elif not await asyncio.to_thread(_copy_checked, clone, oid, size, partial):
                raise CommitRejected(
                    f"{path} is an LFS pointer whose object is missing or damaged. Write the file again."
                )
            self._check_content(path, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        self.ids.add(oid)
        return pointer_to(oid, size)

    async def upload(self) -> None:
        ids = sorted(self.ids)
        try:
            for first in range(0, len(ids), _UPLOAD_BATCH_SIZE):
                await self.job.mirror.upload_lfs(ids[first : first + _UPLOAD_BATCH_SIZE], self.job.base)
        except GitError as error:
            cause = one_line(str(error), 400)
            text = f"The LFS upload failed, so no commit was pushed ({cause}). Check the LFS store."
            raise Halt(BlockReason.CANNOT_PUSH, text) from error

    def _check_content(self, path: str, file: Path) -> None:
        with file.open("rb") as stream:
            start = stream.read(_SCANNED_BYTES)
        if start.startswith(_POINTER_HEADER):
            raise CommitRejected(
                f"{path} is an LFS pointer that was edited as text. Restore it, or write the whole file."
            )
        text = start.decode(errors="replace")
        if self.job.app.redact(text) != text:  # The scan of the commits for secrets sees only the pointer.
            raise CommitRejected(f"There is a secret in {path}. Nothing was pushed. Remove it.")


def pointer_to(oid: str, size: int) -> bytes:
    return _POINTER_HEADER + f"oid sha256:{oid}\nsize {size}\n".encode()


def _object_path(git_directory: Path, oid: str) -> Path:
    return git_directory / "lfs" / "objects" / oid[:2] / oid[2:4] / oid


def _copy_checked(clone: Path, oid: str, size: int, target: Path) -> bool:
    """Copy an object from a clone. False if it is not a regular file with the expected content.

    A worker has written to the clone, so the object could be a link that leads out of the sandbox, or a pipe.
    """
    source = _object_path(clone.resolve() / ".git", oid)
    if not source.is_file() or source.resolve() != source or source.stat().st_size != size:
        return False
    shutil.copyfile(source, target)
    with target.open("rb") as copy:
        return hashlib.file_digest(copy, "sha256").hexdigest() == oid
