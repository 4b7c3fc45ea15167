"""The list_files tool."""

import os
from functools import cache

from pydantic import Field

from deile.api import Need, Read, Tool, ToolContext
from deile_plugin_files.disk import reporting_os_errors
from deile_plugin_files.scope import SearchScope

_MAX_ENTRIES = 500
_MAX_BYTES = 20_000


class ListFiles(Tool):
    """List a directory, without what .gitignore ignores. Directories end in /, links in @."""

    path: str | None = None
    recursive: bool = False
    show_hidden: bool = False
    pattern: str | None = Field(None, description="Glob, such as *.py or src/**/*.{ts,tsx}")

    def needs(self, context: ToolContext) -> list[Need]:
        return [Read(context.path(self.path or "."))]

    async def run(self, context: ToolContext) -> str:
        with reporting_os_errors(self.path or "."):
            scope = SearchScope(context, self.path or ".", self.pattern)
        if scope.file:
            return scope.display_path(scope.file)
        suffixes = await self._entries(scope)

        @cache
        def may_list(subdirectory: str) -> bool:
            # Showing a name takes permission to read its directory. The top one was approved with the call.
            return not subdirectory or context.allows(Read(scope.directory / subdirectory))

        rows: list[str] = []
        notes = []
        bytes_left = _MAX_BYTES
        withheld = 0
        for path in sorted(suffixes, key=lambda path: (path.count("/"), path)):
            if len(rows) == _MAX_ENTRIES or bytes_left < 0:
                omitted = len(suffixes) - len(rows) - withheld
                notes.append(f"[Cut: {omitted:,} more, at this depth or deeper. Narrow path or pattern.]")
                break
            if may_list(path.rpartition("/")[0]):
                rows.append(scope.display_path(path) + suffixes[path])
                bytes_left -= len(rows[-1].encode()) + 1
            else:
                withheld += 1
        if withheld:
            notes.append(f"[Left out: {withheld:,} in directories that need approval to read, or are denied.]")
        return "\n".join([*sorted(rows), *notes]) or "No files."

    async def _entries(self, scope: SearchScope) -> dict[str, str]:
        """Map each path to the suffix that shows its type."""
        pattern = self.pattern or ""
        pattern_names_hidden_files = "/." in f"/{pattern.removeprefix('./')}"
        hidden = self.show_hidden or pattern_names_hidden_files
        if self.recursive or "/" in pattern:
            return dict.fromkeys(await scope.files(hidden=hidden), "")
        return {entry.name: _type_suffix(entry) for entry in scope.entries(hidden=hidden)}


def _type_suffix(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return "@"
    return "/" if entry.is_dir() else ""
