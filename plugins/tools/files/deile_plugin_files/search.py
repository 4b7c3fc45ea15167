"""The find_in_files tool."""

import asyncio
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from pydantic import Field

from deile.api import Need, Read, Tool, ToolContext, ToolError
from deile_plugin_files.disk import open_regular, reporting_os_errors
from deile_plugin_files.lines import Redact, is_binary, read_lines
from deile_plugin_files.scope import SearchScope

_MAX_MATCHES = 500
_MAX_CONTEXT_LINES = 50
_MAX_BYTES = 20_000


class FindInFiles(Tool):
    """Search files for lines that match a regular expression, skipping what .gitignore ignores."""

    query: str
    path: str | None = Field(None, description="Directory or file")
    file_pattern: str | None = Field(None, description="Glob, such as *.py")
    max_context_lines: int = Field(0, description="Lines to show around each match")
    max_matches: int = 50
    case_sensitive: bool = False
    include_binary: bool = False
    exclude_dirs: list[str] | None = None

    def needs(self, context: ToolContext) -> list[Need]:
        return [Read(context.path(self.path or "."))]

    async def run(self, context: ToolContext) -> str:
        """ripgrep only locates the matches. The lines are read here, so that secrets in them can be masked."""
        query, notes = self._regular_expression()
        limit = min(max(self.max_matches, 1), _MAX_MATCHES)
        with reporting_os_errors(self.path or "."):
            scope = SearchScope(context, self.path or ".", self.file_pattern, self.exclude_dirs or ())
            if scope.file:
                open_regular(scope.directory / scope.file).close()  # Raises for a pipe or a device.
        if scope.file:
            paths, withheld = [scope.file], 0
        else:
            paths, withheld = await self._files_to_show(scope, query, limit, context)
        matches = await scope.locate_matches(paths, query, case_sensitive=self.case_sensitive, limit=limit + 1)
        rows, truncated = await asyncio.to_thread(self._report, scope, matches, limit, context.app.redact)
        if truncated:
            notes.append("[Cut: there are more matches. Narrow the query, path or file_pattern.]")
        if withheld:
            notes.append(f"[Left out: {withheld:,} of the files, which need approval to read, or are denied.]")
        return "\n".join([*(rows or ["No matches."]), *notes])

    def _regular_expression(self) -> tuple[str, list[str]]:
        """Return the query and any notes for the model. A query that is not a valid expression is escaped."""
        if not self.query or "\n" in self.query or "\0" in self.query:
            raise ToolError("The query must be one line of text: lines are matched one at a time.")
        try:
            with warnings.catch_warnings(action="error"):
                re.compile(self.query)
        except (re.error, Warning, OverflowError, RecursionError) as error:
            note = f"[Searched as plain text, because the query is not a Python regular expression: {error}.]"
            return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", self.query), [note]
        return self.query, []

    async def _files_to_show(
        self, scope: SearchScope, query: str, limit: int, context: ToolContext
    ) -> tuple[list[str], int]:
        """Return enough readable files to hold more than `limit` matches, and how many unreadable ones were skipped."""
        counts = await scope.count_matches(query, case_sensitive=self.case_sensitive, binary=self.include_binary)
        paths = []
        matches = 0
        withheld = 0
        for path, count in counts:
            if not context.allows(Read(scope.directory / path)):
                withheld += 1
                continue
            paths.append(path)
            matches += count
            if matches > limit:
                break
        return paths, withheld

    def _report(
        self, scope: SearchScope, matches: Mapping[str, Mapping[int, int]], limit: int, redact: Redact
    ) -> tuple[list[str], bool]:
        """Return the rows to show, and whether some matches did not fit."""
        rows: list[str] = []
        bytes_left = _MAX_BYTES
        matches_left = limit
        for path in sorted(matches):
            if matches_left <= 0:
                break
            columns = dict(islice(matches[path].items(), matches_left))
            for row in self._rows(scope, path, columns, redact):
                bytes_left -= len(row.encode()) + 1
                if bytes_left < 0:
                    return rows, True
                rows.append(row)
            matches_left -= len(matches[path])
        return rows, sum(map(len, matches.values())) > limit

    def _rows(self, scope: SearchScope, path: str, columns: Mapping[int, int], redact: Redact) -> Iterator[str]:
        """One file's matches in grep's format. `columns` maps each matching line to where its match starts."""
        around = min(max(self.max_context_lines, 0), _MAX_CONTEXT_LINES)
        name = scope.display_path(path)
        wanted = {number for match in columns for number in range(match - around, match + around + 1)}
        with suppress(FileNotFoundError), open_regular(scope.directory / path) as file:
            if is_binary(file.read(8192)):
                if self.include_binary or scope.file:
                    yield f"{name}: a binary file that matches"
                return
            for line in islice(read_lines(file, columns), max(wanted)):
                if line.number in wanted:
                    separator = ":" if line.number in columns else "-"
                    text = line.snippet(columns.get(line.number, 0), redact)
                    yield f"{name}{separator}{line.number}{separator}{text}"
