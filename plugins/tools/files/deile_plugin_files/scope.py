"""The files that a listing or a search covers."""

import os
import re
import stat
from collections.abc import Iterator, Sequence

from deile.api import ToolContext
from deile_plugin_files import TIMEOUT, globs
from deile_plugin_files.ignore import inherited_patterns, list_directory
from deile_plugin_files.lines import REPLACEMENT, printable
from deile_plugin_files.ripgrep import Ripgrep

_SIMPLE_NAME_GLOB = re.compile(r"[\w*?.-]+")


class SearchScope:
    """A directory or a single file, narrowed by a glob and by excluded directories.

    The paths that its methods take and return are relative to `directory`.
    """

    def __init__(self, context: ToolContext, name: str, glob: str | None = None, excluded: Sequence[str] = ()) -> None:
        path = context.path(name)
        is_directory = stat.S_ISDIR(path.stat().st_mode)
        self.directory = path if is_directory else path.parent
        self.file = None if is_directory else path.name
        self._working_directory = context.folder
        self._ripgrep = Ripgrep(context.root, context.app.env, context.app.settings[TIMEOUT])

        # ripgrep runs in `_root`, so that the project's anchored ignore patterns mean what they should.
        real = self.directory.resolve()
        self._root = context.root if real.is_relative_to(context.root) else real
        self._start = "/".join(real.relative_to(self._root).parts)
        self._prefix = f"{self._start}/" if self._start else ""
        self._ignore = inherited_patterns(self._root, self._start)
        for directory in excluded:
            for pattern in globs.expand_braces(directory.removeprefix("./").strip("/")):
                self._ignore.append(f"/{globs.escape(self._prefix)}**/{pattern}/")
        self._patterns = globs.expand_braces(glob) if glob else []
        self._globs = [globs.Glob.from_user(pattern) for pattern in self._patterns]

    def display_path(self, path: str) -> str:
        """The path in a form that the model can pass to another tool."""
        full = self.directory / path
        if full.is_relative_to(self._working_directory):
            full = full.relative_to(self._working_directory)
        return printable(str(full)).replace("\n", REPLACEMENT)

    def entries(self, *, hidden: bool) -> list[os.DirEntry[str]]:
        """The directory's own entries, including subdirectories and links."""
        entries = list_directory(self._root, self._start, self._ignore, hidden=hidden)
        return [entry for entry in entries if self._matches_glob(entry.name)]

    async def files(self, *, hidden: bool) -> list[str]:
        """All regular files, at any depth."""
        output = await self._search_directory(["--files", "--hidden"] if hidden else ["--files"])
        paths = [self._relative(path) for path in output.split("\0")[:-1]]
        if not hidden:  # ripgrep still lists a hidden file if a glob or a `!` pattern names it.
            paths = [path for path in paths if "/." not in f"/{path}"]
        return [path for path in paths if self._matches_glob(path)]

    async def count_matches(self, query: str, *, case_sensitive: bool, binary: bool) -> Iterator[tuple[str, int]]:
        """Each file that matches, in order of path, with its number of matching lines."""
        options = ["--count", "--hidden", *_query_options(query, case_sensitive)]
        if binary:
            options.append("--text")
        records = sorted(re.findall(r"[^\0]+\0\d+\r?\n", await self._search_directory(options)))
        # Generators, because the caller often needs only the first few files.
        pairs = (self._relative(record).split("\0") for record in records)
        return ((path, int(count)) for path, count in pairs if self._matches_glob(path))

    async def locate_matches(
        self, paths: Sequence[str], query: str, *, case_sensitive: bool, limit: int
    ) -> dict[str, dict[int, int]]:
        """For each file, map the number of each matching line to the byte at which its first match starts."""
        if not paths:
            return {}
        options = ["--text", "--line-number", "--column", "--max-columns=1", f"--max-count={limit}"]
        files = [f"./{self._prefix}{path}" for path in paths]
        output = await self._ripgrep([*options, *_query_options(query, case_sensitive), *files], cwd=self._root)
        matches: dict[str, dict[int, int]] = {}
        for path, number, column in re.findall(r"([^\0]+)\0(\d+):(?:(\d+):)?.*\n", output):
            matches.setdefault(self._relative(path), {})[int(number)] = int(column or 1) - 1
        return matches

    async def _search_directory(self, options: Sequence[str]) -> str:
        arguments = [*options, *self._name_filter(), f"./{self._start}"]
        return await self._ripgrep(arguments, cwd=self._root, ignore=self._ignore)

    def _name_filter(self) -> list[str]:
        """Options that let ripgrep skip files by name. They only save time: `_matches_glob` still decides."""
        names = [pattern.removeprefix("**/") for pattern in self._patterns]
        if not names or not all(_SIMPLE_NAME_GLOB.fullmatch(name) for name in names):
            return []
        # Given as a file type, because --glob would override the ignore files.
        return [*(f"--type-add=wanted:{name}" for name in names), "--type=wanted"]

    def _matches_glob(self, path: str) -> bool:
        """Whether the path matches the call's glob, which may be relative to the searched directory or the project."""
        if not self._globs:
            return True
        return any(glob.matches(path) or glob.matches(self._prefix + path) for glob in self._globs)

    def _relative(self, ripgrep_path: str) -> str:
        return ripgrep_path.removeprefix("./")[len(self._prefix) :]


def _query_options(query: str, case_sensitive: bool) -> list[str]:
    # `auto` switches to PCRE2 for look-around and backreferences.
    return ["--engine=auto", "--crlf", "--case-sensitive" if case_sensitive else "--ignore-case", "--regexp", query]
