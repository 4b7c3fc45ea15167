"""Works out what a patch does to each file, without changing any."""

import os
from collections.abc import Sequence
from pathlib import Path

from deile.api import ToolContext, ToolError
from deile_plugin_files.apply_patch.hunks import HunkFailed, apply_hunks
from deile_plugin_files.apply_patch.transaction import FileChange
from deile_plugin_files.change import PatchFailed
from deile_plugin_files.checks import check_editable, check_size, check_writable, read_if_unchanged
from deile_plugin_files.disk import ReadFingerprints, reporting_os_errors
from deile_plugin_files.lines import decode, encode, is_binary
from deile_plugin_files.nearest import nearest_match
from deile_plugin_files.patches import rewrite
from deile_support.patches import AddFile, DeleteFile, Section, UpdateFile


class Plan:
    """Each section sees the files as the sections before it leave them."""

    def __init__(self, sections: Sequence[Section], context: ToolContext) -> None:
        self._context = context
        self._files: dict[Path, FileChange] = {}
        self.summaries: list[str] = []
        try:
            for section in sections:
                with reporting_os_errors(section.name):
                    self.summaries.append(self._apply(section))
            for change in self.changes:
                if change.after is not None:
                    check_writable(change.name, change.path, original_content(change), change.after)
        except ToolError as error:
            kind = PatchFailed if isinstance(error, PatchFailed) else ToolError
            raise kind(f"No file was changed. {error}") from None

    @property
    def changes(self) -> list[FileChange]:
        return [change for change in self._files.values() if change.before != change.after]

    def _apply(self, section: Section) -> str:
        match section:
            case AddFile():
                return self._add(section)
            case DeleteFile():
                return self._delete(section.name)
            case UpdateFile():
                return self._update(section)

    def _add(self, section: AddFile) -> str:
        file = self._file(section.name)
        if file.after is not None and str(file.path) not in self._context.state(ReadFingerprints):
            raise ToolError(f"{section.name} exists. Use `*** Update File`, or read it before you replace it.")
        check_size(section.name, file.path)
        content = section.content
        if file.before and not is_binary(file.before):
            content = rewrite(decode(file.before), content)
        file.after = encode(content)
        return f"{'Created' if file.before is None else 'Replaced'} {section.name} ({len(file.after):,} bytes)."

    def _delete(self, name: str) -> str:
        path = self._context.path(name)
        if path.is_symlink():
            link = _without_following(path)
            self._files[link] = FileChange(name, link, encode(f"[A link to {path.readlink()}]\n"), None)
            return f"Deleted the link {name}."
        file = self._file(name)
        if file.after is None:
            raise FileNotFoundError
        file.after = None
        return f"Deleted {name}."

    def _update(self, section: UpdateFile) -> str:
        file = self._file(section.name)
        if file.after is None:
            raise FileNotFoundError
        summaries = []
        if section.hunks:
            check_editable(section.name, file.path, file.after)
            text, numbers = self._patched(section, decode(file.after))
            file.after = encode(text)
            if numbers:
                summaries.append(f"Edited {section.name} at {', '.join(f'line {number}' for number in numbers)}.")
        if section.move_to and self._context.path(section.move_to) != self._context.path(section.name):
            self._move(file, section.name, section.move_to)
            summaries.append(f"Moved {section.name} to {section.move_to}.")
        return " ".join(summaries)

    def _patched(self, section: UpdateFile, text: str) -> tuple[str, list[int]]:
        try:
            return apply_hunks(text, section.hunks)
        except HunkFailed as error:
            message = f"Hunk {error.number} of {len(section.hunks)} in {section.name} does not apply: {error}"
            if error.missing and (nearest := nearest_match(text, error.missing, self._context.app.redact)):
                message += f" The nearest text:\n{nearest}"
            raise PatchFailed(message) from None

    def _move(self, source: FileChange, name: str, new_name: str) -> None:
        if self._context.path(name).is_symlink():
            raise ToolError(f"{name} is a link. Move it with a command.")
        check_size(name, source.path)
        target = self._file(new_name)
        if target.after is not None:
            raise ToolError(f"{new_name} exists. To replace it, delete it earlier in the patch.")
        check_size(new_name, target.path)
        target.after = source.after
        target.moved_from = source.moved_from or source
        source.after = None

    def _file(self, name: str) -> FileChange:
        if name.endswith("/"):
            raise ToolError(f"{name} names a directory, not a file.")
        path = self._context.path(name)
        if path.is_symlink() and _without_following(path) in self._files:
            raise ToolError(f"The patch deletes the link {name}, and then uses it. Send two patches.")
        real = Path(os.path.realpath(path))
        if real not in self._files:
            try:
                content = read_if_unchanged(name, real, self._context)
            except FileNotFoundError:
                content = None
            else:
                self._check_is_named_once(name, real)
            self._files[real] = FileChange(name, real, content, content)
        return self._files[real]

    def _check_is_named_once(self, name: str, real: Path) -> None:
        """Through a hard link, or in other letter case, a second edit of a file would undo the first."""
        for other in self._files.values():
            if other.before is not None and os.path.samestat(other.path.lstat(), real.stat()):
                raise ToolError(f"{name} and {other.name} are the same file. Use one name for it.")


def original_content(change: FileChange) -> bytes | None:
    """The content that the new one was made from, which for a moved file was under its old name."""
    return (change.moved_from or change).before


def _without_following(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)
