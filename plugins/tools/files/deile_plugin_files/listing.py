"""list_files."""

from functools import cache

from pydantic import Field

from deile.api import Need, Read, Tool, ToolContext
from deile_plugin_files.disk import explained
from deile_plugin_files.ignore import walk
from deile_plugin_files.tree import Tree

_ENTRIES = 500
_BYTES = 20_000


class ListFiles(Tool):
    """List a folder, without what .gitignore ignores. Folders end in /, links in @."""

    path: str | None = None
    recursive: bool = False
    show_hidden: bool = False
    pattern: str | None = Field(None, description="Glob, such as *.py or src/**/*.{ts,tsx}")

    def needs(self, context: ToolContext) -> list[Need]:
        return [Read(context.path(self.path or "."))]

    async def run(self, context: ToolContext) -> str:
        with explained(self.path or "."):
            tree = Tree(context, self.path or ".", self.pattern)
        if tree.file:
            return tree.label(tree.file)
        entries = await self._entries(tree)
        # A name is part of its folder's content. The folder that was asked for has been granted already.
        readable = cache(lambda folder: not folder or context.allows(Read(tree.folder / folder)))
        rows: list[str] = []
        notes, room, withheld = [], _BYTES, 0
        for path in sorted(entries, key=lambda path: (path.count("/"), path)):
            if len(rows) == _ENTRIES or room < 0:
                more = len(entries) - len(rows) - withheld
                notes.append(f"[Cut: {more:,} more, none nearer the top. Narrow path or pattern.]")
                break
            if readable(path.rpartition("/")[0]):
                rows.append(tree.label(path) + entries[path])
                room -= len(rows[-1].encode()) + 1
            else:
                withheld += 1
        if withheld:
            notes.append(f"[Left out: {withheld:,} in folders that need approval to read, or are denied.]")
        return "\n".join([*sorted(rows), *notes]) or "No files."

    async def _entries(self, tree: Tree) -> dict[str, str]:
        """Each path, with the sign of its kind."""
        pattern = self.pattern or ""
        hidden = self.show_hidden or "/." in f"/{pattern.removeprefix('./')}"
        if self.recursive or "/" in pattern:
            return dict.fromkeys(await tree.files(hidden=hidden), "")
        return {
            entry.name: "@" if entry.is_symlink() else "/" if entry.is_dir() else ""
            for _, entry in walk(tree.top, tree.start, tree.ignored, hidden=hidden, deep=False)
            if tree.wanted(entry.name)
        }
