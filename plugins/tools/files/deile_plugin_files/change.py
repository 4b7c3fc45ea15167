"""write_file, edit_file and delete_file."""

import os
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from deile.api import REDACTION_MARK, Need, Read, Tool, ToolContext, ToolError, Write
from deile_plugin_files import diff, syntax
from deile_plugin_files.disk import LARGEST, Seen, explained, fingerprint, open_regular, save
from deile_plugin_files.lines import decode, encode, is_binary
from deile_plugin_files.nearest import nearest
from deile_plugin_files.patches import NoMatch, patch, rewrite


@dataclass(frozen=True)
class Change:
    """None stands for no file."""

    before: bytes | None
    after: bytes | None
    summary: str


class Previewed:
    """The last call that the user was asked about, and what its file held then."""

    call: Tool | None = None
    before: bytes | None = None


class Changing(Tool):
    file_path: str

    @abstractmethod
    def plan(self, path: Path, context: ToolContext) -> Change:
        """What the call would do now. Raises `ToolError` if it cannot be done."""

    def needs(self, context: ToolContext) -> list[Need]:
        return [Write(context.path(self.file_path))]

    def preview(self, context: ToolContext) -> str:
        path = context.path(self.file_path)
        with explained(self.file_path):
            change = self.plan(path, context)
        previewed = context.state(Previewed)
        previewed.call, previewed.before = self, change.before
        return diff.unified(self.file_path, change.before, change.after)

    async def run(self, context: ToolContext) -> str:
        path, seen, previewed = context.path(self.file_path), context.state(Seen), context.state(Previewed)
        with explained(self.file_path):
            change = self.plan(path, context)
            if previewed.call is self and previewed.before != change.before:
                raise ToolError(f"{self.file_path} changed while the user was being asked. Read it again.")
            if change.after is None:
                if not path.is_symlink():
                    seen.pop(os.path.realpath(path), None)
                path.unlink()
                return change.summary
            if change.after == change.before:
                return f"{self.file_path} is unchanged: it already reads that way."
            save(path, change.after)
            seen[os.path.realpath(path)] = fingerprint(path)
        return change.summary + syntax.warning(path, change.before, change.after)

    def _current(self, path: Path, context: ToolContext) -> bytes:
        """The file's content, provided that it is what the model believes. Of a huge file, a note."""
        known = context.state(Seen).get(os.path.realpath(path))
        with open_regular(path) as file:
            size = path.stat().st_size
            data = file.read() if size <= LARGEST else f"[{size:,} bytes]\n".encode()
        if known and known != fingerprint(path):
            raise ToolError(
                f"{self.file_path} has changed since you read it, by someone else's hand or through a command of"
                " yours, so it was left alone. Read it again with read_file, then redo your change on what is there."
            )
        return data

    def _check(self, path: Path, before: bytes | None, after: bytes) -> None:
        if before is not None and not os.access(path, os.W_OK):
            raise ToolError(f"{self.file_path} is read-only.")
        mark = REDACTION_MARK.encode()
        if after.count(mark) > (before or b"").count(mark):
            raise ToolError(
                f"Nothing was written: {REDACTION_MARK} stands for a secret that you are not shown, and would take"
                " its place. Use edit_file on the text around it."
            )


class WriteFile(Changing):
    """Create a file, and its folders, or replace its whole content. To change a part, use edit_file."""

    content: str
    overwrite: bool | None = Field(None, description="Needed to replace a file that you have not read")

    def plan(self, path: Path, context: ToolContext) -> Change:
        if self.file_path.endswith("/"):
            raise ToolError(f"{self.file_path} names a folder. Writing a file in it will create it.")
        try:
            before = self._current(path, context)
        except FileNotFoundError:
            before = None
        known = os.path.realpath(path) in context.state(Seen)
        if before is not None and not (known if self.overwrite is None else self.overwrite):
            raise ToolError(f"{self.file_path} exists. Change it with edit_file, or set overwrite to replace it.")
        after = encode(rewrite(decode(before), self.content) if before and not is_binary(before) else self.content)
        self._check(path, before, after)
        verb = "Created" if before is None else "Replaced"
        return Change(before, after, f"{verb} {self.file_path} ({len(after):,} bytes).")


class Inapplicable(ToolError):
    pass


class Patch(BaseModel):
    find: str
    replace: str
    replace_all: bool = False


class EditFile(Changing):
    """Replace text in a file. Patches apply in order, all or none. Each `find` must match exactly, with its
    indentation, and only once unless `replace_all`. Line ends are kept for you."""

    patches: list[Patch] = Field(min_length=1)

    def needs(self, context: ToolContext) -> list[Need]:
        path = context.path(self.file_path)
        return [Write(path), Read(path)]

    def preview(self, context: ToolContext) -> str:
        try:
            return super().preview(context)
        except Inapplicable:  # The reason tells what the file holds, and the user may not yet have agreed to that.
            return f"{self.file_path}: the edit does not apply. A yes shows the model nearby text."

    def plan(self, path: Path, context: ToolContext) -> Change:
        before = self._current(path, context)
        if is_binary(before):
            raise ToolError(f"{self.file_path} is a binary file, and cannot be edited as text.")
        if path.stat().st_size > LARGEST:
            raise ToolError(f"{self.file_path} is too large to edit: the limit is {LARGEST:,} bytes.")
        text, places = decode(before), []
        for number, step in enumerate(self.patches, 1):
            try:
                patched = patch(text, step.find, step.replace, everywhere=step.replace_all)
            except ToolError as error:
                which = f"Patch {number} of {len(self.patches)}: " if len(self.patches) > 1 else ""
                near = nearest(text, step.find, context.app.redact) if isinstance(error, NoMatch) else ""
                hint = near and f" The nearest text{', after the earlier patches' if number > 1 else ''}:\n{near}"
                raise Inapplicable(f"{self.file_path} was not changed. {which}{error}{hint}") from None
            text = patched.text
            places.append(f"line {patched.line}" + (f" and {patched.count - 1} more" if patched.count > 1 else ""))
        self._check(path, before, after := encode(text))
        return Change(before, after, f"Edited {self.file_path} at {', '.join(places)}.")


class DeleteFile(Changing):
    """Delete one file or link, not a folder."""

    def needs(self, context: ToolContext) -> list[Need]:
        # A link is judged by what it points to, yet deleting it changes the folder that it is in.
        path = context.path(self.file_path)
        return [Write(path), Write(path.parent)] if path.is_symlink() else [Write(path)]

    def plan(self, path: Path, context: ToolContext) -> Change:
        if path.is_symlink():
            return Change(encode(f"[A link to {path.readlink()}]\n"), None, f"Deleted the link {self.file_path}.")
        return Change(self._current(path, context), None, f"Deleted {self.file_path}.")
