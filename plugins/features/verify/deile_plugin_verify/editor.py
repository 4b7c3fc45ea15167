"""Applying and undoing the edits of reruns, in a checkout where the change's code has run and git is no longer safe."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import utime
from pathlib import Path

from deile.api import Git
from deile_plugin_verify.changed_code import MAX_FILE_BYTES
from deile_plugin_verify.git import read_blobs
from deile_support.verification import Edit, Rerun


@dataclass
class Editor:
    root: Path
    originals: Mapping[str, bytes]
    _edited: set[str] = field(default_factory=set)

    @classmethod
    async def for_reruns(cls, git: Git, tree: str, reruns: Sequence[Rerun]) -> "Editor":
        paths = sorted({edit.path for rerun in reruns for edit in rerun.edits})
        return cls(git.folder.resolve(), await read_blobs(git, tree, paths, MAX_FILE_BYTES))

    def switch_to(self, edits: Sequence[Edit]) -> bool:
        """Undo the earlier edits, and apply these. Returns whether any file was written."""
        paths = {edit.path for edit in edits} & self.originals.keys()
        outdated = paths | self._edited
        for path in outdated:
            self._write(path, _apply(self.originals[path], [edit for edit in edits if edit.path == path]))
        self._edited = paths
        return bool(outdated)

    def _write(self, path: str, content: bytes) -> None:
        file = self.root / path
        if file.resolve() != file or not file.is_file():
            return  # A test has removed it, or put a link to somewhere else in its place.
        before = file.stat()
        file.unlink()
        file.write_bytes(content)
        file.chmod(before.st_mode & 0o777)
        # Python's bytecode cache compares whole seconds, and would miss an edit of the same size.
        modified = max(time.time(), int(before.st_mtime) + 1)
        utime(file, (modified, modified))


def _apply(original: bytes, edits: Sequence[Edit]) -> bytes:
    """Returns the text with the edits made. An edit inside the range of an earlier one is dropped."""
    pieces = []
    position = 0
    for edit in sorted(set(edits), key=lambda edit: (edit.start, edit.end)):
        if edit.start >= position:
            pieces += [original[position : edit.start], edit.text.encode(errors="replace")]
            position = edit.end
    return b"".join([*pieces, original[position:]])
