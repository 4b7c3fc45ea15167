"""find_in_files."""

import asyncio
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from pydantic import Field

from deile.api import Need, Read, Tool, ToolContext, ToolError
from deile_plugin_files.disk import explained, open_regular
from deile_plugin_files.lines import Redact, is_binary, lines
from deile_plugin_files.tree import Tree

_MATCHES = 500
_CONTEXT = 50
_BYTES = 20_000


class FindInFiles(Tool):
    """Search files for lines that match a regular expression, skipping what .gitignore ignores."""

    query: str
    path: str | None = Field(None, description="Folder or file")
    file_pattern: str | None = Field(None, description="Glob, such as *.py")
    max_context_lines: int = Field(0, description="Lines to show around each match")
    max_matches: int = 50
    case_sensitive: bool = False
    include_binary: bool = False
    exclude_dirs: list[str] | None = None

    def needs(self, context: ToolContext) -> list[Need]:
        return [Read(context.path(self.path or "."))]

    async def run(self, context: ToolContext) -> str:
        query, notes = self._expression()
        most = min(max(self.max_matches, 1), _MATCHES)
        with explained(self.path or "."):
            tree = Tree(context, self.path or ".", self.file_pattern, self.exclude_dirs or ())
            if tree.file:
                open_regular(tree.folder / tree.file).close()
        paths, withheld = ([tree.file], 0) if tree.file else await self._files(tree, query, most, context)
        places = await tree.places(paths, query, case_sensitive=self.case_sensitive, most=most + 1)
        rows, cut = await asyncio.to_thread(self._report, tree, places, most, context.app.redact)
        if cut:
            notes.append("[Cut: there are more matches. Narrow the query, path or file_pattern.]")
        if withheld:
            notes.append(f"[Left out: {withheld:,} of the files, which need approval to read, or are denied.]")
        return "\n".join([*(rows or ["No matches."]), *notes])

    def _expression(self) -> tuple[str, list[str]]:
        """The query in Python's dialect, which holds with ripgrep and without, and a note if it had to be quoted."""
        if not self.query or "\n" in self.query or "\0" in self.query:
            raise ToolError("The query must be one line of text: lines are matched one at a time.")
        try:
            with warnings.catch_warnings(action="error"):
                re.compile(self.query)
        except (re.error, Warning, OverflowError, RecursionError) as error:
            note = f"[Searched for as plain text, for it is not a Python regular expression: {error}.]"
            return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", self.query), [note]
        return self.query, []

    async def _files(self, tree: Tree, query: str, most: int, context: ToolContext) -> tuple[list[str], int]:
        """The first readable files, which hold over `most` matches if all do, and how many others were passed over."""
        counts = await tree.counts(query, case_sensitive=self.case_sensitive, binary=self.include_binary)
        paths, matches, withheld = [], 0, 0
        for path, count in counts:
            if not context.allows(Read(tree.folder / path)):
                withheld += 1
                continue
            paths.append(path)
            if (matches := matches + count) > most:
                break
        return paths, withheld

    def _report(
        self, tree: Tree, places: Mapping[str, Mapping[int, int]], most: int, redact: Redact
    ) -> tuple[list[str], bool]:
        """The rows to show, and whether matches are missing from them."""
        rows: list[str] = []
        room, left = _BYTES, most
        for path in sorted(places):
            if left <= 0:
                break
            for row in self._rows(tree, path, dict(islice(places[path].items(), left)), redact):
                if (room := room - len(row.encode()) - 1) < 0:
                    return rows, True
                rows.append(row)
            left -= len(places[path])
        return rows, sum(map(len, places.values())) > most

    def _rows(self, tree: Tree, path: str, hits: Mapping[int, int], redact: Redact) -> Iterator[str]:
        around, label = min(max(self.max_context_lines, 0), _CONTEXT), tree.label(path)
        wanted = {number for hit in hits for number in range(hit - around, hit + around + 1)}
        with suppress(FileNotFoundError), open_regular(tree.folder / path) as file:
            if is_binary(file.read(8192)):
                if self.include_binary or tree.file:
                    yield f"{label}: a binary file that matches"
                return
            for line in islice(lines(file, hits), max(wanted)):
                if line.number in wanted:
                    sign = ":" if line.number in hits else "-"
                    yield f"{label}{sign}{line.number}{sign}{line.glimpse(hits.get(line.number, 0), redact)}"
